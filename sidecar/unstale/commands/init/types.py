"""A raw rule's `types`, from the catalog."""

from unstale.commands.init.templates import Guess
from unstale.databases.catalog import Column, Table
from unstale.rules.template import parse_list

_INTEGERS = ("int2", "int4", "int8", "oid", "tinyint", "smallint", "mediumint", "int", "bigint")
_BYTES = ("bytea", "binary", "varbinary", "tinyblob", "blob", "mediumblob", "longblob")
_FIXED = {
    **dict.fromkeys((*_INTEGERS, "year"), "integer"),
    **dict.fromkeys(_BYTES, "bytes"),
    **{name: name for name in ("uuid", "date", "timestamptz", "timetz")},
    "bool": "boolean",
    "money": "decimal(19,2)",
}


def declarations(table: Table, guess: Guess, *, is_mysql: bool) -> str:
    """Of the columns that the templates name."""
    templates = parse_list(",".join([*guess.tags, *guess.keys]))
    names = dict.fromkeys(each.column for template in templates for each in template.placeholders)
    return ", ".join(
        f"{name} {_type(column, is_mysql)}{' not null' * column.is_required}"
        for name in names
        for column in [table.columns[name]]
    )


def _type(column: Column, is_mysql: bool) -> str:
    if is_mysql and column.type == "timestamp":
        return "timestamptz"
    if column.type in ("timestamp", "datetime", "time"):
        return f"{'time' if column.type == 'time' else 'timestamp'}({column.scale})"
    # The connector that init writes sends MySQL's unsigned BIGINT as a decimal.
    if column.type in ("numeric", "decimal") or (column.type == "bigint" and column.is_unsigned):
        return f"decimal({column.precision},{column.scale})" if column.precision else "decimal"
    return _FIXED.get(column.type, "text")
