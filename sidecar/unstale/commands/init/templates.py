"""A first guess at a table's rule: its row by primary key, and the rows that it refers to."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from unstale.databases.catalog import Name, Table
from unstale.rules.template import MAX_TEMPLATE_BYTES, trim
from unstale.store.layout import Layout

_UNNAMEABLE = re.compile(r"[{}|:\x00-\x1f]|^@")
_COLON_FREE = (
    *("numeric", "uuid", "bool", "bytea", "int2", "int4", "int8"),
    *(
        "decimal",
        "binary",
        "varbinary",
        "tinyint",
        "smallint",
        "mediumint",
        "int",
        "bigint",
        "year",
    ),
)
_TIMES = "D"


@dataclass(frozen=True)
class Guess:
    tags: Sequence[str]
    keys: Sequence[str]
    notes: Sequence[str]


def guess(table: Table, layout: Layout, home: str) -> Guess:
    tags, keys, notes = [], [], []
    try:
        keys.append(_template(_prefix(table.name, layout, home), table, table.primary_key))
        tags += keys
    except ValueError as error:
        tags.append(f"{_prefix(table.name, layout, home)}:all")
        notes.append(f"{table.name}: {error}, so every change invalidates the tag {tags[0]}")
    for parent, columns in table.references:
        try:
            tags.append(_template(_prefix(parent, layout, home), table, columns))
        except ValueError as error:
            notes.append(f"{table.name}: {error}, so there is no tag for {parent}")
    return Guess(list(dict.fromkeys(tags)), keys, notes)


def _prefix(name: Name, layout: Layout, home: str) -> str:
    # Keys named after a table called "tag" would lie among the tag sets.
    is_taken = f"{name.table}:".startswith((layout.own, layout.tag_prefix))
    text = name.table if name.schema == home and not is_taken else str(name)
    return re.sub("[{},]", r"\g<0>\g<0>", text.replace("${", "$_{"))


def _template(prefix: str, table: Table, columns: Sequence[str]) -> str:
    """Raises ValueError if these columns cannot make one."""
    if not columns:
        raise ValueError("it has no primary key")
    parts = [prefix]
    for name in columns:
        column = table.columns[name]
        if _UNNAMEABLE.search(name) or trim(name) != name:
            raise ValueError(f"no template can name its column '{name}'")
        if column.obstacle:
            raise ValueError(f"its column {name} {column.obstacle}")
        is_plain = column.type in _COLON_FREE or column.category == _TIMES
        parts.append(f"{{{name}}}" if is_plain else f"{{{name}|any}}")
    if len((template := ":".join(parts)).encode()) > MAX_TEMPLATE_BYTES:
        raise ValueError("its key has too many columns for a template")
    return template
