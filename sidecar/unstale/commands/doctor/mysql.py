"""Checks a MySQL or MariaDB server: its binlog, and each connector that reads it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from unstale.commands.doctor.findings import Check, ClockOffset, Finding, measure_clock
from unstale.commands.doctor.tables import (
    check_beat_table,
    check_tables,
    ruled_tables,
    table_spellings,
)
from unstale.connectors import Connector, Stream, capture, losses
from unstale.databases import Engine
from unstale.databases.catalog import Name, Table, backtick
from unstale.databases.engine import address, read_only
from unstale.databases.mysql import (
    Account,
    Facts,
    connector_class,
    count_xa_prepares,
    is_mariadb,
    logs_cascades,
    read_clock_s,
    read_facts,
    set_variable,
)

Variables = Mapping[str, str]

_DAY_S = 24 * 3600
_LOG_CHECKS = {
    "log_bin": "enabled",
    "binlog_format": "format",
    "binlog_row_image": "row_image",
    "binlog_row_value_options": "row_values",
    "log_bin_compress": "compression",
}
_HISTORY = "schema.history.internal"
_EQUIVALENTS = {"REPLICATION CLIENT": ("BINLOG MONITOR", "SUPER"), "RELOAD": ("LOCK TABLES",)}


def examine(
    url: str, streams: Sequence[Stream], clocks: dict[str, ClockOffset]
) -> Iterator[Finding]:
    """Adds the server's clock to `clocks`. Raises InputError or UnavailableError."""
    with read_only(url) as connection:
        users = {stream.connector.text("database.user") for stream in streams}
        facts = read_facts(connection, *table_spellings(streams), users)
        place, prepares = address(connection.engine.url), count_xa_prepares(connection)
        clocks[place] = measure_clock(lambda: read_clock_s(connection))
    yield from check_binlog(place, facts.variables)
    yield check_xa(place, prepares)
    for stream in streams:
        yield from check_reader(stream, facts)


def check_binlog(place: str, variables: Variables) -> Iterator[Finding]:
    """Checks that the server logs every change, and keeps it."""
    for variable, name in _LOG_CHECKS.items():
        if variable in variables:
            check, unfit = Check(f"binlog.{name}", place), losses.unfit_log(variables, variable)
            value = variables[variable] or "empty"
            yield from check.or_ok(check.errors(unfit), f"{variable} is {value}")
    yield _retention(Check("binlog.retention", place), variables)
    yield from _semi_sync(Check("binlog.semi_sync", place), variables)


def check_xa(place: str, prepares: int) -> Finding:
    """It only warns, because the server does not say which tables those transactions changed."""
    check = Check("binlog.xa", place)
    if not prepares:
        return check.ok("no XA transaction was prepared since the server started")
    return check.warning(
        f"this server runs XA transactions ({prepares:,} prepared so far); their rows are sent at "
        "PREPARE, so a loader may cache the old row if COMMIT comes more than settle later",
        "keep XA off the ruled tables, or set UNSTALE_SETTLE above the longest wait for a COMMIT "
        "and purge after recovering a transaction",
    )


def check_cascades(subject: str, variables: Variables, tables: Iterable[Table]) -> list[Finding]:
    check = Check("table.cascade", subject)
    if logs_cascades(variables):
        return [check.ok("this server logs the rows that a foreign key changes")]
    problems = check.errors(each for table in tables for each in losses.cascades(variables, table))
    return check.or_ok(problems, "no foreign key changes a ruled table")


def _retention(check: Check, variables: Variables) -> Finding:
    seconds = float(variables.get("binlog_expire_logs_seconds") or 0)
    seconds = seconds or float(variables.get("expire_logs_days") or 0) * _DAY_S
    if not seconds or variables.get("binlog_expire_logs_auto_purge") == "OFF":
        return check.ok("the server does not expire its log")
    if seconds >= _DAY_S:
        return check.ok(f"the log is kept for {seconds / _DAY_S:g} days")
    cost = "everything that its rules cover is invalidated"
    if is_mariadb(variables):  # Its connector does not see that a GTID has been purged.
        cost = "its task fails until you reset its offsets"
    return check.warning(
        f"the log is kept for {seconds:g} s; after a longer stop the connector loses its place, "
        f"and {cost}",
        set_variable(variables, "binlog_expire_logs_seconds", 3 * _DAY_S),
    )


