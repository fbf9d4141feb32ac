"""What `init` and `doctor` ask of a PostgreSQL whose commits wait for a standby, and why."""

import json
import shutil
import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import psycopg
import pytest

from stack.daemons import eventually
from stack.ports import HOST, unused_ports
from stack.processes import Processes
from stack.programs import POSTGRES_17, folder_of, postgres_account, run
from unstale.commands.doctor import check_databases
from unstale.commands.doctor.connect import streams_of
from unstale.connectors import Connector


@pytest.fixture
def primary(beyond_redis, tmp_path):
    """With a standby that takes its log through the slot `east`. Commits wait only if they ask."""
    programs, account, (port,) = folder_of(POSTGRES_17), postgres_account(), unused_ports(1)
    folder = Path(tempfile.mkdtemp(prefix="unstale-postgres-", dir="/tmp"))
    if account:
        shutil.chown(folder, account["user"], account["group"])
    options, processes = {"cwd": folder, **account}, Processes(tmp_path)
    url = f"postgresql://bank@{HOST}:{port}/postgres"
    settings = {
        "listen_addresses": HOST,
        "port": port,
        "unix_socket_directories": "",
        "wal_level": "logical",
        "synchronous_standby_names": "pg_receivewal",
        "synchronous_commit": "local",
    }

    def connected():
        with suppress(psycopg.OperationalError):
            return psycopg.connect(url, autocommit=True)

    try:
        run([programs / "initdb", "data", "--username=bank", "-E", "UTF8", "--no-sync"], **options)
        flags = (f"--{name}={value}" for name, value in settings.items())
        processes.start("primary", [programs / "postgres", "-D", "data", *flags], **options)
        with eventually(connected) as database:
            database.execute("CREATE TABLE orders (id int PRIMARY KEY)")
            database.execute("SELECT pg_create_physical_replication_slot('east', true)")
            receiver = [
                programs / "pg_receivewal",
                "-D.",
                "--slot=east",
                "--synchronous",
                "-d",
                url,
            ]
            processes.start("standby", receiver, **options)
            synchronous = "SELECT FROM pg_stat_replication WHERE sync_state = 'sync'"
            eventually(lambda: database.execute(synchronous).rowcount)
            yield SimpleNamespace(url=url, sql=database.execute, standby=processes.find("standby"))
    finally:
        processes.stop("standby", signal.SIGKILL)
        processes.stop("primary", signal.SIGQUIT)
        shutil.rmtree(folder)


def test_only_what_doctor_asks_for_holds_an_event_back_with_its_commit(primary, unstale, tmp_path):
    def doctor(changes):
        streams, _ = streams_of([Connector(Path(), "shop", config | changes, None)])
        findings = check_databases(streams, primary.url, {}, {})
        return [each for each in findings if each.check == "slot.standby"]

    def has_sent(slot):
        with psycopg.connect(primary.url, options="-c statement_timeout=1000") as reader:
            peek = "SELECT data FROM pg_logical_slot_peek_changes(%s, NULL, NULL)"
            with suppress(psycopg.errors.QueryCanceled):
                return "INSERT" in str(reader.execute(peek, [slot]).fetchall())
        return False

    done = unstale("init", "orders", "--json", "--source", "shop", "--database-url", primary.url)
    (warning,) = json.loads(done.stdout)["warnings"]
    config = json.loads((tmp_path / "shop.json").read_text())["config"]
    assert config["slot.failover"] == "true"
    (unlisted,) = doctor({})
    assert (unlisted.status, unlisted.remedy in warning) == ("error", True)
    for statement in unlisted.remedy.split("; "):
        primary.sql(statement)
    eventually(lambda: primary.sql("SHOW synchronized_standby_slots").fetchone() == ("east",))

    create = "SELECT pg_create_logical_replication_slot(%s, 'test_decoding', failover => %s)"
    primary.sql(create, ["unstale_shop", True])
    primary.sql(create, ["ordinary", False])
    assert [each.status for each in doctor({})] == ["ok"]
    (ordinary,) = doctor({"slot.name": "ordinary"})
    assert (ordinary.status, "not a failover slot" in ordinary.message) == ("error", True)

    with psycopg.connect(primary.url, autocommit=True) as writer, ThreadPoolExecutor() as pool:
        writer.execute("SET synchronous_commit = on")
        primary.standby.suspend()
        try:
            commit = pool.submit(writer.execute, "INSERT INTO orders VALUES (7)")
            eventually(lambda: has_sent("ordinary"))
            assert not has_sent("unstale_shop")
            assert not primary.sql("SELECT FROM orders").rowcount
        finally:
            primary.standby.resume()
        commit.result()
    eventually(lambda: has_sent("unstale_shop"))
