"""What a beat's look at the catalog costs, with 500 ruled tables of twelve columns."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import psutil
import sqlalchemy as sql

from bench.results import Result, Target, alternate, chart
from bench.rig import Rig
from stack import StackError, connectors, mysql
from unstale.beat.running import Running
from unstale.beat.watch import Watch
from unstale.connectors import Connector
from unstale.databases.engine import open_engine
from unstale.store.capture import Record

_TABLES = [f"t{number}" for number in range(500)]
_COLUMNS = ", ".join(["id int PRIMARY KEY", *(f"c{number} int" for number in range(11))])
_CREATE = "; ".join(f"CREATE TABLE wide.{table} ({_COLUMNS})" for table in _TABLES)
_CLASSES = {"mysql": "mysql.MySqlConnector", "mariadb": "mariadb.MariaDbConnector"}
_BEATS = 200


def measure(rig: Rig) -> Iterator[Result]:
    with ExitStack() as started:
        rig.database.execute(f"CREATE SCHEMA wide; {_CREATE}")
        started.callback(rig.database.execute, "DROP SCHEMA wide CASCADE; DROP PUBLICATION wide")
        rig.database.execute(f"CREATE PUBLICATION wide FOR TABLE wide.{', wide.'.join(_TABLES)}")
        urls = {"postgresql": rig.settings["UNSTALE_DATABASE_URL"]}
        for kind in mysql.PROGRAMS:
            folder = Path(started.enter_context(tempfile.TemporaryDirectory()))
            server = started.enter_context(mysql.running(kind, folder))
            server.execute(f"CREATE DATABASE wide; {_CREATE}")
            urls[kind] = server.url("wide")
        runs = alternate({kind: partial(_cpu_ms, kind, url) for kind, url in urls.items()})
    in_database = chart("The database's CPU for one beat", "ms", runs, lambda each: each[0])
    yield in_database
    yield chart("The sidecar's CPU for one beat", "ms", runs, lambda each: each[1])
    for kind in urls:
        yield Target(f"A beat's cost to {kind}, in ms", in_database.median(kind), at_most=10)


def _cpu_ms(kind: str, url: str) -> tuple[float, float]:
    running, watch, engine = _running(kind), Watch("bank", url, Record()), open_engine(url)
    with engine.connect() as connection:
        watch.last = watch.look(connection, running, 1)
        if watch.last.doubts or watch.last.report(1).stopped:
            raise StackError(f"the tables do not flow: {watch.last.report(1)}")
        server = _server_process(connection)
        before, own_before = sum(server.cpu_times()[:2]), time.process_time()
        for _ in range(_BEATS):
            watch.last = watch.look(connection, running, 1)
        used, own = sum(server.cpu_times()[:2]) - before, time.process_time() - own_before
    engine.dispose()
    return used * 1000 / _BEATS, own * 1000 / _BEATS


def _server_process(connection: sql.Connection) -> psutil.Process:
    if connection.dialect.name == "postgresql":
        return psutil.Process(connection.exec_driver_sql("SELECT pg_backend_pid()").scalar_one())
    pid_file = Path(connection.exec_driver_sql("SELECT @@pid_file").scalar_one())
    return psutil.Process(int(pid_file.read_text()))


def _running(kind: str) -> Running:
    rules = "transforms.unstale.rules"
    changes: dict[str, str | None] = {"table.include.list": None, rules: ",".join(_TABLES)}
    for table in _TABLES:
        changes[f"{rules}.{table}.table"] = f"wide.{table}"
        changes[f"{rules}.{table}.tags"] = f"{table}:{{id}}"
    if kind in _CLASSES:
        changes["connector.class"] = f"io.debezium.connector.{_CLASSES[kind]}"
    (stream,) = Connector.without_file(connectors.like_the_demo("wide", changes)).transforms
    return Running(stream)
