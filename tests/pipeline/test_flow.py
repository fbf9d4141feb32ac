"""People break the capture of a table, and nobody runs a command about it."""

import json
from pathlib import Path

import psycopg
import pytest

from stack import connectors
from stack.caches import await_applied, await_gone, await_watermark, put
from stack.daemons import UNSTALE, eventually
from tests.released.releases import RELEASES
from tests.released.trees import extract

RULES = "transforms.unstale.rules"
CAPTURED = "public.ledger,public.customer_ref,public.unstale_beat"
LEDGER = {
    "table.include.list": CAPTURED,
    RULES: "ledger,customer",
    f"{RULES}.ledger.table": "public.ledger",
    f"{RULES}.ledger.tags": "ledger:{id}",
    f"{RULES}.ledger.keys": "ledger:plain:{id}",
    f"{RULES}.customer.table": "public.customer_ref",
    f"{RULES}.customer.tags": "cust:{customer_id}",
}


@pytest.fixture
def ledger(database):
    database.execute("""
        CREATE TABLE ledger (id int PRIMARY KEY, total int); INSERT INTO ledger VALUES (1, 0);
        ALTER TABLE ledger REPLICA IDENTITY FULL""")
    yield lambda: database.execute("UPDATE ledger SET total = total + 1")
    database.execute("DROP TABLE ledger")


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    with extract(RELEASES[0], tmp_path_factory.mktemp("release")).answering() as tree:
        yield tree


@pytest.fixture
def is_hit(release, settings, server):
    """Reads with the first release's library, and so long a budget that only a stamp can tell."""

    def read(tag):
        await_watermark(server)
        url = settings["UNSTALE_REDIS_URL"]
        return release.call("application.read", url, f"screen:{tag}", [tag], budget=600) == "hit"

    return read


def stopped_tables(sidecar):
    return [each["table"] for each in sidecar.json("/status")["stopped_tables"]]


def test_a_table_that_leaves_the_publication_is_named_and_costs_only_its_own_hits(
    database, server, topic, ledger, start_bank, is_hit, unstale
):
    bank = start_bank(LEDGER)
    assert [is_hit(tag) for tag in ["ledger:1", "cust:1"] * 2] == [False, False, True, True]
    put(server, "ledger:plain:1")

    database.execute(f"ALTER PUBLICATION {topic.name} DROP TABLE ledger")
    for _ in range(2):
        ledger()
        assert (is_hit("ledger:1"), is_hit("cust:1")) == (False, True)
    await_gone(server, "ledger:plain:1")
    done = unstale("status", UNSTALE_TOPIC=topic.name)
    assert (done.returncode, bank.sidecar.status("/freshz")) == (1, 503)
    assert "bank: public.ledger does not flow" in done.stdout
    assert f"remedy: ALTER PUBLICATION {topic.name} ADD TABLE" in done.stdout.replace('"', "")
    assert bank.sidecar.metric("unstale_table_stopped_seconds", table="public.ledger") > 0

    # Only the repair sweeps again, and not each beat.
    await_applied(server, topic)
    put(server, "ledger:plain:1")
    ledger()
    await_watermark(server)
    await_applied(server, topic)
    assert server.exists("ledger:plain:1")
    database.execute(f"ALTER PUBLICATION {topic.name} ADD TABLE ledger")
    await_gone(server, "ledger:plain:1")
    eventually(lambda: bank.sidecar.status("/freshz") == 200)
    assert [is_hit(tag) for tag in ("ledger:1", "ledger:1", "cust:1")] == [False, True, True]


def test_a_table_that_leaves_the_include_list_flows_again_once_the_task_has_restarted(
    connect, topic, ledger, start_bank, start_worker, is_hit
):
    def edit(captured):
        config = bank.config | {"table.include.list": captured}
        connect.put(f"/connectors/{topic.name}/config", json=config).raise_for_status()

    # This sidecar has no files, so it leaves alone what someone does through Connect's API.
    bank = start_bank(LEDGER)
    assert [is_hit("ledger:1"), is_hit("cust:1")] == [False, False]
    bank.sidecar.stop()
    sidecar = start_worker([*UNSTALE, "run"], database_url=bank.database_url)
    assert is_hit("ledger:1")

    edit(CAPTURED.removeprefix("public.ledger,"))
    eventually(lambda: stopped_tables(sidecar) == ["public.ledger"])
    is_hit("ledger:1")
    ledger()
    assert (is_hit("ledger:1"), is_hit("cust:1")) == (False, True)

    edit(CAPTURED)
    eventually(lambda: "old settings" in str(sidecar.json("/status")["stopped_tables"]))
    eventually(lambda: sidecar.status("/freshz") == 200, 60)
    assert [is_hit(tag) for tag in ("ledger:1", "ledger:1", "cust:1")] == [False, True, True]
    ledger()
    assert not is_hit("ledger:1")


