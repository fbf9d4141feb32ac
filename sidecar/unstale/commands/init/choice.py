"""From the table names that a person typed to the tables that a connector can capture."""

import re
from collections.abc import Callable, Sequence

from unstale.databases.catalog import (
    BEAT_TABLE,
    Catalog,
    Name,
    Table,
    backtick,
    nearest_table,
    quote,
)
from unstale.errors import InputError
from unstale.rules.template import trim

# These have a meaning in a rule's table or in Debezium's lists, and Connect resolves a ${...}.
_UNWRITABLE = re.compile(r'[.*,"\\\x00-\x1f\x7f]|\$\{')


def spellings(name: Name) -> set[str]:
    schemas, tables = ((part, quote(part), backtick(part)) for part in name)
    return {*tables, *(f"{schema}.{table}" for schema in schemas for table in tables)}


def is_among(typed: Sequence[str]) -> Callable[[Name], bool]:
    """True of every table that `choose` may need."""
    lower = {text.lower() for text in typed}
    return lambda name: not lower.isdisjoint(map(str.lower, spellings(name)))


def choose(catalog: Catalog, typed: Sequence[str]) -> list[Table]:
    """Raises InputError with every problem."""
    tables, problems = {}, []
    for text in typed:
        try:
            name = _find(catalog, text)
            tables[name] = catalog.tables[name]
        except InputError as error:
            problems.append(str(error))
    for table in tables.values():
        if obstacle := _obstacle(table, list(tables)):
            problems.append(f"{table.name}: {obstacle}")
    if problems:
        raise InputError("\n".join(problems))
    return list(tables.values())


def beat_table(catalog: Catalog) -> Name:
    """The one that exists, if any, because sources share it."""
    default = Name(catalog.default_schema, BEAT_TABLE)
    existing = [name for name in catalog.names if name.table == BEAT_TABLE]
    name = existing[0] if existing and default not in existing else default
    if _UNWRITABLE.search(name.schema):
        raise InputError(f"{name}: no connector file can name it; create {BEAT_TABLE} elsewhere")
    return name


def _find(catalog: Catalog, text: str) -> Name:
    found = [name for name in catalog.tables if text in spellings(name)] or [
        name for name in catalog.tables if text.lower() in map(str.lower, spellings(name))
    ]
    found = [name for name in found if name.schema == catalog.default_schema] or found
    if len(found) > 1:
        choices = " or ".join(name.quoted for name in found)
        raise InputError(f"{text}: names several tables; write {choices}")
    if not found:
        near = nearest_table(text, catalog.names)
        hint = f"the nearest is {near}" if near else "it shows none, so check the database URL"
        raise InputError(f"{text}: no such table in {catalog.database}; {hint}")
    return found[0]


def _obstacle(table: Table, chosen: Sequence[Name]) -> str | None:
    name = table.name
    if any(_UNWRITABLE.search(part) or trim(part) != part for part in name):
        return (
            'a connector file cannot name a table with *, ", \\, ${, a dot, a comma or a control '
            "character, or with a space at either end; rename it"
        )
    if name.table == BEAT_TABLE:
        return "is the beat table, which is always captured and needs no rule; leave it out"
    if not table.is_logged:
        return f"is unlogged, so nothing can capture it; ALTER TABLE {name.quoted} SET LOGGED"
    if parents := [each for each in table.ancestors if each in chosen]:
        return f"is a partition of {parents[0]}, which covers it; leave it out"
    return None
