"""Checks the rules against the tables that they name."""

import re
from collections.abc import Collection, Iterable, Iterator

from unstale.commands.doctor.findings import Check, Finding
from unstale.commands.doctor.streams import Stream, called
from unstale.databases.catalog import Catalog, Column, Name, Table, nearest, nearest_table
from unstale.databases.engine import Kind
from unstale.rules.rule import Rule
from unstale.rules.template import SCHEMA, find_column

_IDENTITIES = {"d": "DEFAULT", "i": "USING INDEX", "n": "NOTHING"}
_OPERATIONS = {"c": "insert", "u": "update", "d": "delete", "t": "truncate"}
_INTEGER = re.compile("int[248]|(tiny|small|medium|big)?int|numeric|decimal")
_TEXT = re.compile("jsonb?|(tiny|medium|long|ci)?text|(var|bp)?char")


def ruled_tables(stream: Stream, catalog: Catalog) -> Iterator[tuple[Rule, Table]]:
    for rule in stream.rules:
        for name in called(rule.table, catalog.tables, catalog.database):
            yield rule, catalog.tables[name]


def template_columns(rule: Rule) -> list[str]:
    columns = (each.column for template in rule.templates for each in template.placeholders)
    return [column for column in dict.fromkeys(columns) if column != SCHEMA]


def read_columns(rule: Rule) -> dict[str, str]:
    """Those whose values the rule needs, each with what it costs to go without."""
    costs = {rule.version: "every change deletes its epochs"}
    costs |= dict.fromkeys((*template_columns(rule), rule.events), "every change widens")
    return {column: cost for column, cost in costs.items() if column}


def existing(table: Table, columns: Iterable[str]) -> set[str]:
    """As the table spells them."""
    return {found for column in columns if (found := find_column(table.columns, column))}


def operations(stream: Stream) -> dict[str, str]:
    """Those that its rules need, by their letters."""
    used = {
        op
        for rule in stream.rules
        for op in (rule.ops | {"t"} if rule.templates else rule.ops - {"d"})
    }
    return {op: name for op, name in _OPERATIONS.items() if op in used}


def skipped(check: Check, stream: Stream) -> Iterator[Finding]:
    letters = {op.strip() for op in stream.get("skipped.operations", "t").lower().split(",")}
    if missing := [name for op, name in operations(stream).items() if op in letters]:
        problem = f"the connector skips {', '.join(missing)}, which leaves stale data"
        yield check.error(problem, "set skipped.operations to none")


def uncaptured(check: Check, stream: Stream, name: Name) -> Iterator[Finding]:
    if not stream.captures(name):
        yield check.error(
            f"the connector does not capture {name}, so its changes invalidate nothing",
            "add it to the include lists, or take it off the exclude lists",
        )


def check_tables(
    stream: Stream, catalog: Catalog, hidden: Collection[str] = ()
) -> Iterator[Finding]:
    """`hidden` holds the rules' tables that the catalog would not show if they existed."""
    pairs = list(ruled_tables(stream, catalog))
    check = Check("rule.table", stream.name)
    yield from check.or_ok(_absent(check, stream, catalog, hidden), "every ruled table exists")
    if not pairs:
        return
    check = Check("rule.column", stream.name)
    problems = (each for pair in pairs for each in _columns(check, stream, *pair))
    yield from check.or_ok(problems, "every ruled column exists")
    if stream.kind is not Kind.POSTGRES:
        return
    check = Check("table.identity", stream.name)
    is_trusted = stream.transform.get("before.image", "").lower() == "full"
    identities = (
        _identity(check, rule, leaf, is_trusted=is_trusted)
        for rule, table in pairs
        for leaf in catalog.leaves(table)
    )
    yield from check.or_ok(filter(None, identities), "the log holds the old values that rules need")


def _absent(
    check: Check, stream: Stream, catalog: Catalog, hidden: Collection[str]
) -> Iterator[Finding]:
    for rule in stream.rules:
        if called(rule.table, catalog.tables, catalog.database):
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
    costs = read_columns(rule)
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
        elif column in costs and (obstacle := _obstacle(rule, column, table.columns[found])):
            problem = f"{table.name}.{found} {obstacle}; {costs[column]}"
            yield check.error(problem, "use another column in the rule")
        elif (
            column in costs
            and found not in table.primary_key
            and stream.excludes(table.name, found)
        ):
            yield check.error(
                f"the connector leaves out {table.name}.{found}, so {costs[column]}",
                "correct column.include.list or column.exclude.list",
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