@pytest.fixture
def staging(stack, database, connect, topic, start_worker, tmp_path):
    """Starts a second database with its own sidecar and keys, but the same source and topic."""
    name, production = f"{topic.name}_staging", stack.ports.settings["UNSTALE_DATABASE_URL"]
    url = f"{production.rpartition('/')[0]}/staging"
    database.execute("CREATE DATABASE staging")
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("""
            CREATE TABLE unstale_beat (source_name text PRIMARY KEY, beat_seq int, beat_ms bigint);
            INSERT INTO unstale_beat VALUES ('bank', 0, 0);
            CREATE TABLE ledger (id int PRIMARY KEY); CREATE TABLE customer_ref (customer_id int);
            ALTER TABLE customer_ref REPLICA IDENTITY FULL""")
    own = {"database.dbname": "staging", "transforms.unstale.topic": topic.name}
    path = tmp_path / "staging.json"
    path.write_text(json.dumps(connectors.like_the_demo(name, LEDGER | own)))
    started = []

    def start():
        options = {"connectors": path, "database_url": url, "namespace": "staging", "group": name}
        started.append(start_worker([*UNSTALE, "run"], **options))
        return started[0]

    yield start
    for sidecar in started:
        sidecar.kill()
    connectors.remove(stack.ports.settings, name)
    database.execute("DROP DATABASE staging WITH (FORCE)")


def test_staging_under_productions_name_vouches_for_nothing_there(
    connect, server, topic, ledger, start_bank, staging, is_hit, unstale
):
    production = start_bank(LEDGER).sidecar
    other = staging()
    for sidecar in (production, other):
        eventually(lambda: "topic" in sidecar.json("/status")["broken"], 60)  # noqa: B023
    done = unstale("status", UNSTALE_TOPIC=topic.name)
    assert (done.returncode, "another database also beats as bank" in done.stdout) == (1, True)
    assert [is_hit("ledger:1"), is_hit("ledger:1")] == [False, True]

    connect.put(f"/connectors/{topic.name}/pause").raise_for_status()
    eventually(lambda: production.status("/freshz") == 503)
    stalled_at = server.get("unstale:v1:w:bank")
    read = production.metric("unstale_events_total")
    eventually(lambda: production.metric("unstale_events_total") > read + 8)
    assert (server.get("unstale:v1:w:bank"), other.status("/freshz")) == (stalled_at, 200)


def test_a_raw_source_gets_the_status_and_the_sweeps(
    stack, database, server, topic, ledger, start_worker, tmp_path
):
    config = connectors.like_the_demo(topic.name, LEDGER)
    config = {
        key.replace("transforms.unstale.", "unstale.raw."): value
        for key, value in config.items()
        if key not in ("transforms", "transforms.unstale.type", "transforms.unstale.topic")
    }
    config |= {f"{part}.converter.schemas.enable": "true" for part in ("key", "value")}
    config["value.converter.replace.null.with.default"] = "false"
    Path(tmp_path, "raw.json").write_text(json.dumps(config))
    database.execute(f"CREATE PUBLICATION {topic.name} FOR TABLE ledger, customer_ref")
    url = stack.ports.settings["UNSTALE_DATABASE_URL"]
    sidecar = start_worker([*UNSTALE, "run"], raw="raw.json", database_url=url)
    eventually(lambda: server.hget("unstale:v1:capture:bank", "record"))
    for change, stopped in (("DROP", ["public.ledger"]), ("ADD", [])):
        eventually(lambda: not server.exists("unstale:v1:sweeps"))
        put(server, "ledger:plain:1")
        database.execute(f"ALTER PUBLICATION {topic.name} {change} TABLE ledger")
        await_gone(server, "ledger:plain:1")
        eventually(lambda: stopped_tables(sidecar) == stopped)  # noqa: B023
    assert not server.exists("unstale:v1:w:bank")
    database.execute(f"DROP PUBLICATION {topic.name}")
