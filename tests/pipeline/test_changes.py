"""From a commit in Postgres, through Debezium and the transform, to Redis."""

import json
import random
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import jsonschema
import pytest

from stack import connectors
from stack.caches import await_applied, await_gone, plain_keys, put
from stack.daemons import eventually
from unstale import name, resources

RULES = "transforms.unstale.rules"


@pytest.fixture
def events(topic):
    """Reads the topic. Whatever the transform wrote must pass the schema, with no key or header."""
    validator = jsonschema.Draft202012Validator(resources.schema("event"))

    def read(op=None):
        found = []
        for record in topic.records():
            assert (record.key, record.headers) == (None, [])
            found.append(json.loads(record.value))
            validator.validate(found[-1])
        return [event for event in found if op in (None, event["op"])]

    yield read
    assert read()


@pytest.fixture
def capture(server, database, topic, start_worker, start_connector, events):
    """Makes the table `t`, and a connector with one rule for it. Returns the worker."""

    def start(columns, *, identity="FULL", partitioned_by=None, more=None, **rule):
        partitions = f"PARTITION BY {partitioned_by}" if partitioned_by else ""
        database.execute(f"CREATE TABLE t ({columns}) {partitions}")
        database.execute(f"ALTER TABLE t REPLICA IDENTITY {identity}")
        worker = start_worker()
        start_connector(
            {
                "table.include.list": "public.t,public.unstale_beat",
                "transforms.unstale.before.image": "full" if identity == "FULL" else "auto",
                RULES: "t",
                f"{RULES}.t.table": "public.t",
                **{f"{RULES}.t.{field}": value for field, value in rule.items()},
                **(more or {}),
            }
        )
        eventually(lambda: events("r"))
        await_applied(server, topic)
        return worker

    yield start
    database.execute("DROP TABLE IF EXISTS t")


def test_the_demos_rules_delete_what_they_name_and_no_more(
    server, database, topic, start_worker, start_connector, events
):
    start_worker()
    start_connector()
    eventually(lambda: events("r"))
    await_applied(server, topic)
    put(server, "acct:balance:7:EUR", "acct:summary:7", "acct:limit:1:atm", "cust:dashboard:2")
    put(server, "statement", tags=["cust:3"])
    put(server, "acct:summary:8", tags=["acct:8"])
    (before_ms,) = database.execute("SELECT extract(epoch FROM now()) * 1000").fetchone()
    database.execute("UPDATE account_bal SET available_balance = 123.45 WHERE account_id = 7")
    database.execute(
        "UPDATE limit_matrix SET daily_limit = 1 WHERE (account_id, channel) = (1, 'atm')"
    )
    database.execute("UPDATE customer_ref SET name = 'Florist' WHERE customer_id = 2")
    await_gone(server, "cust:dashboard:2")
    assert plain_keys(server) == {"acct:summary:8", "tag:acct:8"}
    first = events("u")[0]
    assert first.pop("at") >= int(before_ms)
    assert first == {
        "v": 1,
        "source": "bank",
        "table": "public.account_bal",
        "op": "u",
        "tags": ["acct:7", "cust:3"],
        "keys": ["acct:balance:7:EUR", "acct:summary:7"],
    }


@pytest.mark.parametrize(("identity", "survivors"), [("FULL", {"of:3"}), ("DEFAULT", set())])
def test_a_row_that_moves_and_is_deleted_invalidates_both_customers(
    server, database, topic, capture, events, identity, survivors
):
    capture("id int PRIMARY KEY, customer int NOT NULL", identity=identity, tags="cust:{customer}")
    database.execute("INSERT INTO t VALUES (1, 1)")
    steps = [("UPDATE t SET customer = 2", "u", {"of:1", "of:2"}), ("DELETE FROM t", "d", {"of:2"})]
    eventually(lambda: events("c"))
    for statement, op, stale in steps:
        await_applied(server, topic)
        for customer in (1, 2, 3):
            put(server, f"of:{customer}", tags=[f"cust:{customer}"])
        database.execute(statement)
        eventually(lambda: events(op))  # noqa: B023
        await_applied(server, topic)
        assert not server.exists(*stale)
        assert plain_keys(server) & {"of:3"} == survivors
    assert "cust:0" not in json.dumps(events())


def test_a_large_transaction_widens_once_and_the_next_is_exact_again(
    server, database, topic, capture, events
):
    capture("id int PRIMARY KEY", keys="row:{id}", bulk="10")
    put(server, "row:500", "other:500")
    database.execute("INSERT INTO t SELECT generate_series(1, 500)")
    database.execute("INSERT INTO t VALUES (501)")
    eventually(lambda: ["row:501"] in [each.get("keys") for each in events("c")])
    assert [each.get("widened") for each in events("c")] == [None] * 10 + [
        "large-transaction",
        None,
    ]
    await_applied(server, topic)
    assert plain_keys(server) == {"other:500"}


