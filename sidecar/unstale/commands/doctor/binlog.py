"""Checks that a MySQL or MariaDB server logs every change, and keeps it."""

from collections.abc import Iterable, Iterator, Mapping

from unstale.commands.doctor.findings import Check, Finding
from unstale.databases.catalog import Table

Variables = Mapping[str, str]

_DAY_S = 24 * 3600
_REQUIRED = (
    # The check, the variable, its one good value, and what any other costs.
    ("format", "binlog_format", "ROW", "changes are logged without their rows"),
    ("row_image", "binlog_row_image", "FULL", "the log lacks columns that the rules name"),
    ("row_values", "binlog_row_value_options", "", "Debezium misses updates of JSON columns"),
    ("compression", "log_bin_compress", "OFF", "Debezium cannot read the log"),
)


def is_mariadb(variables: Variables) -> bool:
    return "mariadb" in variables.get("version", "").lower()


def check_binlog(address: str, variables: Variables) -> Iterator[Finding]:
    check = Check("binlog.enabled", address)
    if variables.get("log_bin") == "ON":
        yield check.ok("log_bin is ON")
    else:
        remedy = "start the server with log_bin and a server_id of its own"
        yield check.error("log_bin is OFF, so no change can be captured", remedy)
    for name, variable, wanted, cost in _REQUIRED:
        check, value = Check(f"binlog.{name}", address), variables.get(variable)
        if value == wanted:
            yield check.ok(f"{variable} is {wanted or 'empty'}")
        elif value is not None:  # Only one of the two engines has each of the last two.
            remedy = f"{_set(variables, variable, repr(wanted))}; then reconnect every writer"
            yield check.error(f"{variable} is {value}, so {cost}", remedy)
    yield _retention(Check("binlog.retention", address), variables)
    yield from _semi_sync(Check("binlog.semi_sync", address), variables)


def check_cascades(subject: str, variables: Variables, tables: Iterable[Table]) -> list[Finding]:
    check = Check("table.cascade", subject)
    # From 9.6, MySQL follows foreign keys above InnoDB, where it logs, unless this is ON.
    native = variables.get("innodb_native_foreign_keys")
    if native == "OFF":
        return [check.ok("this server logs the rows that a foreign key changes")]
    remedy = "make the key RESTRICT and change those rows by statements of their own"
    if not is_mariadb(variables):
        remedy += ", or run MySQL 9.6 or later without innodb_native_foreign_keys"
    problems = (
        check.error(
            f"{table.name} follows {each.parent} by the foreign key {each.key} ({each.actions}), "
            "and this server does not log those changes, so they invalidate nothing",
            remedy,
        )
        for table in tables
        for each in table.cascades
    )
    return check.or_ok(problems, "no foreign key changes a ruled table")


def _set(variables: Variables, name: str, value: object) -> str:
    if is_mariadb(variables):
        return f"SET GLOBAL {name} = {value}, and put that in the option file"
    return f"SET PERSIST {name} = {value}"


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
        _set(variables, "binlog_expire_logs_seconds", 3 * _DAY_S),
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
