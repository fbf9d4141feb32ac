"""Reads PostgreSQL's catalog."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import sqlalchemy as sql

from unstale.databases.catalog import Catalog, Column, Name, Table

_NAMES = """
SELECT c.oid::bigint, nspname, relname, inhparent::bigint
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
LEFT JOIN pg_inherits ON inhrelid = c.oid AND relispartition
WHERE relkind IN ('r', 'p') AND nspname !~ '^(pg_|information_schema$)'
ORDER BY 2, 3"""

_DETAILS = """
SELECT c.oid::bigint AS id, relkind = 'p' AS is_partitioned, relpersistence = 'p' AS is_logged,
  relreplident::text AS identity,
  (SELECT json_agg(json_build_array(attnum, attname, coalesce(base.typname, t.typname),
                                    t.typcategory, attgenerated <> '', attnotnull,
                                    greatest(atttypmod, t.typtypmod)) ORDER BY attnum)
   FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
   LEFT JOIN pg_type base ON base.oid = t.typbasetype
   WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped) AS columns,
  (SELECT conkey FROM pg_constraint WHERE conrelid = c.oid AND contype = 'p') AS primary_key,
  (SELECT (indkey::int2[])[0 : indnkeyatts - 1] FROM pg_index
   WHERE indrelid = c.oid AND indimmediate
     AND CASE relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END) AS logged,
  (SELECT json_agg(json_build_array(f.confrelid::bigint, f.conkey, f.confkey, p.conkey)
                   ORDER BY f.conname)
   FROM pg_constraint f JOIN pg_constraint p ON p.conrelid = f.confrelid AND p.contype = 'p'
   WHERE f.conrelid = c.oid AND f.contype = 'f'
     -- A key to a partitioned table is repeated for each of its partitions.
     AND NOT EXISTS (SELECT FROM pg_constraint WHERE oid = f.conparentid AND conrelid = c.oid)
  ) AS foreign_keys
FROM pg_class c WHERE c.oid = ANY (CAST(:ids AS oid[]))"""


def read(connection: sql.Connection, is_wanted: Callable[[Name], bool]) -> Catalog:
    names, parents = {}, {}
    for oid, schema, table, parent in connection.execute(sql.text(_NAMES)):
        names[oid], parents[oid] = Name(schema, table), parent

    def ancestors(oid: int) -> list[Name]:
        return [names[parents[oid]], *ancestors(parents[oid])] if parents[oid] in names else []

    ids = [oid for oid, name in names.items() if any(map(is_wanted, (name, *ancestors(oid))))]
    tables = {
        names[row.id]: _table(row, names, ancestors(row.id))
        for row in connection.execute(sql.text(_DETAILS), {"ids": ids})
    }
    about = """SELECT current_database(), coalesce(current_schema(), 'public'),
                      current_setting('wal_level')"""
    database, schema, wal_level = connection.execute(sql.text(about)).one()
    return Catalog(database, schema, wal_level, list(names.values()), dict(sorted(tables.items())))


def _column(kind: str, category: str, is_generated: bool, is_required: bool, typmod: int) -> Column:
    precision = scale = None
    if kind in ("timestamp", "time"):
        scale = 6 if typmod < 0 else typmod
    elif kind == "numeric" and typmod >= 0:
        # After a header of 4: the precision in the high half, and a scale of 11 bits with a sign.
        precision, scale = (typmod - 4) >> 16, (((typmod - 4) & 0x7FF) ^ 0x400) - 0x400
    return Column(kind, category, is_generated, is_required, precision, scale)


def _table(row: Any, names: Mapping[int, Name], ancestors: Sequence[Name]) -> Table:
    columns = row.columns or []
    called = {number: name for number, name, *_ in columns}
    references = [
        (names[parent], [called[own[theirs.index(number)]] for number in key])
        for parent, own, theirs, key in row.foreign_keys or []
        if set(theirs) == set(key) and parent in names
    ]
    return Table(
        name=names[row.id],
        columns={name: _column(*rest) for _, name, *rest in columns},
        primary_key=[called[number] for number in row.primary_key or []],
        identity=row.identity,
        identity_columns=[called[number] for number in row.logged or []],
        references=references,
        ancestors=ancestors,
        is_partitioned=row.is_partitioned,
        is_logged=row.is_logged,
    )
