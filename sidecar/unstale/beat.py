"""Commits the beat: a row that carries Redis's time through the database's log."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import sqlalchemy as sql
import structlog
from prometheus_client import Counter
from sqlalchemy.exc import DBAPIError, IntegrityError, SQLAlchemyError

from unstale.databases.engine import open_engine, unavailable
from unstale.errors import UnavailableError
from unstale.rules.template import find_column
from unstale.store.client import Store
from unstale.vitals import Vitals

_log = structlog.get_logger()
_BEATS = Counter("unstale_beats", "Beats committed.")
_INTERVAL_S = 0.25
_RETRY_S = 1.0
_COLUMNS = ("source_name", "beat_seq", "beat_ms")
_RETAINED_WAL = sql.text(
    "SELECT slot_name, pg_current_wal_lsn() - restart_lsn FROM pg_replication_slots "
    "WHERE database = current_database() AND restart_lsn IS NOT NULL"
)


class Target(NamedTuple):
    """Says where a source's beat goes."""

    database_url: str
    table: str
    """The name is spelled as in the transform's `beat.table`."""
    source: str | None
    """None stands for every row of the table."""


class BeatTable:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._engine = open_engine(target.database_url)
        self._table: Any = None

    def close(self) -> None:
        self._engine.dispose()

    def beat(self, redis_ms: int) -> None:
        """Beats in one statement that commits itself, so that a frozen sidecar keeps no lock."""
        with self._connection() as connection:
            name, seq, ms = self._columns(connection)
            # The numbers are literals, because Db2 refuses parameters whose type it cannot tell.
            following = sql.func.coalesce(seq, sql.literal_column("0")) + sql.literal_column("1")
            update = sql.update(self._table).values({seq: following, ms: redis_ms})
            if self._target.source is not None:
                update = update.where(name == self._target.source)
            if not connection.execute(update).rowcount:
                self._add_row(connection)

    def last_beats(self) -> dict[str, int]:
        """Maps each source to the time of its last beat, in milliseconds."""
        with self._connection() as connection:
            name, _, ms = self._columns(connection)
            rows = connection.execute(sql.select(name, ms)).all()
        return {
            source: int(at or 0) for source, at in rows if self._target.source in (None, source)
        }

    def retained_wal(self) -> dict[str, int]:
        """Maps each logical slot of the database to the bytes it retains. Only Postgres has any."""
        with self._connection() as connection:
            rows = (
                connection.execute(_RETAINED_WAL) if connection.dialect.name == "postgresql" else ()
            )
            return {slot: int(size) for slot, size in rows}

    def _columns(self, connection: Any) -> Any:
        if self._table is None:
            self._table = self._find(connection)
        return self._table.c

    def _add_row(self, connection: Any) -> None:
        remedy = f"insert a row into {self._target.table} with the source's name, 0 and 0"
        if self._target.source is None:
            raise unavailable(self._engine, f"no source to beat for; {remedy}")
        try:
            connection.execute(sql.insert(self._table).values((self._target.source, 0, 0)))
        except IntegrityError:
            pass  # Another sidecar was quicker.
        except DBAPIError:
            raise unavailable(self._engine, f"no row for {self._target.source}; {remedy}") from None

    def _find(self, connection: Any) -> Any:
        """Finds the table, in the default schema first. It matches names as the transform does."""
        catalog = sql.inspect(connection)
        *path, wanted = self._target.table.split(".")
        schemas = catalog.get_schema_names()
        if path and path[-1] != "*":
            schemas = list(filter(None, [find_column(schemas, path[-1])]))
        for schema in sorted(schemas, key=lambda each: each != catalog.default_schema_name):
            if found := find_column(catalog.get_table_names(schema), wanted):
                return sql.table(found, *map(sql.column, _COLUMNS), schema=schema)
        raise unavailable(
            self._engine,
            f"no table {self._target.table}, so no watermark; create it as (source_name "
            "varchar(64) not null primary key, beat_seq bigint, beat_ms bigint) and capture it",
        )

    @contextmanager
    def _connection(self) -> Iterator[Any]:
        try:
            with self._engine.connect() as connection:
                yield connection
        except SQLAlchemyError as error:
            self._table = None
            raise unavailable(self._engine, error) from None


def keep_beating(
    targets: Callable[[], set[Target]], store: Callable[[], Store], stop: threading.Event
) -> None:
    """Beats for the `targets` as they change, and raises if a beat's thread has crashed.

    Each target has a thread of its own, so that a database that hangs stops no other.
    """
    running: dict[Target, tuple[threading.Thread, threading.Event]] = {}
    while not stop.is_set():
        wanted = targets()
        for target in running.keys() - wanted:
            running.pop(target)[1].set()
        for target in wanted - running.keys():
            _log.info("beating", source=target.source, table=target.table)
            done = threading.Event()
            arguments = (BeatTable(target), store(), done)
            running[target] = threading.Thread(target=_beat, args=arguments, daemon=True), done
            running[target][0].start()
        if not all(thread.is_alive() for thread, _ in running.values()):
            raise RuntimeError("a beat has stopped")
        stop.wait(_RETRY_S)
    for _, done in running.values():
        done.set()


def _beat(table: BeatTable, store: Store, done: threading.Event) -> None:
    vitals = Vitals("beat")
    while not done.is_set():
        started, interval_s = time.monotonic(), _INTERVAL_S
        try:
            # The time is read first, so that every commit before it precedes the beat in the log.
            now_ms = store.now_ms()
            vitals.reached("Redis")
            table.beat(now_ms)
            vitals.reached("Database")
            _BEATS.inc()
        except UnavailableError as error:
            vitals.failed(error)
            interval_s = _RETRY_S
        done.wait(started + interval_s - time.monotonic())
    table.close()
