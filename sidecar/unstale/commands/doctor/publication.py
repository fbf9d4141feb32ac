"""Checks that each change to a ruled table reaches the transform, under a name that has a rule."""

from collections.abc import Iterator

from unstale.commands.doctor.findings import Check, Finding
from unstale.commands.doctor.postgres_facts import OPERATIONS, Database, Publication
from unstale.commands.doctor.streams import Stream
from unstale.commands.doctor.tables import (
    existing,
    operations,
    read_columns,
    ruled_tables,
    skipped,
    uncaptured,
)
from unstale.databases.catalog import Catalog, Name, Table, quote
from unstale.rules.rule import Rule

_SHOWN = 5


def check_publication(stream: Stream, database: Database) -> Iterator[Finding]:
    check, catalog = Check("publication.tables", stream.name), database.catalog
    publication = database.publications.get(stream.publication)
    pairs = list(ruled_tables(stream, catalog))
    tables = list({table.name: table for _, table in pairs}.values())
    if "${" in stream.publication:
        yield check.skipped("only Connect can resolve publication.name", "write the name itself")
        return
    if publication is None:
        yield _absent(check, stream, tables)
        return
    problems = (
        each for table in tables for each in _unsent(check, stream, catalog, publication, table)
    )
    yield from check.or_ok(problems, f"{stream.publication} sends every ruled table")

    check = Check("publication.partitions", stream.name)
    for table in tables:
        if table.is_partitioned or table.ancestors:
            yield from _partitions(check, stream, catalog, publication, table)

    check = Check("publication.operations", stream.name)
    yield from check.or_ok(_operations(check, stream, publication), ", ".join(OPERATIONS))

    check = Check("publication.filters", stream.name)
    filters = (each for pair in pairs for each in _filters(check, stream, publication, *pair))
    yield from check.or_ok(filters, "no ruled row or column is filtered out")


def _absent(check: Check, stream: Stream, tables: list[Table]) -> Finding:
    problem = f"there is no publication {stream.publication}"
    if not stream.is_applied and stream.get("publication.autocreate.mode").lower() != "disabled":
        return check.warning(f"{problem} yet", "unstale apply; the connector then creates it")
    create = f"CREATE PUBLICATION {quote(stream.publication)}"
    if tables:
        create += f" FOR TABLE {', '.join(table.name.quoted for table in tables)}"
    if any(table.is_partitioned for table in tables):
        create += " WITH (publish_via_partition_root = true)"
    return check.error(f"{problem}, so no change is sent", create)


def _sent_as(publication: Publication, table: Table) -> Name | None:
    return next((n for n in (table.name, *table.ancestors) if n in publication.members), None)


def _unsent(
    check: Check, stream: Stream, catalog: Catalog, publication: Publication, table: Table
) -> Iterator[Finding]:
    add = f"ALTER PUBLICATION {quote(stream.publication)} ADD TABLE {table.name.quoted}"
    if not table.is_logged:
        problem = f"{table.name} is unlogged, so its changes invalidate nothing"
        yield check.error(problem, f"ALTER TABLE {table.name.quoted} SET LOGGED; {add}")
    elif not any(_sent_as(publication, each) for each in (table, *catalog.leaves(table))):
        problem = f"{stream.publication} lacks {table.name}, so its changes invalidate nothing"
        yield check.error(problem, add)
    yield from uncaptured(check, stream, table.name)


def _partitions(
    check: Check, stream: Stream, catalog: Catalog, publication: Publication, table: Table
) -> Iterator[Finding]:
    sent = {leaf.name: _sent_as(publication, leaf) for leaf in catalog.leaves(table)}
    if not any(sent.values()):
        return
    alter = f"ALTER PUBLICATION {quote(stream.publication)}"
    via_root = f"{alter} SET (publish_via_partition_root = true)"
    unsent = [leaf for leaf, name in sent.items() if name is None]
    dropped = [
        name
        for name in dict.fromkeys(filter(None, sent.values()))
        if name != table.name
        and not (stream.has_rule_for(name, catalog.database) and stream.captures(name))
    ]
    if unsent:
        yield check.error(
            f"{stream.publication} lacks {_some(unsent)} of {table.name}, "
            "so changes there invalidate nothing",
            f"{alter} ADD TABLE {table.name.quoted}; {via_root}",
        )
    if dropped:
        if dropped[0] in table.ancestors:
            remedy = f"write the rule for {dropped[0]}, and capture that"
        elif publication.is_via_root:
            remedy = f"{alter} ADD TABLE {table.name.quoted}"
        else:
            remedy = via_root
        yield check.error(
            f"changes to {table.name} are published as {_some(dropped)}, "
            "which no captured rule names, so they invalidate nothing",
            remedy,
        )
    if not unsent and not dropped:
        yield check.ok(f"every partition of {table.name} is captured: {_some(list(sent))}")


def _operations(check: Check, stream: Stream, publication: Publication) -> Iterator[Finding]:
    if missing := [
        name for name in operations(stream).values() if name not in publication.operations
    ]:
        yield check.error(
            f"{stream.publication} does not publish {', '.join(missing)}, which leaves stale data",
            f"ALTER PUBLICATION {quote(stream.publication)} "
            f"SET (publish = '{', '.join(OPERATIONS)}')",
        )
    yield from skipped(check, stream)


def _filters(
    check: Check, stream: Stream, publication: Publication, rule: Rule, table: Table
) -> Iterator[Finding]:
    if (member := publication.members.get(table.name)) is None:
        return
    alter, name = f"ALTER PUBLICATION {quote(stream.publication)}", table.name.quoted
    remedy = f"BEGIN; {alter} DROP TABLE {name}; {alter} ADD TABLE {name}; COMMIT"
    if member.has_row_filter:
        problem = f"{table.name} has a row filter, and rows outside it invalidate nothing"
        yield check.error(problem, remedy)
    stored = {name for name, column in table.columns.items() if not column.is_generated}
    left_out = stored - set(stored if member.columns is None else member.columns)
    costs = read_columns(rule)
    if ruled := left_out & existing(table, costs):
        problem = f"the column list of {table.name} lacks {', '.join(sorted(ruled))}"
        cost = " and ".join(sorted({costs[c] for c in costs if ruled & existing(table, [c])}))
        yield check.error(f"{problem}, so {cost}", remedy)
    elif left_out and table.identity == "f":
        cost = "with REPLICA IDENTITY FULL, PostgreSQL then refuses its updates and deletes"
        yield check.error(f"{table.name} has a column list; {cost}", remedy)


def _some(names: list[Name]) -> str:
    more = f" and {len(names) - _SHOWN} more" if len(names) > _SHOWN else ""
    return ", ".join(map(str, names[:_SHOWN])) + more
