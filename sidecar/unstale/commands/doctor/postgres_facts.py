"""Reads what the checks need to know of a PostgreSQL database."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import sqlalchemy as sql

from unstale.commands.doctor import clocks
from unstale.commands.doctor.beats import Beats, beat_tables, read_sources
from unstale.commands.doctor.streams import Stream, wanted_by
from unstale.databases import catalog, postgres
from unstale.databases.catalog import Catalog, Name
from unstale.databases.engine import address

OPERATIONS = ("insert", "update", "delete", "truncate")

# Whole rows as JSON, because these views gain columns with each release.
_PUBLICATIONS = "SELECT to_jsonb(p) FROM pg_publication p WHERE pubname = ANY (:names)"
_MEMBERS = "SELECT to_jsonb(t) FROM pg_publication_tables t WHERE pubname = :name"
_SLOTS = """
SELECT to_jsonb(s), CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn()
                         ELSE pg_current_wal_lsn() END - restart_lsn
FROM pg_replication_slots s"""
_SYNCHRONY = """
SELECT current_setting('synchronous_standby_names'), current_setting('synchronous_commit'),
       current_setting('synchronized_standby_slots', true),
       ARRAY(SELECT slot_name::text FROM pg_replication_slots WHERE slot_type = 'physical')"""
_STANDBYS = """
SELECT application_name, slot_name
FROM pg_stat_replication LEFT JOIN pg_replication_slots ON active_pid = pid
WHERE sync_state <> 'async' AND slot_type IS DISTINCT FROM 'logical' ORDER BY 1, 2"""
_MAY_BEAT = """
SELECT has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT'),
       has_any_column_privilege(c.oid, 'UPDATE')
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE nspname = :schema AND relname = :table"""


@dataclass(frozen=True)
class Member:
    columns: Collection[str] | None = None
    has_row_filter: bool = False


@dataclass(frozen=True)
class Publication:
    members: Mapping[Name, Member]
    """By the name under which their changes are sent."""
    operations: Collection[str] = OPERATIONS
    is_via_root: bool = False


@dataclass(frozen=True)
class Slot:
    database: str | None
    is_active: bool = True
    is_invalidated: bool = False
    is_at_limit: bool = False
    retained_bytes: int = 0
    is_failover: bool = False


@dataclass(frozen=True)
class Standbys:
    """Those that commits wait for."""

    awaited: Sequence[str] | None
    """The slots in `synchronized_standby_slots`, or None before PostgreSQL 17."""
    physical: Collection[str] = ()
    """Every physical slot."""
    in_use: Sequence[str] = ()
    """The slots of those that are connected, as far as this user may see."""
    slotless: Sequence[str] = ()
    waits_for_replay: bool = False


@dataclass(frozen=True)
class Database:
    catalog: Catalog
    publications: Mapping[str, Publication] = field(default_factory=dict)
    slots: Mapping[str, Slot] = field(default_factory=dict)
    beats: Mapping[Name, Beats] = field(default_factory=dict)
    standbys: Standbys | None = None


def read_database(url: str, streams: Sequence[Stream]) -> tuple[str, Database, clocks.Offset]:
    """Also returns its address. Raises InputError or UnavailableError."""
    with catalog.reading(url) as connection:
        found = postgres.read(connection, wanted_by(streams))
        beats = {table.name: _beats(connection, table) for table in beat_tables(streams, found)}
        publications = _publications(connection, [stream.publication for stream in streams])
        now = sql.text("SELECT extract(epoch FROM clock_timestamp())")
        return (
            address(connection.engine.url),
            Database(found, publications, _slots(connection), beats, read_standbys(connection)),
            clocks.measure(lambda: float(connection.execute(now).scalar_one())),
        )


def read_standbys(connection: sql.Connection) -> Standbys | None:
    names, level, listed, physical = connection.execute(sql.text(_SYNCHRONY)).one()
    if not names.strip():
        return None
    connected = connection.execute(sql.text(_STANDBYS)).all()
    return Standbys(
        awaited=None if listed is None else re.findall(r"\w+", listed.lower()),
        physical=physical,
        in_use=[slot for _, slot in connected if slot],
        slotless=[name for name, slot in connected if not slot],
        waits_for_replay=level == "remote_apply",
    )


def _publications(connection: sql.Connection, names: list[str]) -> dict[str, Publication]:
    def members(name: str) -> dict[Name, Member]:
        return {
            Name(row["schemaname"], row["tablename"]): Member(
                row.get("attnames"), bool(row.get("rowfilter"))
            )
            for row in connection.execute(sql.text(_MEMBERS), {"name": name}).scalars()
        }

    return {
        row["pubname"]: Publication(
            members(row["pubname"]),
            [operation for operation in OPERATIONS if row.get(f"pub{operation}")],
            bool(row.get("pubviaroot")),
        )
        for row in connection.execute(sql.text(_PUBLICATIONS), {"names": names}).scalars().all()
    }


def _slots(connection: sql.Connection) -> dict[str, Slot]:
    return {
        row["slot_name"]: Slot(
            database=row["database"],
            is_active=row["active"],
            is_invalidated=row.get("wal_status") == "lost"
            or bool(row.get("invalidation_reason") or row.get("conflicting")),
            is_at_limit=row.get("wal_status") == "unreserved",
            retained_bytes=int(retained or 0),
            is_failover=bool(row.get("failover")),
        )
        for row, retained in connection.execute(sql.text(_SLOTS))
    }


def _beats(connection: sql.Connection, table: catalog.Table) -> Beats:
    may_select, may_update = connection.execute(sql.text(_MAY_BEAT), table.name._asdict()).one()
    return Beats(read_sources(connection, table) if may_select else None, may_update)
