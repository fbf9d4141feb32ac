"""Finds each engine's settings under which beats arrive while other transactions do not."""

import re
from collections.abc import Iterator

from unstale.connectors import Connector
from unstale.connectors.checks import Finding, error, warning
from unstale.databases import Engine

_STALE = "and their keys stay stale"
_ORACLES_LIMITS = {
    "log.mining.transaction.retention.ms": "stay open for longer than this",
    "log.mining.buffer.transaction.events.threshold": "have more changes than this",
}
_ORACLES_LISTS = {"username": "users", "clientid": "clients"}
_NO_ORIGIN = re.compile(r"(^|;)\s*origin\s*=\s*none\b")


def check(connector: Connector) -> Iterator[Finding]:
    match connector.known_engine:
        case Engine.POSTGRES:
            yield from _postgres(connector)
        case Engine.MYSQL | Engine.MARIADB:
            yield from _binlog(connector)
        case Engine.ORACLE:
            yield from _oracle(connector)
        case Engine.DB2:
            yield from _db2(connector)
        case Engine.SQL_SERVER:
            yield from _sql_server(connector)


def _postgres(connector: Connector) -> Iterator[Finding]:
    if _NO_ORIGIN.search(connector.word(setting := "slot.stream.params") or ""):
        lost = f"drops the transactions that logical replication applies, {_STALE}"
        yield error(setting, f"{lost}; take origin=none out")


def _binlog(connector: Connector) -> Iterator[Finding]:
    if connector.word(switch := "gtid.source.filter.dml.events", "true") == "true":
        for setting in filter(connector.text, ("gtid.source.includes", "gtid.source.excludes")):
            lost = f"drops the transactions that came from some servers, {_STALE}"
            yield error(setting, f"{lost}; remove it, or set {switch} to false")


def _oracle(connector: Connector) -> Iterator[Finding]:
    for setting, which in _ORACLES_LIMITS.items():
        if (connector.get(setting) or "").lstrip("+0"):
            yield error(setting, f"drops the transactions that {which}, {_STALE}; write 0")
    if (connector.get(setting := "log.mining.window.max.ms") or "").lstrip("+0"):
        yield warning(setting, "Debezium may miss the commit of a longer transaction; write 0")
    for kind, whose in _ORACLES_LISTS.items():
        for setting in (f"log.mining.{kind}.include.list", f"log.mining.{kind}.exclude.list"):
            if connector.text(setting):
                lost = f"drops the transactions of some {whose}, {_STALE}"
                yield error(setting, f"{lost}; remove it")


def _db2(connector: Connector) -> Iterator[Finding]:
    setting = "z.stop.lsn.ignore"
    if connector.word("db2.platform") == "zos" and connector.word(setting, "false") == "false":
        # It only warns, because whether that column is set depends on the site's capture agent.
        lost = "a table's changes are dropped once they pass its CD_OLD_SYNCHPOINT, if that is set"
        yield warning(setting, f"{lost}; write true")


def _sql_server(connector: Connector) -> Iterator[Finding]:
    # Raw topics have no watermark that could run ahead.
    if connector.transforms and len(connector.items(setting := "database.names")) > 1:
        apart = "each database is read by itself, so a beat in one cannot vouch for another"
        yield error(setting, f"{apart}; give each database its own connector and source")
