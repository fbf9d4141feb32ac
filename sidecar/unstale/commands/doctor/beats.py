"""Checks a source's beat table."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import sqlalchemy as sql

from unstale.commands.doctor.findings import Check, Finding
from unstale.commands.doctor.streams import Stream, called
from unstale.databases.catalog import Catalog, Name, Table

_COLUMNS = ("source_name", "beat_seq", "beat_ms")
_NO_BEAT = (
    "deletes still work, but without a watermark guarded entries last one budget, "
    "and lost changes go unnoticed"
)

Problems = Iterable[tuple[str, str]]
"""What is wrong with the table, and the remedy."""


@dataclass(frozen=True)
class Beats:
    sources: Collection[str] | None
    """None if the table cannot be read."""
    may_update: bool = True


def beat_tables(streams: Sequence[Stream], catalog: Catalog) -> list[Table]:
    spellings = {stream.beat_table for stream in streams}
    names = {name for each in spellings for name in called(each, catalog.tables, catalog.database)}
    return [catalog.tables[name] for name in names]


def read_sources(connection: sql.Connection, table: Table) -> Sequence[str] | None:
    if "source_name" not in table.columns:
        return None
    rows = sql.table(table.name.table, sql.column("source_name"), schema=table.name.schema)
    return connection.execute(sql.select(rows)).scalars().all()


def check_beat(
    stream: Stream,
    catalog: Catalog,
    beats: Mapping[Name, Beats],
    engines_own: Callable[[Name], Problems] = lambda _: (),
) -> list[Finding]:
    check = Check("beat.table", stream.name)
    names = called(stream.beat_table, catalog.tables, catalog.database)
    if not names:
        remedy = (
            f"CREATE TABLE {stream.beat_table.removeprefix('*.')} (source_name varchar(64) NOT "
            f"NULL PRIMARY KEY, beat_seq bigint, beat_ms bigint), add the row ('{stream.source}', "
            "0, 0), capture it, and grant SELECT and UPDATE on it to the sidecar's user"
        )
        return [check.warning(f"there is no table {stream.beat_table}; {_NO_BEAT}", remedy)]
    # The one that the sidecar writes to.
    name = min(names, key=lambda each: each.schema != catalog.default_schema)
    problems = (*_problems(stream, catalog.tables[name], beats[name]), *engines_own(name))
    warnings = (check.warning(f"{name} {what}; {_NO_BEAT}", remedy) for what, remedy in problems)
    return check.or_ok(warnings, f"{name} is captured, and has a row for {stream.source}")


def _problems(stream: Stream, table: Table, beats: Beats) -> Iterator[tuple[str, str]]:
    name = table.name.quoted if stream.has_schemas else table.name.backticked
    if missing := [column for column in _COLUMNS if column not in table.columns]:
        yield f"lacks {', '.join(missing)}", f"give it the columns {', '.join(_COLUMNS)}"
    elif beats.sources is None or not beats.may_update:
        grant = f"GRANT SELECT, UPDATE ON {name} TO the sidecar's user"
        yield "cannot be read and updated with this URL", grant
    if beats.sources is not None and stream.source not in beats.sources:
        insert = f"INSERT INTO {name} VALUES ('{stream.source}', 0, 0)"
        yield f"has no row for {stream.source}", insert
    if not stream.captures(table.name):
        yield "is not captured", "add it to table.include.list"
