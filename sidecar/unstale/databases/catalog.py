"""What a database's catalog says about tables. Each engine's module reads it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import NamedTuple

import sqlalchemy as sql
from sqlalchemy.exc import SQLAlchemyError

from unstale.databases.engine import open_engine, unavailable

BEAT_TABLE = "unstale_beat"

_UNSPELLABLE = (
    *("float4", "float8", "float", "double"),
    *("bit", "varbit", "interval", "geometry", "geography", "vector"),
)
_ARRAY_OR_GEOMETRIC = ("A", "G")


def quote(identifier: str) -> str:
    return '"' + identifier.replace('"', '""') + '"'


def backtick(identifier: str) -> str:
    return "`" + identifier.replace("`", "``") + "`"


def nearest(wanted: str, known: Iterable[str]) -> str | None:
    by_lower = {name.lower(): name for name in known}
    return next(
        (by_lower[each] for each in get_close_matches(wanted.lower(), by_lower, 1, 0)), None
    )


class Name(NamedTuple):
    schema: str
    table: str

    def __str__(self) -> str:
        return f"{self.schema}.{self.table}"

    @property
    def quoted(self) -> str:
        return f"{quote(self.schema)}.{quote(self.table)}"

    @property
    def backticked(self) -> str:
        return f"{backtick(self.schema)}.{backtick(self.table)}"


def nearest_table(wanted: str, names: Sequence[Name]) -> Name | None:
    """A shared schema would make any two names look alike, so the table's own name decides."""
    table = nearest(wanted.rpartition(".")[2], (name.table for name in names))
    alike = {str(name): name for name in names if name.table == table}
    return alike.get(nearest(wanted, alike) or "")


@dataclass(frozen=True)
class Column:
    type: str
    category: str = ""
    """As in PostgreSQL's `typcategory`."""
    is_generated: bool = False
    is_required: bool = False
    precision: int | None = None
    scale: int | None = None
    """Digits after the point, of a decimal or of a time's seconds."""
    is_unsigned: bool = False

    @property
    def obstacle(self) -> str | None:
        """Why the transform cannot put its value in a name."""
        if self.is_generated:
            return "is generated, so the log lacks it"
        if self.type in _UNSPELLABLE or self.category in _ARRAY_OR_GEOMETRIC:
            return f"has the type {self.type}, which has no spelling in a name"
        return None


class Cascade(NamedTuple):
    """A foreign key through which a change to `parent` changes rows of its own table."""

    key: str
    parent: Name
    actions: str


@dataclass(frozen=True)
class Table:
    name: Name
    columns: Mapping[str, Column]
    primary_key: Sequence[str] = ()
    identity: str = "d"
    """As in `relreplident`: default, full, index or nothing."""
    identity_columns: Sequence[str] = ()
    references: Sequence[tuple[Name, Sequence[str]]] = ()
    """Foreign keys to a primary key: its table, and this table's columns in that key's order."""
    ancestors: Sequence[Name] = ()
    is_partitioned: bool = False
    is_logged: bool = True
    cascades: Sequence[Cascade] = ()
    """Read only on MySQL and MariaDB, whose log may lack their effects."""


@dataclass(frozen=True)
class Catalog:
    database: str
    default_schema: str = "public"
    wal_level: str = "logical"
    names: Sequence[Name] = ()
    """Of every table."""
    tables: Mapping[Name, Table] = field(default_factory=dict)
    """Those that were asked for, and their partitions."""

    def leaves(self, table: Table) -> list[Table]:
        """The tables that hold its rows."""
        if not table.is_partitioned:
            return [table]
        below = (each for each in self.tables.values() if table.name in each.ancestors)
        return [each for each in below if not each.is_partitioned]


@contextmanager
def reading(url: str) -> Iterator[sql.Connection]:
    """It can only read. Raises InputError or UnavailableError."""
    engine = open_engine(url)
    try:
        with engine.connect() as connection:
            if engine.name == "postgresql":
                connection.exec_driver_sql("BEGIN READ ONLY")
                connection.exec_driver_sql("SET LOCAL statement_timeout = '15s'")
            else:
                # A transaction would hold a lock on each table that it has looked at.
                connection.exec_driver_sql("SET SESSION TRANSACTION READ ONLY")
            yield connection
    except SQLAlchemyError as error:
        raise unavailable(engine, error) from None
    finally:
        engine.dispose()