def test_a_partition_without_the_full_identity_widens_and_its_sibling_stays_exact(
    database, capture, events
):
    # Debezium invents a value of its own for each of these types, and none may pass for real.
    others = {
        "text": "'x'",
        "text DEFAULT 'new'": "'paid'",
        "char(3) DEFAULT 'a'": "'b'",
        "numeric(20,10)": "1.5",
        "numeric DEFAULT 2.50": "1.5",
        "money": "1.5",
        "float8": "1.5",
        "boolean DEFAULT true": "false",
        "uuid DEFAULT gen_random_uuid()": "DEFAULT",
        "timestamptz DEFAULT now()": "DEFAULT",
        **dict.fromkeys(("date", "time", "timetz", "timestamp", "timestamptz"), "now()"),
        **dict.fromkeys(("jsonb", "bytea", "interval", "varbit", "tsvector"), "'1'"),
        "int[]": "'{1}'",
        "inet": "'10.0.0.1'",
    }
    columns = ", ".join(f"c{n} {kind} NOT NULL" for n, kind in enumerate(others))
    capture(
        f"id int PRIMARY KEY, customer int NOT NULL, agent int, {columns}",
        partitioned_by="LIST (id)",
        more={"publish.via.partition.root": "true"},
        tags="customers:{customer},agents:{agent}",
    )
    database.execute("""
        CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1); ALTER TABLE t1 REPLICA IDENTITY FULL;
        CREATE TABLE t2 PARTITION OF t FOR VALUES IN (2)""")
    for row in ("1, 0, NULL", "2, 8, 9"):
        database.execute(f"INSERT INTO t VALUES ({row}, {', '.join(others.values())})")
        database.execute("DELETE FROM t")
    eventually(lambda: len(events("d")) == 2)
    assert [(e.get("tags"), e.get("patterns"), e.get("widened")) for e in events("d")] == [
        (["customers:0", "agents:null"], None, None),
        (None, ["customers:*", "agents:*"], "doubtful-before-image"),
    ]


def test_a_changed_primary_key_invalidates_both_rows(server, database, topic, capture, events):
    capture("id int PRIMARY KEY", identity="DEFAULT", keys="row:{id}")
    database.execute("INSERT INTO t VALUES (1); UPDATE t SET id = 2")
    eventually(lambda: len(events("c")) == 2)
    assert [(e["op"], e["keys"]) for e in events() if "keys" in e] == [
        ("c", ["row:1"]),
        ("d", ["row:1"]),
        ("c", ["row:2"]),
    ]


@pytest.mark.parametrize("identity", ["FULL", "DEFAULT"])
def test_the_placeholder_of_a_toasted_value_never_becomes_a_tag(
    server, database, topic, capture, events, identity
):
    capture("id int PRIMARY KEY, n int, owner text", identity=identity, tags="owner:{owner}")
    database.execute("ALTER TABLE t ALTER owner SET STORAGE EXTERNAL")
    owner = random.Random(1).randbytes(5000).hex()
    database.execute("INSERT INTO t VALUES (1, 1, %s)", [owner])
    assert eventually(lambda: events("c"))[0]["widened"] == "too-long"
    await_applied(server, topic)
    put(server, "k", tags=[f"owner:{owner}"])
    database.execute("UPDATE t SET n = 2")
    await_gone(server, "k")
    assert events("u")[0]["patterns"] == ["owner:*"]
    assert "unavailable_value" not in json.dumps(events())


def test_a_key_that_debezium_does_not_convert_widens(database, capture, events):
    # Debezium leaves a pg_lsn out, and sends a name as empty text.
    capture("n name, at pg_lsn, PRIMARY KEY (n, at)", keys="n:{n},at:{at}")
    database.execute("INSERT INTO t VALUES ('a', '1/2'); UPDATE t SET n = 'b'; DELETE FROM t")
    eventually(lambda: events("d"))
    changes = [(e["op"], e.get("keys"), e["patterns"]) for e in events() if e["op"] in "cud"]
    assert changes == [(op, None, ["n:*", "at:*"]) for op in "cud"]


def test_an_outboxs_event_outlives_a_truncate_in_its_own_transaction(server, database, capture):
    capture("id int PRIMARY KEY, event text", events="event", prefixes="row:*")
    put(server, "row:1")
    database.execute("""INSERT INTO t VALUES (1, '{"v": 1, "keys": ["row:1"]}'); TRUNCATE t""")
    await_gone(server, "row:1")


def test_truncate_widens_the_tables_names(server, database, topic, capture):
    worker = capture("id int PRIMARY KEY", keys="row:{id}", tags="of:{id}")
    put(server, "row:1", "row:1:login", "other:1")
    put(server, "tagged", tags=["of:1"])
    database.execute("TRUNCATE t")
    await_gone(server, "row:1", "tagged")
    await_applied(server, topic)
    assert plain_keys(server) == {"row:1:login", "other:1"}
    assert worker.metric("unstale_events_widened_total", reason="truncate") == 1


