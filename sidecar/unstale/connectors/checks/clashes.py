"""Finds the mistakes that show only between connectors."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from unstale.connectors import (
    Connector,
)
from unstale.connectors.checks import Finding, error, warning
from unstale.databases import Engine
from unstale.events.raw.source import PREFIX as RAW

_CONSEQUENCES = {
    "name": "; rename or remove one of them",
    "source": ", and beats vouch for one stream only; give each connector its own",
    "topics": ", and a topic is read by one connector's rules; keep all of them in one file",
    "slot": " on this server, and a slot serves one reader; give each connector its own slot.name",
}


def check(connectors: Sequence[Connector]) -> Iterator[Finding]:
    claimants: dict[tuple[str, ...], list[tuple[Connector, str]]] = defaultdict(list)
    for connector in connectors:
        for claim, setting in _claims(connector).items():
            claimants[claim].append((connector, setting))
    for (kind, *_), rivals in claimants.items():
        # Each is told, since nothing says which of them came first.
        for place, (connector, setting) in enumerate(rivals if len(rivals) > 1 else []):
            other = rivals[0 if place else 1][0]
            same = f"{other.path} has the same {kind}{_CONSEQUENCES[kind]}"
            yield error(setting, same).of(connector)
    yield from _publications(connectors)
    yield from _binlog_readers(connectors)
    yield from _topic_case(connectors)


def _claims(connector: Connector) -> dict[tuple[str, ...], str]:
    """Maps what only one connector may have to its setting. Equal placeholders are equal values."""
    claims: dict[tuple[str, ...], str] = (
        {("name", connector.name): "name"} if connector.name else {}
    )
    for stream in (*connector.transforms, connector.raw):
        if stream and stream.source:
            claims["source", stream.source] = f"{stream.prefix}source"
    if connector.raw and connector.raw.source:
        topics = connector.text(f"{RAW}topics") or connector.text("topic.prefix")
        claims["topics", topics] = f"{RAW}topics"
    if connector.known_engine is Engine.POSTGRES:
        claims["slot", *_server(connector), connector.slot] = "slot.name"
    return claims


def _server(connector: Connector) -> tuple[str, str]:
    host = connector.word("database.hostname") or connector.text("database.hostname")
    usual_port = "5432" if connector.known_engine is Engine.POSTGRES else "3306"
    return host, connector.text("database.port", usual_port)


def _publications(connectors: Sequence[Connector]) -> Iterator[Finding]:
    first: dict[tuple[str, ...], Connector] = {}
    for connector in connectors:
        if connector.known_engine is not Engine.POSTGRES:
            continue
        database = connector.text("database.dbname")
        other = first.setdefault((*_server(connector), database, connector.publication), connector)
        modes = [each.word("publication.autocreate.mode") for each in (connector, other)]
        tables = {frozenset(each.items("table.include.list")) for each in (connector, other)}
        if "filtered" in modes and len(tables) == 2:
            yield warning(
                "publication.name",
                f"{other.path} has the same publication, which a filtered connector cuts down to "
                "its own tables at each start; give each connector its own",
            ).of(connector)


def _binlog_readers(connectors: Sequence[Connector]) -> Iterator[Finding]:
    first: dict[tuple[str, ...], Connector] = {}
    for connector in connectors:
        server_id = connector.text("database.server.id")
        if server_id and connector.known_engine and not connector.has_schemas:
            other = first.setdefault((*_server(connector), server_id), connector)
            if other is not connector:
                yield warning(
                    "database.server.id",
                    f"{other.path} has the same id on this server, which keeps one reader for "
                    "each id; give each connector its own",
                ).of(connector)


def _topic_case(connectors: Sequence[Connector]) -> Iterator[Finding]:
    """Db2 and Oracle keep unquoted names in upper case, and Debezium keeps that in topics."""
    upper = (each for each in connectors if each.known_engine in (Engine.DB2, Engine.ORACLE))
    prefixes = {each.get("topic.prefix") for each in upper}
    for connector in connectors:
        for topic in connector.items("topics"):
            prefix, *table = topic.rsplit(".", 2)
            meant = ".".join([prefix, *map(str.upper, table)])
            if prefix in prefixes and len(table) == 2 and topic != meant:
                kept = "a topic keeps the case of the database's names"
                remedy = f"write {meant}, unless they are quoted"
                yield warning("topics", f"{kept}; {remedy}").of(connector)
