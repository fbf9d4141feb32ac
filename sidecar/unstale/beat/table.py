"""Reads and writes the beat table, which has a row for each source."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import sqlalchemy as sql
from sqlalchemy.exc import DBAPIError, IntegrityError, SQLAlchemyError

from unstale.databases import BEAT_COLUMNS
from unstale.databases.engine import open_engine, unavailable
from unstale.rules.template import find_column

_RETAINED_WAL = sql.text(
    "SELECT slot_name, pg_current_wal_lsn() - restart_lsn FROM pg_replication_slots "
    "WHERE database = current_database() AND restart_lsn IS NOT NULL"
)


class Target(NamedTuple):
    """Says where a source's beat goes."""

    database_url: str
    table: str | None
    """The name is spelled as in `beat.table`. A raw source has none, and is only watched."""
    source: str | None
    """None stands for every row of the table."""
    may_add_row: bool = True


class BeatTable:
    """Each method raises UnavailableError."""

    def __init__(
        self, target: Target, engine_of: Callable[[str], sql.Engine] = open_engine
    ) -> None:
        self.target = target
        self._engine = engine_of(target.database_url)
        self._table: Any = None

    def close(self) -> None:
        self._engine.dispose()

    def rows(self) -> set[Target]:
        """Returns a target for each row. Deleting such a row ends its beat."""
        if sources := list(filter(None, self.last_beats())):
            return {self.target._replace(source=each, may_add_row=False) for each in sources}
        raise unavailable(self._engine, f"no source to beat for; {self._insert_a_row}")

    def sequence(self, source: str) -> int:
        """Returns the number of the source's last beat."""
        with self.connection() as connection:
            name, seq, _ = self._columns(connection)
            return int(connection.execute(sql.select(seq).where(name == source)).scalar() or 0)

    def beat(self, redis_ms: int, source: str, step: int = 1) -> None:
        """Beats in one statement that commits itself, so that a frozen sidecar keeps no lock."""
        with self.connection() as connection:
            name, seq, ms = self._columns(connection)
            # The numbers are literals, because Db2 refuses parameters whose type it cannot tell.
            last = sql.func.coalesce(seq, sql.literal_column("0"))
            values = {seq: last + sql.literal_column(f"{step:d}"), ms: redis_ms}
            update = sql.update(self._table).values(values).where(name == source)
            if not connection.execute(update).rowcount and self.target.may_add_row:
                self._add_row(connection, source)

    def last_beats(self) -> dict[str, int]:
        """Maps each source to the time of its last beat, in milliseconds."""
        with self.connection() as connection:
            name, _, ms = self._columns(connection)
            rows = connection.execute(sql.select(name, ms)).all()
        return {source: int(at or 0) for source, at in rows if self.target.source in (None, source)}

    def retained_wal(self) -> dict[str, int]:
        """Maps each logical slot of the database to the bytes it retains. Only Postgres has any."""
        with self.connection() as connection:
            rows = (
                connection.execute(_RETAINED_WAL) if connection.dialect.name == "postgresql" else ()
            )
            return {slot: int(size) for slot, size in rows}

    def _columns(self, connection: Any) -> Any:
        if self._table is None:
            self._table = self._find(connection)
        return self._table.c

    @property
    def _insert_a_row(self) -> str:
        return f"insert a row into {self.target.table} with the source's name, 0 and 0"

    def _add_row(self, connection: Any, source: str) -> None:
        try:
            connection.execute(sql.insert(self._table).values((source, 0, 0)))
        except IntegrityError:
            pass  # Another sidecar was quicker.
        except DBAPIError:
            raise unavailable(self._engine, f"no row for {source}; {self._insert_a_row}") from None

    def _find(self, connection: Any) -> Any:
        """Finds the table, in the default schema first. It matches names as the transform does."""
        catalog = sql.inspect(connection)
        *path, wanted = (self.target.table or "").split(".")
        schemas = catalog.get_schema_names()
        if path and path[-1] != "*":
            schemas = list(filter(None, [find_column(schemas, path[-1])]))
        for schema in sorted(schemas, key=lambda each: each != catalog.default_schema_name):
            if found := find_column(catalog.get_table_names(schema), wanted):
                return sql.table(found, *map(sql.column, BEAT_COLUMNS), schema=schema)
        raise unavailable(
            self._engine,
            f"no table {self.target.table}, so no watermark; create it as (source_name "
            "varchar(64) not null primary key, beat_seq bigint, beat_ms bigint) and capture it",
        )

    @contextmanager
    def connection(self) -> Iterator[Any]:
        try:
            with self._engine.connect() as connection:
                yield connection
        except SQLAlchemyError as error:
            self._table = None
            raise unavailable(self._engine, error) from None