@pytest.mark.parametrize("snapshot", ["public.unstale_beat", "public.t"])
def test_a_new_snapshot_widens_for_a_row_deleted_unseen(
    stack, server, database, connect, topic, capture, events, snapshot
):
    only = {"snapshot.include.collection.list": f"public.unstale_beat,{snapshot}"}
    capture("id int PRIMARY KEY", keys="row:{id}", more=only)
    database.execute("INSERT INTO t SELECT generate_series(1, 200)")
    eventually(lambda: len(events("c")) == 200)
    connect.put(f"/connectors/{topic.name}/stop").raise_for_status()
    connectors.drop_slot(stack.ports.settings, topic.name)
    await_applied(server, topic)
    put(server, "row:1")
    database.execute("DELETE FROM t WHERE id = 1")
    connect.put(f"/connectors/{topic.name}/resume").raise_for_status()
    await_gone(server, "row:1", timeout_s=90)
    assert not events("d")
    assert len(events("r")) < 10


def test_java_and_python_spell_real_columns_alike(database, capture, events):
    row = {
        "id": ("bigint PRIMARY KEY", -1, "-1"),
        "amount": ("numeric(18,2)", Decimal("7.90"), "7.9"),
        "debt": ("numeric(18,2)", Decimal("-1.00"), "-1"),
        "bare": ("numeric", Decimal("100.0"), "100"),
        "code": ("char(5)", "EUR  ", "EUR"),
        "flag": ("boolean", True, "1"),
        "absent": ("int DEFAULT 5", None, "null"),
        "uid": ("uuid", UUID(int=0xAB), "00000000-0000-0000-0000-0000000000ab"),
        "blob": ("bytea", b"\x00\xff", "00ff"),
        "day": ("date", date(2026, 3, 1), "2026-03-01"),
        "wall": ("timestamp", datetime.fromisoformat("2026-03-01 09:30"), "2026-03-01T09:30:00Z"),
        "zoned": (
            "timestamptz",
            datetime(2026, 3, 1, 9, 30, 0, 120000, UTC),
            "2026-03-01T09:30:00.12Z",
        ),
        "word": ("text", 'å"😀*', 'å"😀*'),
    }
    templates = [f"{column}:{{{column}}}" for column in row]
    capture(", ".join(f"{c} {kind}" for c, (kind, _, _) in row.items()), keys=",".join(templates))
    values = {column: value for column, (_, value, _) in row.items()}
    database.execute(f"INSERT INTO t VALUES ({','.join(['%s'] * len(row))})", list(values.values()))
    expected = [f"{column}:{spelled}" for column, (_, _, spelled) in row.items()]
    assert eventually(lambda: events("c"))[0]["keys"] == expected
    assert [name(template, **values) for template in templates] == expected


def test_records_that_change_no_ruled_row_leave_no_trace(database, capture, events):
    more = {
        "table.include.list": "public.t,public.unstale_beat,public.customer_ref",
        "provide.transaction.metadata": "true",
    }
    capture("id int PRIMARY KEY", keys="row:{id}", more=more)
    database.execute("UPDATE customer_ref SET name = 'confidential'")
    database.execute("SELECT pg_logical_emit_message(true, 'app', 'confidential')")
    database.execute("INSERT INTO t VALUES (1); DELETE FROM t")
    eventually(lambda: events("d"))
    assert [event["op"] for event in events() if event["op"] not in "hr"] == ["c", "d"]
    assert "confidential" not in json.dumps(events())


def test_heartbeats_move_the_slot_while_only_unruled_rows_change(database, topic, capture, events):
    more = {
        "table.include.list": "public.t,public.unstale_beat,public.customer_ref",
        "heartbeat.interval.ms": "200",
    }
    capture("id int PRIMARY KEY", keys="row:{id}", more=more)
    database.execute("UPDATE customer_ref SET name = name")
    (written,) = database.execute("SELECT pg_current_wal_lsn()").fetchone()
    passed = "SELECT FROM pg_replication_slots WHERE slot_name = %s AND confirmed_flush_lsn >= %s"

    def has_passed():
        database.execute("UPDATE customer_ref SET name = name")
        return database.execute(passed, [topic.name, written]).rowcount

    eventually(has_passed, 60)
    assert {event["op"] for event in events()} == {"r", "h"}


def test_a_value_that_debezium_cannot_convert_is_passed_by_excluding_its_column(
    server, database, connect, topic, capture
):
    capture("id int PRIMARY KEY, amount numeric(9,2)", keys="row:{id}")
    put(server, "row:1")
    database.execute("INSERT INTO t VALUES (1, 'NaN')")
    path = f"/connectors/{topic.name}"
    eventually(lambda: connect.get(f"{path}/status").json()["tasks"][0]["state"] == "FAILED")
    assert server.exists("row:1")
    connect.patch(
        f"{path}/config", json={"column.exclude.list": "public.t.amount"}
    ).raise_for_status()
    await_gone(server, "row:1", timeout_s=60)
