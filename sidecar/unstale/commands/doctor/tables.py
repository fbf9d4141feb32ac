"""Checks the ruled tables and the beat table, in the ways that all engines share."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence

from unstale.commands.doctor.findings import Check, Finding
from unstale.connectors import Connector, Stream, capture, template_columns
from unstale.databases import BEAT_COLUMNS, Engine
from unstale.databases.catalog import (
    OPERATIONS,
    BeatRows,
    Catalog,
    Column,
    Name,
    Table,
    nearest,
    nearest_table,
)
from unstale.rules.rule import Rule
from unstale.rules.template import find_column

_IDENTITIES = {"d": "DEFAULT", "i": "USING INDEX", "n": "NOTHING"}
_INTEGER = re.compile("int[248]|(tiny|small|medium|big)?int|numeric|decimal")
_TEXT = re.compile("jsonb?|(tiny|medium|long|ci)?text|(var|bp)?char")
_NO_BEAT = (
    "deletes still work, but without a watermark guarded entries last one budget, "
    "and lost changes go unnoticed"
)


def table_spellings(streams: Sequence[Stream]) -> tuple[set[str], set[str]]:
    """Returns the ruled tables and the beat tables, as the settings spell them."""
    ruled = {rule.table for stream in streams for rule in stream.rules.values()}
    return ruled, {stream.beat_table for stream in streams}


def ruled_tables(stream: Stream, catalog: Catalog) -> list[tuple[Rule, Table]]:
    return [(rule, table) for rule in stream.rules.values() for table in catalog.called(rule.table)]


def needed_columns(rule: Rule) -> dict[str, str]:
    """Maps each column whose value the rule needs to what it costs to go without."""
    costs = {rule.version: "every change deletes its epochs"}
    costs |= dict.fromkeys((*template_columns(rule), rule.events), "every change widens")
    return {column: cost for column, cost in costs.items() if column}


def existing(table: Table, columns: Iterable[str]) -> set[str]:
    """Returns those of the columns that the table has, as the table spells them."""
    return {found for column in columns if (found := find_column(table.columns, column))}


def check_operations(check: Check, stream: Stream) -> Iterator[Finding]:
    if lost := capture.needed_operations(stream) & capture.skipped_operations(stream.connector):
        problem = f"the connector skips {operation_names(lost)}, which leaves stale data"
        yield check.error(problem, "set skipped.operations to none")


def operation_names(letters: Collection[str]) -> str:
    return ", ".join(name for op, name in OPERATIONS.items() if op in letters)


def check_captured(check: Check, connector: Connector, name: Name) -> Iterator[Finding]:
    if capture.table_obstacles(connector, name):
        yield check.error(
            f"the connector does not capture {name}, so its changes invalidate nothing",
            "add it to the include lists, or take it off the exclude lists",
        )


def check_tables(
    stream: Stream, catalog: Catalog, hidden: Collection[str] = ()
) -> Iterator[Finding]:
    """`hidden` lists the rules' tables that the catalog would not show if they existed."""
    pairs = ruled_tables(stream, catalog)
    check = Check("rule.table", stream.connector.name)
    yield from check.or_ok(_absent(check, stream, catalog, hidden), "every ruled table exists")
    if not pairs:
        return
    check = Check("rule.column", stream.connector.name)
    problems = (each for pair in pairs for each in _columns(check, stream, *pair))
    yield from check.or_ok(problems, "every ruled column exists")
    if stream.connector.engine is not Engine.POSTGRES:
        return
    check = Check("table.identity", stream.connector.name)
    identities = (
        _identity(check, rule, leaf, is_trusted=stream.has_full_before_image)
        for rule, table in pairs
        for leaf in catalog.leaves(table)
    )
    yield from check.or_ok(filter(None, identities), "the log holds the old values that rules need")


def _absent(
    check: Check, stream: Stream, catalog: Catalog, hidden: Collection[str]
) -> Iterator[Finding]:
    for rule in stream.rules.values():
        if catalog.called(rule.table):
            continue
        if rule.table in hidden:
            reason = f"this URL's user may not see whether {rule.table} exists"
            yield check.skipped(reason, "use a URL whose user has SELECT on the ruled tables")
        else:
            near = nearest_table(rule.table, catalog.names)
            yield check.error(
                f"{catalog.database} has no table {rule.table}, so its rule never fires",
                f"correct the rule; the nearest table is {near}" if near else "create the table",
            )


def _columns(check: Check, stream: Stream, rule: Rule, table: Table) -> Iterator[Finding]:
    costs = needed_columns(rule)
    for column in dict.fromkeys((*costs, *rule.columns, *rule.immutable)):
        found = find_column(table.columns, column)
        if found is None:
            near = nearest(column, table.columns)
            problem = f"{table.name} has no column {column}"
            remedy = f"correct the rule; the nearest column is {near}" if near else "add it"
            if column in costs:
                yield check.error(f"{problem}, so {costs[column]}", remedy)
            elif column in rule.columns:
                yield check.warning(f"{problem}, so the rule fires on every update", remedy)
            else:
                yield check.warning(f"{problem}, which the rule calls immutable", remedy)
        elif column not in costs:
            continue
        elif obstacle := _obstacle(rule, column, table.columns[found]):
            problem = f"{table.name}.{found} {obstacle}; {costs[column]}"
            yield check.error(problem, "use another column in the rule")
        elif capture.column_obstacles(stream.connector, table.name, found, table.primary_key):
            yield check.error(
                f"the connector leaves out {table.name}.{found}, so {costs[column]}",
                "correct column.include.list or column.exclude.list",
            )
        elif settings := capture.rewriting_settings(stream.connector, table.name, found):
            yield check.error(
                f"the connector masks or shortens {table.name}.{found}, "
                "so the rule does not see its value",
                f"take it out of {' and '.join(settings)}",
            )


