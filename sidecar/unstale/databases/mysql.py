"""Reads the catalog of MySQL or MariaDB, which shows a user only the tables that it may use."""

import warnings
from collections.abc import Callable, Collection

import sqlalchemy as sql
from sqlalchemy.exc import SAWarning

from unstale.databases.catalog import Cascade, Catalog, Column, Name, Table
from unstale.errors import InputError

_NAMES = """
SELECT table_schema, table_name FROM information_schema.tables
WHERE table_type IN ('BASE TABLE', 'SYSTEM VERSIONED')
  AND table_schema NOT IN ('mysql', 'sys', 'performance_schema', 'information_schema')"""
_COLUMNS = """
SELECT table_name, column_name, data_type, column_type, is_nullable, numeric_precision,
  coalesce(numeric_scale, datetime_precision)
FROM information_schema.columns
WHERE table_schema = :schema AND table_name = :table ORDER BY ordinal_position"""

_TIMES = ("date", "datetime", "timestamp", "time")
_SHAPES = ("point", "linestring", "polygon", "collection")
_PASSIVE = ("RESTRICT", "NO ACTION")


def read(connection: sql.Connection, is_wanted: Callable[[Name], bool]) -> Catalog:
    database = connection.execute(sql.text("SELECT DATABASE()")).scalar()
    if not database:
        raise InputError("a MySQL or MariaDB URL must end with the name of a database")
    names = sorted(Name(*row) for row in connection.execute(sql.text(_NAMES)))
    # It reads SHOW CREATE TABLE. MariaDB's views of constraints are empty to one who only reads.
    inspector = sql.inspect(connection)
    with warnings.catch_warnings(action="ignore", category=SAWarning):  # Of types new to it.
        tables = {
            name: _table(connection, inspector, name, names) for name in filter(is_wanted, names)
        }
    return Catalog(database, database, names=names, tables=tables)


def _table(
    connection: sql.Connection, inspector: sql.Inspector, name: Name, visible: Collection[Name]
) -> Table:
    def primary_key(of: Name) -> list[str]:
        return inspector.get_pk_constraint(of.table, of.schema)["constrained_columns"]

    references, cascades = [], []
    for key in inspector.get_foreign_keys(name.table, name.schema):
        parent = Name(key["referred_schema"] or name.schema, key["referred_table"])
        own = dict(zip(key["referred_columns"], key["constrained_columns"], strict=True))
        if parent in visible and set(theirs := primary_key(parent)) == own.keys():
            references.append((parent, [own[column] for column in theirs]))
        actions = [
            f"ON {event.upper()} {action}"
            for event in ("delete", "update")
            if (action := key.get("options", {}).get(f"on{event}", _PASSIVE[0])) not in _PASSIVE
        ]
        if actions:
            cascades.append(Cascade(key["name"] or "", parent, " ".join(actions)))
    columns = {
        column: _column(*rest)
        for table, column, *rest in connection.execute(sql.text(_COLUMNS), name._asdict())
        if table == name.table  # The view may compare names without their case.
    }
    return Table(name, columns, primary_key(name), "f", references=references, cascades=cascades)


def _column(
    kind: str, declared: str, nullable: str, precision: int | None, scale: int | None
) -> Column:
    """The log holds generated columns too."""
    return Column(
        "bool" if declared == "bit(1)" else kind,
        "D" if kind in _TIMES else "G" if kind.endswith(_SHAPES) else "",
        is_required=nullable == "NO",
        precision=precision,
        scale=scale,
        is_unsigned="unsigned" in declared,
    )
