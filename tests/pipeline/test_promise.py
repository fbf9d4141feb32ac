"""The promise on the whole stack, while parts of it are broken."""

import json
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest

from stack.caches import await_gone, await_watermark, put
from stack.daemons import UNSTALE, eventually
from stack.relay import Relay
from unstale import Cache, Limits

BUDGET = 2
DROP_SLOT = """SELECT CASE WHEN active THEN pg_terminate_backend(active_pid, 5000)::text
               ELSE pg_drop_replication_slot(slot_name)::text END
               FROM pg_replication_slots WHERE slot_name = %s"""


class Bank:
    """Balances only rise, so a stale one is a lower one."""

    def __init__(self, database, url):
        self.database, self.cache, self.loads = database, Cache(url, source="bank"), []
        self.url = url

    def deposit(self, account):
        raise_it = """UPDATE account_bal SET available_balance = available_balance + 1
                      WHERE account_id = %s RETURNING available_balance"""
        return self.database.execute(raise_it, [account]).fetchone()[0]

    def read(self, account, **options):
        def load():
            self.loads.append(account)
            query = "SELECT available_balance FROM account_bal WHERE account_id = %s"
            (balance,) = self.database.execute(query, [account]).fetchone()
            return balance

        return self.cache.get(f"screen:{account}", load, tags=[f"acct:{account}"], **options)

    def is_hit(self, account):
        before = self.loads.count(account)
        self.read(account)
        return self.loads.count(account) == before


@pytest.fixture
def bank(database, settings, server):
    return Bank(database, settings["UNSTALE_REDIS_URL"])


def test_a_slow_loader_never_puts_the_old_value_back(server, start_bank, bank):
    start_bank()
    cache, old, paused = (
        Cache(bank.url, source="bank", limits=Limits(loads=100)),
        bank.read(1),
        threading.Barrier(101),
    )

    def slow_read(n):
        return cache.get(
            f"slow:{n}", lambda: (old, paused.wait(), paused.wait())[0], tags=["acct:1"]
        )

    with ThreadPoolExecutor(100) as threads:
        readers = [threads.submit(slow_read, n) for n in range(100)]
        paused.wait()
        newest = bank.deposit(1)
        await_watermark(server)
        paused.wait()
    assert [reader.result() for reader in readers] == [old] * 100
    assert len(server.keys("unstale:v1:e::slow:*")) == 100
    values = [
        bank.cache.get(f"slow:{n}", lambda: newest, tags=["acct:1"], budget=600) for n in range(100)
    ]
    assert values == [newest] * 100


def test_each_write_is_read_back_with_its_token(start_bank, bank):
    start_bank()
    for _ in range(200):
        bank.read(2)
        written = bank.deposit(2)
        assert bank.read(2, after=bank.cache.token()) == written


def read_while_writing(bank, seconds):
    """16 readers of one account, each checking its reads against the commits a budget before."""
    commits, ends = [(0, bank.read(3, budget=0))], time.monotonic() + seconds
    bank.loads.clear()

    def reader(_):
        reads = 0
        while (began := time.monotonic()) < ends:
            due = max(balance for at, balance in commits if at < began - BUDGET)
            assert bank.read(3) >= due
            reads += 1
            time.sleep(0.01)
        return reads

    with ThreadPoolExecutor(16) as threads:
        counts = threads.map(reader, range(16))
        while time.monotonic() < ends:
            balance = bank.deposit(3)
            commits.append((time.monotonic(), balance))
            time.sleep(0.05)
        assert sum(counts) > 16


def test_with_the_sidecar_frozen_reads_keep_to_the_budget_at_few_loads(server, start_bank, bank):
    sidecar = start_bank().sidecar
    bank.read(4)
    sidecar.process.send_signal(signal.SIGSTOP)
    read_while_writing(bank, seconds=8)
    assert 2 <= len(bank.loads) <= 6
    sidecar.process.send_signal(signal.SIGCONT)
    await_watermark(server)
    assert eventually(lambda: sidecar.status("/freshz") == 200)
    assert bank.is_hit(4)
    assert bank.read(3) == bank.read(3, budget=0)


