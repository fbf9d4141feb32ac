"""From an empty MySQL or MariaDB database to deleted keys, through one connector."""

import json

import pytest

from stack import caches, connectors
from stack.daemons import UNSTALE, eventually
from stack.native import NativeStack
from stack.ports import Ports
from unstale import Cache

BIGGEST = 2**64 - 1


@pytest.fixture(scope="module")
def stack(stack, tmp_path_factory):
    """A Connect in a container could not reach a database on this host's loopback."""
    if isinstance(stack, NativeStack):
        yield stack
        return
    native = NativeStack(tmp_path_factory.mktemp("stack"), Ports.unused())
    yield native
    native.down()


@pytest.fixture(scope="module")
def settings(stack):
    return stack.ports.settings | {"UNSTALE_CONNECTORS": "", "UNSTALE_DATABASE_URL": ""}


@pytest.fixture
def connect(stack, settings, topic):
    stack.start("connect")
    with connectors.rest(settings) as client:
        yield client
        eventually(lambda: client.delete(f"/connectors/{topic.name}").status_code in (204, 404))


def test_init_its_sql_and_apply_keep_a_cache_true(
    engine, shop, connect, settings, server, topic, start_worker, unstale, tmp_path
):
    def deletes(script, *keys, widened=None):
        caches.await_applied(server, topic)
        caches.put(server, *keys, "bystander:1")
        start = topic.end()
        shop.execute(script)
        caches.await_gone(server, *keys)
        events = [json.loads(record.value) for record in topic.records() if record.offset >= start]
        # The beat notices a migration too, at a moment of its own.
        reasons = {event.get("widened") for event in events} - {None, "changed-table"}
        assert reasons == {widened} - {None}
        assert server.exists("bystander:1")

    source = topic.name
    done = unstale(
        *("init", "customers", "orders", shop.odd, "rates", "--out", "new"),
        *("--source", source, "--topic", topic.name, "--database-url", shop.url),
        *("--connector-user", "cdc", "--password-ref", "${env:BANK_PASSWORD}"),
    )
    assert (done.returncode, done.stderr) == (0, "")
    shop.execute((tmp_path / f"new/{source}.sql").read_text())
    file = tmp_path / f"new/{source}.json"
    config = json.loads(file.read_text())["config"]
    # Each row's own tag also serves as a key, which init leaves to its user.
    keys = {k[:-4] + "keys": v.split(",")[0] for k, v in config.items() if k.endswith(".tags")}
    file.write_text(json.dumps({"name": source, "config": config | keys}))
    applied = unstale("apply", "new")
    assert applied.returncode == 0, applied.stdout + applied.stderr
    sidecar = start_worker([*UNSTALE, "run"], connectors="new", database_url=shop.url)
    eventually(lambda: sidecar.status("/freshz") == 200, 90)

    # The watermark keeps an entry past its budget, until its row changes.
    cache, loads = Cache(settings["UNSTALE_REDIS_URL"], source=source), []

    def read():
        def load():
            loads.append(shop.execute("SELECT name FROM customers WHERE id = 1")[0][0])
            return loads[-1]

        return cache.get("name", load, tags=["customers:1"], after=token)

    def await_beats(count):
        wanted = shop.execute("SELECT beat_seq FROM unstale_beat")[0][0] + count
        eventually(lambda: shop.execute("SELECT beat_seq FROM unstale_beat")[0][0] >= wanted)
        caches.await_applied(server, topic)

    await_beats(1)
    token = cache.token()
    assert read() == "Bakery"
    token = cache.token()
    await_beats(3)
    assert (read(), len(loads)) == ("Bakery", 1)
    deletes("UPDATE customers SET name = 'Mill' WHERE id = 1", "customers:1")
    assert read() == "Mill"

    caches.put(server, "old", tags=["customers:1"])
    caches.put(server, "new", tags=[f"customers:{BIGGEST}"])
    caches.put(server, "orders:8:eu")
    deletes(f"UPDATE orders SET customer_id = {BIGGEST}", "orders:7:eu")
    caches.await_gone(server, "old", "new")
    assert server.exists("orders:8:eu")
    odd = shop.odd.replace("`", "``")
    deletes(f"INSERT INTO `{odd}` VALUES (1, 'eu', 7)", f"{shop.odd}:1")
    deletes(
        "INSERT INTO rates VALUES ('2026-03-01', '2026-03-01 09:30:00.250', 7.9, 0xab00, 1)",
        "rates:2026-03-01:2026-03-01T09:30:00.25Z:7.9:ab00:1",
    )
    deletes("TRUNCATE rates", "rates:a:b:c:d:e", widened="truncate")
    deletes("ALTER TABLE rates TRUNCATE PARTITION p0", "rates:a:b:c:d:e", widened="ddl")
    deletes("ALTER TABLE orders ADD COLUMN total int DEFAULT 0", "orders:8:eu", widened="ddl")
    deletes("UPDATE orders SET total = 1", "orders:7:eu")

    examined = unstale("doctor", "--json", "--connectors", "new", "--database-url", shop.admin_url)
    assert examined.returncode == 0, examined.stdout
    findings = json.loads(examined.stdout)["findings"]
    passed = {each["check"] for each in findings if each["status"] == "ok"}
    assert passed >= {"plugin.debezium", "topic.history", "connector.grants", "beat.table"}

    # A change that left the log before the connector could read it.
    connect.put(f"/connectors/{source}/stop").raise_for_status()
    eventually(lambda: not connect.get(f"/connectors/{source}/status").json()["tasks"])
    caches.await_applied(server, topic)
    caches.put(server, "customers:1")
    shop.execute("UPDATE customers SET name = 'Forge' WHERE id = 1; FLUSH BINARY LOGS")

    def is_purged():
        engine.execute(f"PURGE BINARY LOGS TO '{engine.execute('SHOW BINARY LOGS')[-1][0]}'")
        return len(engine.execute("SHOW BINARY LOGS")) == 1

    eventually(is_purged, 60)
    if engine.kind == "mariadb":  # Its connector cannot tell, and would fail at every start.
        connect.delete(f"/connectors/{source}/offsets").raise_for_status()
    connect.put(f"/connectors/{source}/resume").raise_for_status()
    caches.await_gone(server, "customers:1", timeout_s=60)
    eventually(lambda: sidecar.status("/freshz") == 200, 60)
    assert read() == "Forge"
    deletes("UPDATE orders SET total = 2", "orders:7:eu")
    cache.close()
