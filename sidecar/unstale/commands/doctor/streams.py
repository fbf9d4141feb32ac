"""A connector with one of our transforms, as the checks see it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from unstale.commands.doctor.findings import Check, Finding
from unstale.connectors.checks import lists
from unstale.connectors.document import Connector
from unstale.databases.catalog import BEAT_TABLE, Name
from unstale.databases.engine import Kind, kind_of
from unstale.events.raw.source import own_settings
from unstale.redaction import redact
from unstale.rules.rule import Rule, RulesError, parse_rules


@dataclass(frozen=True)
class Stream:
    name: str
    config: Mapping[str, str]
    transform: Mapping[str, str]
    rules: Sequence[Rule]
    is_applied: bool = True
    """False only if Connect says that it lacks the connector."""

    def get(self, setting: str, default: str = "") -> str:
        return self.config.get(setting, "").strip() or default

    @property
    def source(self) -> str:
        return self.transform["source"]

    @property
    def engine(self) -> str:
        """As Debezium's class spells it. Connect takes that name with or without its ending."""
        return self.get("connector.class").rpartition(".")[2].removesuffix("Connector")

    @property
    def kind(self) -> Kind | None:
        return kind_of(self.engine)

    @property
    def has_schemas(self) -> bool:
        return self.kind is not Kind.MYSQL

    @property
    def slot(self) -> str:
        return self.get("slot.name", "debezium")

    @property
    def publication(self) -> str:
        return self.get("publication.name", "dbz_publication")

    @property
    def beat_table(self) -> str:
        return self.transform.get("beat.table", BEAT_TABLE)

    def has_rule_for(self, name: Name, database: str) -> bool:
        return any(called(rule.table, [name], database) for rule in self.rules)

    def captures(self, name: Name) -> bool:
        """True also where only Connect could tell."""
        parent = "schema" if self.has_schemas else "database"
        return self._admits(parent, name.schema) and self._admits("table", str(name))

    def excludes(self, name: Name, column: str) -> bool:
        return not self._admits("column", f"{name}.{column}")

    def _admits(self, kind: str, name: str) -> bool:
        include, exclude = self.get(f"{kind}.include.list"), self.get(f"{kind}.exclude.list")
        is_included = not include or "${" in include or lists.may_match(include, name)
        return is_included and not lists.must_match(exclude, name)


def called(spelling: str, names: Iterable[Name], database: str) -> list[Name]:
    """The tables that the transform takes a rule's `table` to mean."""
    return [
        name
        for name in names
        if spelling.lower()
        in map(str.lower, (str(name), name.table, f"*.{name.table}", f"{database}.{name}"))
    ]


def wanted_by(streams: Sequence[Stream]) -> Callable[[Name], bool]:
    """True of every table that a rule or a beat may mean."""
    spellings = {stream.beat_table for stream in streams}
    spellings |= {rule.table for stream in streams for rule in stream.rules}
    endings = tuple(each.lower().rpartition(".")[2] for each in spellings)
    return lambda name: name.table.lower().endswith(endings)


def streams_of(
    connectors: Iterable[Connector], held: Mapping[str, object] | None
) -> tuple[list[Stream], list[Finding]]:
    """`held` is what Connect holds, by name, if it answered."""
    streams, findings = [], []
    for connector in connectors:
        check = Check("connector.rules", connector.name)
        if own_settings(connector.config):
            remedy = "run unstale check, and compare their types with the tables yourself"
            findings.append(check.skipped("doctor does not read raw rules", remedy))
        for transform in connector.transforms:
            known = {key: text for key, text in transform.items() if "${" not in text}
            if unknown := sorted(transform.keys() - known.keys() - {"topic", "partition"}):
                reason = f"only Connect can resolve the transform's {', '.join(unknown)}"
                findings.append(check.skipped(reason, "write that without a placeholder"))
                continue
            try:
                rules = parse_rules(known)
            except RulesError as error:
                problem = redact(str(error).replace("\n", "; "), connector.config)
                findings.append(check.error(problem, "correct the rules, and apply them"))
                continue
            is_applied = held is None or connector.name in held
            streams.append(Stream(connector.name, connector.config, transform, rules, is_applied))
    return streams, findings
