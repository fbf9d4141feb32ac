"""A connector as the checks see it: as much as can be understood, whatever else is wrong."""

import dataclasses
import re
from collections.abc import Mapping
from contextlib import suppress
from enum import Enum
from pathlib import Path
from typing import Any

from unstale.connectors.checks.finding import Finding
from unstale.connectors.document import is_provided, transforms_by_alias
from unstale.rules.rule import Rule, RulesError, parse_rules
from unstale.rules.template import SCHEMA, Template

_RULE_FIELDS = tuple(field.name for field in dataclasses.fields(Rule))
_TEMPLATE_FIELDS = ("tags", "keys", "patterns", "epochs")
_SOUND_RULE = dict.fromkeys(("table", "epochs", "version", "events"), "x")


class Database(Enum):
    """By the name of Debezium's class, which Connect also accepts without its ending."""

    POSTGRES = "Postgres"
    MYSQL = "MySql"
    MARIADB = "MariaDb"
    ORACLE = "Oracle"
    SQL_SERVER = "SqlServer"
    DB2 = "Db2"


@dataclasses.dataclass(frozen=True)
class NamedRule:
    prefix: str
    """What its settings start with."""
    rule: Rule

    @property
    def templates(self) -> list[tuple[str, Template]]:
        """Each with its setting."""
        return [
            (self.prefix + field, each)
            for field in _TEMPLATE_FIELDS
            for each in getattr(self.rule, field)
        ]

    @property
    def templated_columns(self) -> list[str]:
        columns = (each.column for _, template in self.templates for each in template.placeholders)
        return [column for column in dict.fromkeys(columns) if column != SCHEMA]


class Subject:
    def __init__(self, path: Path, name: str, config: Mapping[str, str]) -> None:
        self.path, self.name = path, name
        self.config = {key: value.strip() for key, value in config.items()}
        self.transforms = transforms_by_alias(config)
        self.rules = [
            rule for alias, settings in self.transforms.items() for rule in _rules(alias, settings)
        ]
        package, _, simple = self.config.get("connector.class", "").rpartition(".")
        is_theirs = not package or package.startswith("io.debezium.connector.")
        known = {each.value: each for each in Database} if is_theirs else {}
        self.database = known.get(simple.removesuffix("Connector"))

    @property
    def has_schemas(self) -> bool:
        return self.database not in (Database.MYSQL, Database.MARIADB)

    def get(self, setting: str, default: str = "") -> str | None:
        """None if a config provider fills it in, since only Connect knows with what."""
        value = self.config.get(setting) or default
        return None if "${" in value else value

    def word(self, setting: str, default: str = "") -> str | None:
        """For a choice among words, which Debezium and Connect read in any case."""
        value = self.get(setting, default)
        return value and value.lower()

    def number(self, setting: str, default: int) -> int | None:
        text = self.get(setting, str(default)) or ""
        return int(text) if re.fullmatch("[0-9]{1,10}", text) else None

    def items(self, setting: str, default: str = "") -> list[str]:
        return _items(self.get(setting, default) or "")

    def is_only_an_outbox(self, named: NamedRule) -> bool:
        """Then it needs no old row, no delete and no truncate."""
        templates = (self.config.get(named.prefix + field) for field in _TEMPLATE_FIELDS)
        return bool(named.rule.events) and not any(templates)

    def error(self, setting: str, message: str) -> Finding:
        return Finding(self.path, self.name, setting, message, is_error=True)

    def warning(self, setting: str, message: str) -> Finding:
        return Finding(self.path, self.name, setting, message, is_error=False)


def _items(text: str) -> list[str]:
    return [item for item in map(str.strip, text.split(",")) if item]


def _rules(alias: str, settings: Mapping[str, str]) -> list[NamedRule]:
    """Field by field, so that one bad template does not hide what else is wrong with its rule."""
    rules = []
    for name in dict.fromkeys(_items(settings.get("rules", ""))):
        fields: dict[str, Any] = {"table": ""}
        for field in _RULE_FIELDS:
            text = settings.get(f"rules.{name}.{field}", "")
            if text and not is_provided(text):
                with suppress(RulesError):
                    fields[field] = _parse_field(field, text)
        rules.append(NamedRule(f"transforms.{alias}.rules.{name}.", Rule(**fields)))
    return rules


def _parse_field(field: str, text: str) -> object:
    fields = {f"rules.r.{name}": value for name, value in (_SOUND_RULE | {field: text}).items()}
    (rule,) = parse_rules({"source": "s", "rules": "r"} | fields)
    return getattr(rule, field)
