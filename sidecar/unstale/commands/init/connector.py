"""Writes the text of the connector file, from the user's request and an engine's draft."""

import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from unstale.commands.doctor.findings import Finding
from unstale.commands.init.tables import Guess, beat_table
from unstale.connectors import TRANSFORM
from unstale.databases.catalog import (
    Catalog,
    Name,
    Table,
)
from unstale.events.raw.source import JSON, KEEPS_NULL, PREFIX
from unstale.store.layout import Layout


@dataclass(frozen=True)
class Source:
    name: str
    topic: str
    database: str
    beat: Name
    user: str
    password: str
    """The password is a config provider's placeholder, never the secret."""

    def login(self, host: str | None, port: object) -> dict[str, str]:
        return {
            "database.hostname": host or "localhost",
            "database.port": str(port),
            "database.user": self.user,
            "database.password": self.password,
        }


@dataclass(frozen=True, kw_only=True)
class Request:
    database_url: str
    tables: Sequence[str]
    kafka: str
    topic: str
    layout: Layout
    source: str | None
    user: str | None
    password: str | None
    """The password is a config provider's placeholder, never the secret."""
    is_raw: bool = False

    def source_in(self, catalog: Catalog, user: str) -> Source:
        name = self.source or word(catalog.database)[:64]
        password = self.password or f"${{env:{word(name).upper()}_PASSWORD}}"
        beat = beat_table(catalog)
        return Source(name, self.topic, catalog.database, beat, user, password)


@dataclass(frozen=True)
class Draft:
    """Each engine's module drafts its part of the two files."""

    source: Source
    tables: Sequence[Table]
    """Each has the replica identity that it will have after the SQL."""
    home_schema: str
    """Cache names leave this schema out."""
    settings: Mapping[str, str]
    """These are the connector's settings that depend on the engine."""
    script: str
    notes: Sequence[str]


def as_notes(findings: Iterable[Finding]) -> list[str]:
    return [f"{each.message}; {each.remedy}" for each in findings if each.remedy]


def word(text: str) -> str:
    return re.sub("[^a-z0-9]+", "_", text.lower()).strip("_") or "x"


def connector_file(
    source: Source, own: Mapping[str, str], guesses: Mapping[Name, Guess], route: Mapping[str, str]
) -> str:
    """`own` has the settings that depend on the engine, and `route` has the rules."""
    config = {
        **own,
        "tasks.max": "1",
        "topic.prefix": source.name,
        "table.include.list": expressions([*guesses, source.beat]),
        "snapshot.mode": "when_needed",
        "snapshot.include.collection.list": expressions([source.beat]),
        "skipped.operations": "none",
        "event.converting.failure.handling.mode": "fail",
        "heartbeat.interval.ms": "5000",
        "poll.interval.ms": "5",
        "producer.override.linger.ms": "0",
        "producer.override.batch.size": "262144",
        "producer.override.compression.type": "lz4",
        "key.converter": JSON,
        "key.converter.schemas.enable": "false",
        "value.converter": JSON,
        "value.converter.schemas.enable": "false",
        **route,
    }
    return json.dumps({"name": source.name, "config": config}, indent=2, ensure_ascii=False) + "\n"


def by_transform(source: Source, guesses: Mapping[Name, Guess]) -> dict[str, str]:
    settings = {
        "type": TRANSFORM,
        "source": source.name,
        "topic": source.topic,
        "before.image": "full",
        "beat.table": str(source.beat),
        **_rules(guesses, {}),
    }
    return {"transforms": "unstale", **{f"transforms.unstale.{k}": v for k, v in settings.items()}}


def by_raw_topics(
    source: Source, guesses: Mapping[Name, Guess], types: Mapping[Name, str]
) -> dict[str, str]:
    settings = {"source": source.name, "before.image": "full", **_rules(guesses, types)}
    return {KEEPS_NULL: "false", **{PREFIX + k: v for k, v in settings.items()}}


def _rules(guesses: Mapping[Name, Guess], types: Mapping[Name, str]) -> dict[str, str]:
    rules: dict[str, Name] = {}
    for name in guesses:
        rules[_unused(word(name.table), rules)] = name
    settings = {"rules": ",".join(rules)}
    for rule, name in rules.items():
        settings[f"rules.{rule}.table"] = str(name)
        settings[f"rules.{rule}.tags"] = ",".join(guesses[name].tags)
        if types.get(name):
            settings[f"rules.{rule}.types"] = types[name]
    return settings


def _unused(wanted: str, taken: Collection[str]) -> str:
    candidates = (wanted, *(f"{wanted}_{number}" for number in range(2, len(taken) + 2)))
    return next(each for each in candidates if each not in taken)


def expressions(names: Iterable[Name | str]) -> str:
    return ",".join(re.sub(r"[][.^$+?(){}|]", r"\\\g<0>", str(name)) for name in names)