def _obstacle(rule: Rule, name: str, column: Column) -> str | None:
    if name == rule.version and not _INTEGER.fullmatch(column.type):
        return f"has the type {column.type}, and a version must be an integer"
    if name == rule.events and not _TEXT.fullmatch(column.type):
        return f"has the type {column.type}, and an event must be JSON or text"
    return column.obstacle


def _identity(check: Check, rule: Rule, table: Table, *, is_trusted: bool) -> Finding | None:
    if table.identity == "f":
        return None
    remedy = f"ALTER TABLE {table.name.quoted} REPLICA IDENTITY FULL"
    what = f"{table.name}, a partition of {table.ancestors[-1]}," if table.ancestors else table.name
    has = f"{what} has REPLICA IDENTITY {_IDENTITIES[table.identity]}"
    if not table.identity_columns:
        cost = "PostgreSQL refuses its updates and deletes while it is published"
        return check.error(f"{has} and no key that serves as one: {cost}", remedy)

    # An update that spares the identity has no before image, and only the key stands in for it.
    known = set(table.primary_key) & set(table.identity_columns)
    missing = existing(table, template_columns(rule)) - known
    on_update = missing - existing(table, rule.immutable) if "u" in rule.ops else set()
    on_delete = missing - set(table.identity_columns) if "d" in rule.ops else set()

    def lacks(columns: set[str], cost: str) -> str:
        return f"{has}, so the before image lacks {', '.join(sorted(columns))}: {cost}"

    if unlogged_key := on_update & set(table.primary_key):
        return check.error(lacks(unlogged_key, "an update misses the old name"), remedy)
    if on_delete and is_trusted:
        cost = "with before.image=full, a delete invalidates the wrong name"
        return check.error(
            lacks(on_delete, cost + ", and every update widens" * bool(on_update)), remedy
        )
    if on_update:
        return check.error(lacks(on_update, "every update widens"), remedy)
    if on_delete:
        return check.warning(lacks(on_delete, "every delete widens"), remedy)
    if "u" in rule.ops and (watched := existing(table, rule.columns) - known):
        return check.warning(lacks(watched, "the rule fires on every update"), remedy)
    if is_trusted and rule.templates:
        cost = "that is harmless only while its rules name nothing but the key"
        return check.warning(f"{has}, though before.image is full; {cost}", remedy)
    return None


def check_beat_table(
    stream: Stream,
    catalog: Catalog,
    beats: Mapping[Name, BeatRows],
    engines_own: Callable[[Name], Iterable[tuple[str, str]]],
) -> list[Finding]:
    """`engines_own` gives what else is wrong with the table, each time with the remedy."""
    check = Check("beat.table", stream.connector.name)
    names = [table.name for table in catalog.called(stream.beat_table)]
    if not names:
        remedy = (
            f"CREATE TABLE {stream.beat_table.removeprefix('*.')} (source_name varchar(64) NOT "
            f"NULL PRIMARY KEY, beat_seq bigint, beat_ms bigint), add the row ('{stream.source}', "
            "0, 0), capture it, and grant SELECT and UPDATE on it to the sidecar's user"
        )
        return [check.warning(f"there is no table {stream.beat_table}; {_NO_BEAT}", remedy)]
    # The sidecar writes to the one in the default schema, if there is one.
    name = min(names, key=lambda each: each.schema != catalog.default_schema)
    problems = (*_beat_problems(stream, catalog.tables[name], beats[name]), *engines_own(name))
    warnings = (check.warning(f"{name} {what}; {_NO_BEAT}", remedy) for what, remedy in problems)
    return check.or_ok(warnings, f"{name} is captured, and has a row for {stream.source}")


def _beat_problems(stream: Stream, table: Table, beats: BeatRows) -> Iterator[tuple[str, str]]:
    name = table.name.quoted if stream.connector.has_schemas else table.name.backticked
    if missing := [column for column in BEAT_COLUMNS if column not in table.columns]:
        yield f"lacks {', '.join(missing)}", f"give it the columns {', '.join(BEAT_COLUMNS)}"
    elif beats.sources is None or not beats.may_update:
        grant = f"GRANT SELECT, UPDATE ON {name} TO the sidecar's user"
        yield "cannot be read and updated with this URL", grant
    if beats.sources is not None and stream.source not in beats.sources:
        insert = f"INSERT INTO {name} VALUES ('{stream.source}', 0, 0)"
        yield f"has no row for {stream.source}", insert
    if capture.table_obstacles(stream.connector, table.name):
        yield "is not captured", "add it to table.include.list"
    else:
        for column, obstacle in capture.beat_column_obstacles(stream.connector, table.name):
            yield f"arrives without {column}", f"correct {obstacle.setting}"
    if "u" in capture.skipped_operations(stream.connector):
        yield "sends no beat while the connector skips updates", "set skipped.operations to none"
