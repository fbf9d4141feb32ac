"""Reads what the checks need to know of a MySQL or MariaDB server."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sql
from sqlalchemy.exc import DBAPIError

from unstale.commands.doctor import clocks
from unstale.commands.doctor.beats import Beats, beat_tables, read_sources
from unstale.commands.doctor.streams import Stream, wanted_by
from unstale.databases import catalog, mysql
from unstale.databases.catalog import Catalog, Name, backtick
from unstale.databases.engine import address

_DENIED = (1044, 1142, 1143, 1227)
_ABSENT = (1049, 1146)
_READ_ONLY = (1290, 1792, 1836)
_BAD_SYNTAX = 1064
_GRANT = re.compile(r"GRANT (.+?) ON (\S.*?) TO ", re.DOTALL)


@dataclass(frozen=True)
class Account:
    name: str
    """As a statement names it."""
    privileges: Collection[str]
    """Those on the whole server."""
    has_roles: bool = False
    """Roles that may hold more."""


@dataclass(frozen=True)
class Server:
    catalog: Catalog
    variables: Mapping[str, str]
    filters: tuple[Collection[str], Collection[str]] | None = ((), ())
    """The databases that alone are logged, and those that are not. None if that is hidden."""
    accounts: Mapping[str, Sequence[Account]] = field(default_factory=dict)
    """By user, one for each host. It lacks the users whose grants are hidden."""
    hidden: Collection[str] = ()
    """Tables, as the connectors spell them, that may exist out of this user's sight."""
    beats: Mapping[Name, Beats] = field(default_factory=dict)


def read_server(url: str, streams: Sequence[Stream]) -> tuple[str, Server, clocks.Offset]:
    """Also returns its address. Raises InputError or UnavailableError."""
    with catalog.reading(url) as connection:
        found = mysql.read(connection, wanted_by(streams))
        users = {stream.get("database.user") for stream in streams}
        ruled = {rule.table for stream in streams for rule in stream.rules}
        server = Server(
            found,
            read_variables(connection),
            _filters(connection),
            {user: own for user in users if (own := _accounts(connection, user)) is not None},
            [table for table in ruled if _is_hidden(connection, table, found.database)],
            {table.name: _beats(connection, table) for table in beat_tables(streams, found)},
        )
        now = sql.text("SELECT UNIX_TIMESTAMP(NOW(6))")
        clock = clocks.measure(lambda: float(connection.execute(now).scalar_one()))
        return address(connection.engine.url), server, clock


def read_variables(connection: sql.Connection) -> dict[str, str]:
    return {name: text or "" for name, text in connection.exec_driver_sql("SHOW GLOBAL VARIABLES")}


def read_own_account(connection: sql.Connection) -> tuple[str, str]:
    """Its user and its host."""
    user, _, host = connection.exec_driver_sql("SELECT CURRENT_USER()").scalar_one().rpartition("@")
    return user, host


def account_name(user: str, host: str) -> str:
    return f"{backtick(user)}@{backtick(host)}"


def _rows(connection: sql.Connection, statement: str) -> Sequence[Any]:
    """A name in it may hold colons and percent signs."""
    return connection.exec_driver_sql(statement, execution_options={"no_parameters": True}).all()


def _refusal(connection: sql.Connection, statement: str, expected: Collection[int]) -> int | None:
    """The number of the error that it meets, if any."""
    try:
        _rows(connection, statement)
    except DBAPIError as error:
        return _expect(error, expected)
    return None


def _expect(error: DBAPIError, numbers: Collection[int]) -> int:
    if error.orig is None or error.orig.args[0] not in numbers:
        raise error
    return int(error.orig.args[0])


def _filters(connection: sql.Connection) -> tuple[list[str], list[str]] | None:
    for statement in ("SHOW BINARY LOG STATUS", "SHOW MASTER STATUS"):  # MySQL 8.2 renamed it.
        try:
            rows = _rows(connection, statement)
        except DBAPIError as error:
            _expect(error, (_BAD_SYNTAX, *_DENIED))
            continue
        only, never = (rows[0].Binlog_Do_DB, rows[0].Binlog_Ignore_DB) if rows else ("", "")
        return re.findall("[^,]+", only), re.findall("[^,]+", never)
    return None


def _accounts(connection: sql.Connection, user: str) -> list[Account] | None:
    if "${" in user:
        return None
    if user == (own := read_own_account(connection))[0]:
        # Asked this way, the answer includes what its roles give.
        return [_account(account_name(*own), _rows(connection, "SHOW GRANTS"), has_roles=False)]
    try:
        hosts = sql.text("SELECT host FROM mysql.user WHERE user = :user")
        found = connection.execute(hosts, {"user": user}).scalars().all()
        names = [account_name(user, host) for host in found]
        grants = {name: _rows(connection, f"SHOW GRANTS FOR {name}") for name in names}
    except DBAPIError as error:
        _expect(error, _DENIED)
        return None
    return [
        _account(name, rows, has_roles=not all(_GRANT.match(line) for (line,) in rows))
        for name, rows in grants.items()
    ]


def _account(name: str, rows: Sequence[Any], *, has_roles: bool) -> Account:
    """Only the privileges leave here: MariaDB's lines end with the password's hash."""
    grants = filter(None, (_GRANT.match(line) for (line,) in rows))
    listed = (each for grant in grants if grant[2] == "*.*" for each in grant[1].split(","))
    return Account(name, set(map(str.strip, listed)), has_roles)


def _is_hidden(connection: sql.Connection, spelling: str, database: str) -> bool:
    *path, table = spelling.split(".")
    name = Name(path[-1] if path and path[-1] != "*" else database, table)
    with suppress(DBAPIError):  # No table can have such a name.
        probe = f"SELECT 1 FROM {name.backticked} LIMIT 0"
        return _refusal(connection, probe, (*_DENIED, *_ABSENT)) in _DENIED
    return False


def _beats(connection: sql.Connection, table: catalog.Table) -> Beats:
    name = table.name.backticked
    if "beat_ms" not in table.columns or _refusal(
        connection, f"SELECT * FROM {name} LIMIT 0", _DENIED
    ):
        return Beats(None)
    # Grants have wildcards and roles, so the server is asked. EXPLAIN changes nothing.
    connection.exec_driver_sql("SET SESSION TRANSACTION READ WRITE")
    rehearsal = f"EXPLAIN UPDATE {name} SET beat_ms = 0 WHERE FALSE"
    refusal = _refusal(connection, rehearsal, (*_DENIED, *_READ_ONLY))
    connection.exec_driver_sql("SET SESSION TRANSACTION READ ONLY")
    return Beats(read_sources(connection, table), may_update=refusal is None)