def test_a_frozen_socket_turns_freshness_red_while_connect_says_running(
    stack, connect, topic, start_bank, bank
):
    with closing(Relay(stack.ports.postgres)) as relay:
        sidecar = start_bank(
            {"database.hostname": "127.0.0.1", "database.port": str(relay.port)}
        ).sidecar
        relay.flowing.clear()
        read_while_writing(bank, seconds=4)
        status = connect.get(f"/connectors/{topic.name}/status").json()
        assert status["tasks"][0]["state"] == "RUNNING"
        assert [sidecar.status(path) for path in ("/freshz", "/livez", "/readyz")] == [
            503,
            200,
            200,
        ]
        relay.flowing.set()
        eventually(lambda: sidecar.status("/freshz") == 200)


def test_a_dropped_slot_heals_itself_and_invalidates_what_it_lost(server, topic, start_bank, bank):
    start_bank()
    await_watermark(server)
    bank.read(5)
    put(server, "acct:summary:5")
    while bank.database.execute(DROP_SLOT, [topic.name]).rowcount:
        pass
    written = bank.deposit(5)
    await_watermark(server)
    assert bank.read(5, budget=600) == written
    await_gone(server, "acct:summary:5")


def test_a_restart_invalidates_nothing_and_a_changed_rule_only_its_own(
    server, connect, topic, unstale, start_bank, bank
):
    running = start_bank()
    await_watermark(server)

    def dashboard():
        return bank.cache.get("screen", time.monotonic, tags=["cust:1"], budget=600)

    first, _ = dashboard(), bank.read(6)
    connect.post(f"/connectors/{topic.name}/restart?includeTasks=true").raise_for_status()
    time.sleep(1)
    await_watermark(server)
    assert (dashboard(), bank.is_hit(6)) == (first, True)

    running.path.write_text(
        json.dumps(running.config | {"transforms.unstale.rules.customer.ops": "u"})
    )
    assert unstale("apply", running.path).returncode == 0
    await_watermark(server)
    assert (dashboard() > first, bank.is_hit(6)) == (True, True)
    assert running.sidecar.metric("unstale_events_widened_total", reason="changed-rule") == 1


def test_several_sidecars_beat_at_once_and_a_lone_worker_follows(
    server, start_worker, start_bank, bank
):
    first = start_bank()
    await_watermark(server)
    widened = first.sidecar.metric("unstale_events_widened_total")
    others = [
        start_worker(
            [*UNSTALE, "run"], database_url=first.database_url, namespace="second", group="second"
        ),
        start_worker(namespace="lone", group="lone"),
    ]
    eventually(lambda: others[0].metric("unstale_beats_total") > 12)
    for each in (first.sidecar, *others):
        eventually(lambda: each.status("/freshz") == 200)  # noqa: B023
    # The second Redis has no record of the tables, so its sidecar invalidates them once.
    assert first.sidecar.metric("unstale_events_widened_total") == widened + 1
    assert others[1].metric("unstale_beats_total") == 0


def test_the_slot_advances_while_only_a_neighbour_database_writes(database, topic, start_bank):
    running = start_bank({"heartbeat.interval.ms": "0"})
    with psycopg.connect(running.database_url, dbname="postgres") as neighbour:
        neighbour.execute(
            "CREATE TABLE noise AS SELECT generate_series(1, 100000); DROP TABLE noise"
        )
    (written,) = database.execute("SELECT pg_current_wal_lsn()").fetchone()
    passed = "SELECT FROM pg_replication_slots WHERE slot_name = %s AND confirmed_flush_lsn >= %s"
    assert eventually(lambda: database.execute(passed, [topic.name, written]).rowcount, 60)