def _semi_sync(check: Check, variables: Variables) -> Iterator[Finding]:
    for prefix in ("rpl_semi_sync_source", "rpl_semi_sync_master"):
        is_early = variables.get(f"{prefix}_wait_point") == "AFTER_SYNC"
        if variables.get(f"{prefix}_enabled") == "ON" and is_early:
            yield check.warning(
                "a commit is in the log while it waits for a replica, for up to "
                f"{variables.get(f'{prefix}_timeout')} ms, and a loader may cache the old row "
                "after a wait longer than settle",
                "set UNSTALE_SETTLE above the longest wait that you expect",
            )


def check_reader(stream: Stream, facts: Facts) -> Iterator[Finding]:
    """Checks that a connector can read the log, and passes on what the rules need."""
    connector = stream.connector
    tables = {table.name: table for _, table in ruled_tables(stream, facts.catalog)}
    yield from check_tables(stream, facts.catalog, facts.hidden)
    if tables:
        yield from check_cascades(connector.name, facts.variables, tables.values())
    yield from _filters(Check("binlog.filters", connector.name), facts, list(tables))
    check = Check("connector.capture", connector.name)
    lost = (
        *(each for name in tables for each in losses.uncaptured(connector, name)),
        *losses.skipped(connector, capture.needed_operations(stream)),
        *losses.skipped_schema_changes(connector),
    )
    problems = (*check.errors(lost), *_settings(check, connector, facts))
    yield from check.or_ok(problems, "every ruled table, with truncates and schema changes")
    yield from _grants(Check("connector.grants", connector.name), connector, facts)

    def unlogged(beat: Name) -> Iterator[tuple[str, str]]:
        if facts.filters and not capture.is_in_binlog(facts.filters, beat):
            yield "is not logged", "correct binlog-do-db or binlog-ignore-db"

    yield from check_beat_table(stream, facts.catalog, facts.beats, unlogged)


def _filters(check: Check, facts: Facts, tables: Sequence[Name]) -> list[Finding]:
    if facts.filters is None:
        return [check.skipped("this URL's user may not see them", "grant it REPLICATION CLIENT")]
    problems = check.errors(each for t in tables for each in losses.unlogged_database(facts, t))
    return check.or_ok(problems, "every ruled table's database is logged")


def _settings(check: Check, connector: Connector, facts: Facts) -> Iterator[Finding]:
    if connector.text("database.server.id") == facts.variables.get("server_id"):
        problem = "database.server.id is the server's own"
        yield check.error(problem, "choose a number that no server, replica or connector has")
    if "Kafka" in connector.text(_HISTORY, "Kafka"):
        for setting in (f"{_HISTORY}.kafka.topic", f"{_HISTORY}.kafka.bootstrap.servers"):
            if not connector.text(setting):
                yield check.error(f"{setting} is not set, so the task cannot start", "set it")
    if (connector.engine is Engine.MARIADB) != is_mariadb(facts.variables):
        remedy = f"set connector.class to {connector_class(facts.variables)}"
        yield check.warning("the connector is the other engine's, whose log differs", remedy)


def _grants(check: Check, connector: Connector, facts: Facts) -> list[Finding]:
    user = connector.text("database.user")
    needed = ["REPLICATION SLAVE", "REPLICATION CLIENT"]
    if connector.text("snapshot.locking.mode").lower() != "none":
        needed.append("RELOAD")
    by_hand = f"see that the connector's user has {', '.join(needed)}"
    accounts = facts.accounts.get(user)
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
    granted = set(account.privileges)
    return [
        p for p in needed if granted.isdisjoint({p, "ALL PRIVILEGES", *_EQUIVALENTS.get(p, ())})
    ]
