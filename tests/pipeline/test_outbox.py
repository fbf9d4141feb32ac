"""An outbox on real databases, and on the whole stack."""

import asyncio
import json
from contextlib import closing
from itertools import count

import psycopg
import pymysql
import pytest
import sqlalchemy
from sqlalchemy.orm import Session

from stack import ROOT, connectors, mysql
from stack.caches import await_applied, plain_keys, put
from stack.daemons import UNSTALE, eventually
from stack.ports import HOST
from unstale import Cache, outbox

TABLES = {path.stem: path.read_text() for path in (ROOT / "examples/outbox").glob("*.sql")}
ODD = 'It\'s "100%" `odd` %s :x'
EVENT = {"v": 1, "keys": [f"{ODD} \\ é 😀"], "epochs": {"e": 2**64 - 1}}
RULES = {
    "rules": "outbox,tenant",
    "before.image": "auto",
    "rules.outbox.table": "public.unstale_outbox",
    "rules.outbox.events": "event",
    "rules.outbox.prefixes": "order:*",
    "rules.tenant.table": "public.tenant",
    "rules.tenant.epochs": "tenant:{id}:epoch",
    "rules.tenant.version": "version",
}
DROP_SLOT = """SELECT CASE WHEN active THEN pg_terminate_backend(active_pid, 5000)::text
               ELSE pg_drop_replication_slot(slot_name)::text END
               FROM pg_replication_slots WHERE slot_name = %s"""


@pytest.fixture
def url(stack, database):
    """Of a database with an outbox, and a table of tenants."""
    database.execute(TABLES["postgres"])
    database.execute("CREATE TABLE tenant (id text PRIMARY KEY, version bigint)")
    yield stack.ports.settings["UNSTALE_DATABASE_URL"]
    database.execute("DROP TABLE unstale_outbox, tenant")


def assert_transactional(connection, committed, **where):
    """`committed` gives the events that another connection sees."""
    before = committed()
    outbox.write(connection, {"v": 1, "keys": ["rolled back"]}, **where)
    connection.rollback()
    outbox.write(connection, EVENT, **where)
    assert committed() == before
    connection.commit()
    assert committed() == [*before, EVENT]


def assert_sqlalchemy_is_transactional(url, committed, **where):
    engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
    for opened in (engine.connect(), Session(engine)):
        with opened:
            assert_transactional(opened, committed, **where)


def test_an_event_commits_with_its_transaction_on_postgres(database, url):
    quoted = psycopg.sql.Identifier(ODD).as_string()
    database.execute(f"CREATE TABLE {quoted} ({quoted} text)")

    def committed():
        query = f"SELECT event FROM unstale_outbox UNION ALL SELECT {quoted}::jsonb FROM {quoted}"
        return [event for (event,) in database.execute(query)]

    for where in ({}, {"table": f"public.{ODD}", "column": ODD}):
        with psycopg.connect(url) as connection:
            assert_transactional(connection, committed, **where)
        by_psycopg = url.replace("postgresql:", "postgresql+psycopg:")
        assert_sqlalchemy_is_transactional(by_psycopg, committed, **where)
    database.execute(f"DROP TABLE {quoted}")


def test_an_asynchronous_connection_needs_the_asynchronous_call(database, url):
    async def run():
        async with await psycopg.AsyncConnection.connect(url) as connection:
            with pytest.raises(TypeError, match="use await outbox"):
                outbox.write(connection, EVENT)
            with pytest.raises(TypeError, match=r"use outbox\.write\("):
                await outbox.write_async(database, EVENT)
            await outbox.write_async(connection, {"v": 1, "keys": ["rolled back"]})
            await connection.rollback()
            await outbox.write_async(connection, EVENT)

    asyncio.run(run())
    assert database.execute("SELECT event FROM unstale_outbox").fetchall() == [(EVENT,)]


