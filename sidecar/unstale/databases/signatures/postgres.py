"""Reads signatures from PostgreSQL's catalog, without a lock on any table.

They are made of OIDs and row versions (`xmin`), and not of values. So a change that is undone
between two beats still shows. Neither VACUUM nor ANALYZE gives a catalog row a new version.
"""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import sqlalchemy as sql

from unstale.databases.catalog import Name
from unstale.databases.signatures import Reading, Signature

# The query has no recursion, whose estimated cost would make the server compile it at every beat.
# It reads the members once, because with old statistics a look-up for each table scans them all.
# The server evaluates the CASE at its end only when the digest is new.
_READ = """
WITH publication AS (SELECT oid, xmin FROM pg_publication WHERE pubname = :publication),
members AS (SELECT jsonb_object_agg(prrelid, xmin::text) AS versions FROM pg_publication_rel
            WHERE prpubid = (SELECT oid FROM publication)),
signed AS MATERIALIZED (
  SELECT c.oid, nspname, relname, relkind,
    concat_ws(' ', c.oid, n.oid, n.xmin, {schema_membership}
      (SELECT versions FROM members) ->> c.oid::text) AS capture,
    concat_ws(' ', c.xmin, relfilenode,
      ARRAY(SELECT xmin FROM pg_index WHERE indrelid = c.oid AND (indisprimary OR indisreplident)),
      hash_array(ARRAY(SELECT xmin FROM pg_attribute
                       WHERE attrelid = c.oid AND attnum > 0 ORDER BY attnum)),
      CASE WHEN relhassubclass THEN (SELECT sum(hashtext(inhrelid || ' ' || xmin::text))
                                     FROM pg_inherits WHERE inhparent = c.oid) END) AS storage
  FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
  WHERE (relname = ANY (CAST(:names AS name[])) OR c.oid = ANY (CAST(:relatives AS oid[])))
    AND relkind IN ('r', 'p', 'f') AND relpersistence <> 't'),
summary AS MATERIALIZED (
  SELECT concat_ws(' ', sum(hashtextextended(capture || '/' || storage, 0)),
                   (SELECT sum(hashtext(xmin::text)) FROM pg_enum)) AS digest FROM signed)
SELECT digest, (SELECT oid || ' ' || xmin::text FROM publication) AS publication,
  txid_current_snapshot()::text AS snapshot, pg_backend_pid() AS backend,
  current_database() || ' ' || extract(epoch FROM pg_postmaster_start_time()) AS database,
  CASE WHEN digest <> :digest THEN (
    SELECT coalesce(json_agg(json_build_array(
      s.oid::bigint, nspname, relname, relkind, capture,
      -- A label of an enum that is renamed changes every row that holds it.
      concat_ws(' ', storage, (
        SELECT sum(hashtext(e.xmin::text))
        FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
        JOIN pg_enum e ON enumtypid IN (t.oid, typelem, typbasetype) WHERE attrelid = s.oid)),
      ARRAY(SELECT inhrelid::bigint FROM pg_inherits WHERE inhparent = s.oid),
      ARRAY(SELECT inhparent::bigint FROM pg_inherits WHERE inhrelid = s.oid))), '[]')
    FROM signed s) END AS relations
FROM summary"""
_SCHEMA_MEMBERSHIP = """
      (SELECT xmin FROM pg_publication_namespace
       WHERE pnnspid = n.oid AND pnpubid = (SELECT oid FROM publication)),"""

# Crash recovery discards the statistics, and a clean restart keeps them. Each standby has its own.
_ERA = "SELECT extract(epoch FROM pg_stat_get_bgwriter_stat_reset_time())::text"
_OPEN = """
SELECT txid_current_snapshot()::text, ARRAY(
  SELECT backend_xid::text::bigint FROM pg_stat_activity WHERE datname <> current_database()
  UNION SELECT transaction::text::bigint FROM pg_prepared_xacts
  WHERE database <> current_database())"""


