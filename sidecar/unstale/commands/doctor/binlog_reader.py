"""Checks that a connector can read a MySQL or MariaDB log, and passes on what the rules need."""

from collections.abc import Iterator, Sequence

from unstale.commands.doctor.beats import check_beat
from unstale.commands.doctor.binlog import check_cascades, is_mariadb
from unstale.commands.doctor.findings import Check, Finding
from unstale.commands.doctor.mysql_facts import Account, Server
from unstale.commands.doctor.streams import Stream
from unstale.commands.doctor.tables import check_tables, ruled_tables, skipped, uncaptured
from unstale.databases.catalog import Name, backtick

_HISTORY = "schema.history.internal"
_SAME = {"REPLICATION CLIENT": ("BINLOG MONITOR", "SUPER"), "RELOAD": ("LOCK TABLES",)}


def check_reader(stream: Stream, server: Server) -> Iterator[Finding]:
    tables = {table.name: table for _, table in ruled_tables(stream, server.catalog)}
    yield from check_tables(stream, server.catalog, server.hidden)
    if tables:
        yield from check_cascades(stream.name, server.variables, tables.values())
    yield from _filters(Check("binlog.filters", stream.name), server, list(tables))
    check = Check("connector.capture", stream.name)
    problems = (
        *(each for name in tables for each in uncaptured(check, stream, name)),
        *skipped(check, stream),
        *_settings(check, stream, server),
    )
    yield from check.or_ok(problems, "every ruled table, with truncates and schema changes")
    yield from _grants(Check("connector.grants", stream.name), stream, server)

    def unlogged(beat: Name) -> Iterator[tuple[str, str]]:
        if not _is_logged(server, beat):
            yield "is not logged", "correct binlog-do-db or binlog-ignore-db"

    yield from check_beat(stream, server.catalog, server.beats, unlogged)


def _is_logged(server: Server, name: Name) -> bool:
    only, never = server.filters or ((), ())
    return name.schema in only if only else name.schema not in never


def _filters(check: Check, server: Server, tables: Sequence[Name]) -> list[Finding]:
    if server.filters is None:
        return [check.skipped("this URL's user may not see them", "grant it REPLICATION CLIENT")]
    problems = (
        check.error(
            f"the server does not log {name.schema}, so changes to {name} invalidate nothing",
            "correct binlog-do-db or binlog-ignore-db, and restart the server",
        )
        for name in tables
        if not _is_logged(server, name)
    )
    return check.or_ok(problems, "every ruled table's database is logged")


def _settings(check: Check, stream: Stream, server: Server) -> Iterator[Finding]:
    if stream.get("include.schema.changes").lower() == "false":
        problem = "schema changes are skipped, so a dropped partition or table leaves stale data"
        yield check.error(problem, "set include.schema.changes to true")
    if stream.get("database.server.id") == server.variables.get("server_id"):
        problem = "database.server.id is the server's own"
        yield check.error(problem, "choose a number that no server, replica or connector has")
    if "Kafka" in stream.get(_HISTORY, "Kafka"):
        for setting in (f"{_HISTORY}.kafka.topic", f"{_HISTORY}.kafka.bootstrap.servers"):
            if not stream.get(setting):
                yield check.error(f"{setting} is not set, so the task cannot start", "set it")
    theirs = "MariaDb" if is_mariadb(server.variables) else "MySql"
    if stream.engine != theirs:
        remedy = f"set connector.class to io.debezium.connector.{theirs.lower()}.{theirs}Connector"
        yield check.warning("the connector is the other engine's, whose log differs", remedy)


def _grants(check: Check, stream: Stream, server: Server) -> list[Finding]:
    user = stream.get("database.user")
    needed = ["REPLICATION SLAVE", "REPLICATION CLIENT"]
    if stream.get("snapshot.locking.mode").lower() != "none":
        needed.append("RELOAD")
    by_hand = f"see that the connector's user has {', '.join(needed)}"
    accounts = server.accounts.get(user)
    if accounts is None:
        return [check.skipped("this URL cannot see the grants of the connector's user", by_hand)]
    if not accounts:
        return [check.error(f"there is no user {user}", f"CREATE USER {backtick(user)}")]
    # Which account Connect's host gets is not known here, so one that suffices will do.
    account = min(accounts, key=lambda each: len(_missing(each, needed)))
    if not (missing := ", ".join(_missing(account, needed))):
        return [check.ok(f"{account.name} may read the log")]
    if any(each.has_roles for each in accounts):
        return [check.skipped(f"{user} may have {missing} through a role", by_hand)]
    remedy = f"GRANT {missing} ON *.* TO {account.name}"
    if missing == "RELOAD":  # LOCK TABLES on single databases would do, and is not read.
        return [check.warning(f"{account.name} lacks RELOAD, which a snapshot locks with", remedy)]
    return [check.error(f"{account.name} lacks {missing}, so it cannot read the log", remedy)]


def _missing(account: Account, needed: Sequence[str]) -> list[str]:
    held = set(account.privileges)
    return [p for p in needed if held.isdisjoint({p, "ALL PRIVILEGES", *_SAME.get(p, ())})]
