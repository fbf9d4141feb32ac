"""Pairs each connector with its database, and runs that engine's checks."""

from collections.abc import Iterator, Mapping, Sequence

from unstale.commands.doctor import replication
from unstale.commands.doctor.binlog import check_binlog
from unstale.commands.doctor.binlog_reader import check_reader
from unstale.commands.doctor.clocks import Offset
from unstale.commands.doctor.findings import Check, Finding, unreachable
from unstale.commands.doctor.mysql_facts import read_server
from unstale.commands.doctor.postgres_facts import read_database
from unstale.commands.doctor.publication import check_publication
from unstale.commands.doctor.standby import check_standby
from unstale.commands.doctor.streams import Stream
from unstale.commands.doctor.tables import check_tables
from unstale.databases.engine import Kind, kind_of
from unstale.errors import UnstaleError

Clocks = dict[str, Offset]


def check_databases(
    streams: Sequence[Stream],
    shared_url: str,
    sources: Mapping[str, Mapping[str, str]],
    clocks: Clocks,
) -> Iterator[Finding]:
    """Adds each database's clock to `clocks`."""
    by_url: dict[str, list[Stream]] = {shared_url: []} if shared_url and not streams else {}
    for stream in streams:
        check = Check("database.checked", stream.name)
        url = sources.get(stream.source, {}).get("database_url", shared_url)
        if not stream.kind or stream.kind not in _ENGINES:
            yield _unread(check, stream.kind)
        elif kind_of(url) is not stream.kind:
            yield check.skipped(f"there is no {stream.kind.called} URL for it", _set_url(stream))
        else:
            by_url.setdefault(url, []).append(stream)

    for url, own in by_url.items():
        if not (kind := kind_of(url)) or kind not in _ENGINES:
            yield _unread(Check("database.checked", ""), kind)
            continue
        try:
            yield from _ENGINES[kind](url, own, clocks)
        except UnstaleError as error:
            yield unreachable("database", error, "UNSTALE_DATABASE_URL")


def _postgres(url: str, streams: Sequence[Stream], clocks: Clocks) -> Iterator[Finding]:
    address, database, clock = read_database(url, streams)
    clocks[address], name = clock, database.catalog.database
    yield replication.check_wal_level(address, database.catalog)
    for stream in streams:
        if (theirs := stream.get("database.dbname", name)) != name and "${" not in theirs:
            reason = f"it reads {theirs}, and the URL leads to {name}"
            yield Check("database.checked", stream.name).skipped(reason, _set_url(stream))
            continue
        yield from check_tables(stream, database.catalog)
        yield from check_publication(stream, database)
        yield from replication.check_slot(stream, database)
        yield from check_standby(stream, database)
        yield from replication.check_beat(stream, database)


def _mysql(url: str, streams: Sequence[Stream], clocks: Clocks) -> Iterator[Finding]:
    address, server, clock = read_server(url, streams)
    clocks[address] = clock
    yield from check_binlog(address, server.variables)
    for stream in streams:
        yield from check_reader(stream, server)


_ENGINES = {Kind.POSTGRES: _postgres, Kind.MYSQL: _mysql}


def _unread(check: Check, kind: Kind | None) -> Finding:
    return check.skipped(
        f"doctor does not connect to {kind.called if kind else 'this kind of database'}, so it has "
        "not seen the ruled tables and columns, their logging, the grants or the beat table",
        "check those by hand, as docs/databases.md says; unstale status shows whether beats arrive",
    )


def _set_url(stream: Stream) -> str:
    return f"set UNSTALE_DATABASE_URL, or database_url under [sources.{stream.source}]"