class _Relation(NamedTuple):
    schema: str
    table: str
    kind: str
    capture: str
    storage: str
    children: list[int]
    parents: list[int]


class PostgresSignatures:
    """Each signature includes the server's era, which ends with a crash or a failover.

    Either can take back a commit that a loader has already read, and no event says so.
    """

    def __init__(self, publication: str) -> None:
        self._publication = publication
        self._names: Collection[str] = ()
        self._relatives: set[int] = set()
        self._relations: dict[int, _Relation] = {}
        self._digest = self._era = "unknown"
        self._signed_from: object = None
        self._tables: dict[Name, Signature] = {}

    def read(self, connection: sql.Connection, names: Collection[str]) -> Reading:
        if names != self._names:
            self._names, self._digest = names, "unknown"
        row = self._read_relations(connection, names)
        # No connection outlasts an era, and before PostgreSQL 15 this question is a slow one.
        if (row.backend, row.database) != connection.info.get(self):
            self._era = connection.exec_driver_sql(_ERA).scalar_one()
            connection.info[self] = row.backend, row.database
        if (facts := (self._digest, self._era, row.publication, names)) != self._signed_from:
            self._tables = dict(self._sign(set(names), f"{self._era} {row.publication}"))
            self._signed_from = facts
        return Reading(row.database, self._tables, _in_progress(row.snapshot))

    def open_transactions(self, connection: sql.Connection) -> frozenset[int]:
        """Includes prepared transactions, and leaves out those of other databases."""
        # A snapshot lists only those that began before the last one that ended. This ends one.
        connection.exec_driver_sql("SELECT txid_current()")
        snapshot, elsewhere = connection.exec_driver_sql(_OPEN).one()
        return frozenset(each for each in _in_progress(snapshot) if each % 2**32 not in elsewhere)

    def _read_relations(self, connection: sql.Connection, names: Collection[str]) -> Any:
        """Reads again until it has the children and parents of every table that it has read."""
        has_schemas = (connection.dialect.server_version_info or ()) >= (15,)
        query = sql.text(_READ.format(schema_membership=_SCHEMA_MEMBERSHIP * has_schemas))
        while True:
            arguments = {
                "publication": self._publication,
                "names": list(names),
                "relatives": list(self._relatives),
                "digest": self._digest,
            }
            row = connection.execute(query, arguments).one()
            if row.relations is None:
                return row
            self._relations = {oid: _Relation(*rest) for oid, *rest in row.relations}
            self._digest = row.digest
            named = [oid for oid, each in self._relations.items() if each.table in names]
            asked, self._relatives = self._relatives, set()
            for oid in named:
                self._relatives.update(self._line(oid, "children"), self._line(oid, "parents"))
            if self._relatives == asked:
                return row
            self._digest = "unknown"

    def _line(self, oid: int, direction: str) -> Iterator[int]:
        """Yields a relation's descendants or ancestors, as far as they have been read."""
        for each in getattr(self._relations.get(oid), direction, ()):
            yield each
            yield from self._line(each, direction)

    def _sign(self, names: Collection[str], shared: str) -> Iterator[tuple[Name, Signature]]:
        for oid, own in self._relations.items():
            if own.table in names and own.kind != "f":
                above = _read_of(self._relations, self._line(oid, "parents"))
                below = _read_of(self._relations, self._line(oid, "children"))
                capture = [shared, *(each.capture for each in (own, *above))]
                storage = [f"{each.capture}/{each.storage}" for each in (own, *below)]
                yield Name(own.schema, own.table), Signature(",".join(capture), ",".join(storage))


def _read_of(relations: Mapping[int, _Relation], oids: Iterator[int]) -> list[_Relation]:
    """A temporary table may inherit from another. It is not read, as no loader can see its rows."""
    return [relations[oid] for oid in sorted(oids) if oid in relations]


def _in_progress(snapshot: str) -> frozenset[int]:
    return frozenset(map(int, filter(None, snapshot.rpartition(":")[2].split(","))))