@pytest.mark.parametrize("kind", mysql.PROGRAMS)
def test_an_event_commits_with_its_transaction_on_mysql(beyond_redis, kind, tmp_path):
    quoted = "`" + ODD.replace("`", "``") + "`"
    with mysql.running(kind, tmp_path) as server:
        server.execute("CREATE DATABASE shop")
        server.execute(f"{TABLES['mysql']} CREATE TABLE {quoted} ({quoted} json)", "shop")

        def committed():
            query = f"SELECT event FROM unstale_outbox UNION ALL SELECT {quoted} FROM {quoted}"
            return [json.loads(text) for (text,) in server.execute(query, "shop")]

        login = {"user": "admin", "password": mysql.PASSWORD, "database": "shop"}
        for where in ({}, {"table": f"shop.{ODD}", "column": ODD}):
            with closing(pymysql.connect(host=HOST, port=server.port, **login)) as connection:
                assert_transactional(connection, committed, **where)
            by_pymysql = server.url("shop").replace(":", "+pymysql:", 1)
            assert_sqlalchemy_is_transactional(by_pymysql, committed, **where)


def shipped(order, version):
    return {
        "eventType": "CacheInvalidationRequested",
        "eventId": f"{order}-{version}",
        "entityId": order,
        "newVersion": version,
        "affectedKeyPatterns": ["order:{entityId}:*", "order:{entityId}"],
        "affectedEpochs": ["order:{entityId}:epoch"],
    }


def test_from_the_write_to_a_miss_and_a_deleted_key(
    stack, settings, server, database, url, topic, start_connector, start_worker
):
    captured = {"table.include.list": "public.unstale_outbox,public.tenant,public.unstale_beat"}
    ours = {f"transforms.unstale.{name}": value for name, value in RULES.items()}
    start_connector(ours | captured | {"errors.retry.delay.max.ms": "1000"})
    cache, loads = Cache(settings["UNSTALE_REDIS_URL"], source="bank", budget=600), count(1)

    def start(settle):
        run = [*UNSTALE, "run"]
        return start_worker(run, database_url=url, epochs="order:{id}:epoch", settle=settle)

    def catch_up():
        """Until every commit so far has had its last pass and its sweep."""
        seconds, microseconds = server.time()
        now_ms = seconds * 1000 + microseconds // 1000
        eventually(lambda: int((server.get("unstale:v1:w:bank") or "0").split()[0]) > now_ms, 90)
        await_applied(server, topic)

    def reads():
        keys = ("order:O-55:view", "order:O-555:view", "cart:1")
        return [cache.get(key, loads.__next__) for key in keys]

    sidecar = start(settle=3)
    catch_up()
    assert reads() == [1, 2, 3]
    put(server, "order:O-55", "order:O-555", "session:1")

    with psycopg.connect(url) as connection:
        outbox.write(connection, shipped("O-555", 1))
        connection.rollback()
        connection.execute("INSERT INTO tenant VALUES ('T-4', 16), ('T-5', 1)")
        connection.execute("UPDATE tenant SET version = %s WHERE id = 'T-4'", [2**63 - 1])
        for version in (12, 12, 11):
            outbox.write(connection, shipped("O-55", version))
    eventually(lambda: len(sidecar.logged("decision")) == 3)
    sidecar.kill()  # Before the last pass, which is for what a slow reader puts back.
    assert reads() == [4, 2, 3]
    assert not server.exists("order:O-55")
    put(server, "order:O-55")

    sidecar = start(settle=0.25)
    catch_up()
    assert reads() == [5, 2, 3]
    epochs = {"order:O-55:epoch": "12", "tenant:T-4:epoch": str(2**63 - 1), "tenant:T-5:epoch": "1"}
    assert plain_keys(server) == {"order:O-555", "session:1", *epochs}
    assert server.mget(epochs) == list(epochs.values())

    put(server, "order:O-55")
    database.execute("DELETE FROM unstale_outbox; TRUNCATE unstale_outbox")
    database.execute("DELETE FROM tenant WHERE id = 'T-5'")
    catch_up()
    assert reads() == [5, 2, 3]
    del epochs["tenant:T-5:epoch"]
    assert plain_keys(server) == {"order:O-55", "order:O-555", "session:1", *epochs}
    assert sidecar.metric("unstale_events_widened_total") == 0

    while database.execute(DROP_SLOT, [topic.name]).rowcount:
        pass
    outbox.write(database, shipped("O-55", 13))
    connectors.await_streaming(stack.ports.settings, topic.name)
    catch_up()
    assert reads() == [6, 7, 3]
    assert plain_keys(server) == {"session:1"}
    assert sidecar.metric("unstale_dead_letters_total") == 0
