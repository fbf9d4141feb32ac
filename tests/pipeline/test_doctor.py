import json

import pytest

from stack import caches, connectors
from stack.daemons import eventually
from stack.ports import HOST, unused_ports
from stack.topics import Topic


@pytest.fixture
def doctor(stack, unstale):
    """Returns the exit status, and each check's findings as text by (check, status)."""

    def run(*arguments):
        url = stack.ports.settings["UNSTALE_DATABASE_URL"]
        done = unstale("doctor", "--json", *arguments, UNSTALE_DATABASE_URL=url)
        report, found = json.loads(done.stdout), {}
        assert (report["v"], report["ok"]) == (1, done.returncode == 0)
        assert "teller" not in done.stdout + done.stderr
        for each in report["findings"]:
            assert each["remedy"] or each["status"] == "ok"
            key = each["check"], each["status"]
            found[key] = found.get(key, "") + "{subject}: {message}; {remedy}\n".format(**each)
        return done.returncode, found

    return run


@pytest.fixture
def orders(database, topic):
    """The settings of a connector for a partitioned table, in a schema named after `topic`."""
    name = topic.name
    database.execute(f"""
        CREATE SCHEMA {name};
        CREATE TABLE {name}.orders (id int PRIMARY KEY, customer_id int) PARTITION BY RANGE (id);
        CREATE TABLE {name}.low PARTITION OF {name}.orders FOR VALUES FROM (0) TO (100);
        ALTER TABLE {name}.orders REPLICA IDENTITY FULL;
        ALTER TABLE {name}.low REPLICA IDENTITY FULL;
        CREATE PUBLICATION {name} FOR TABLE {name}.orders, unstale_beat
            WITH (publish_via_partition_root = true)""")
    yield {
        "publication.autocreate.mode": "disabled",
        "table.include.list": f"{name}.orders,public.unstale_beat",
        "transforms.unstale.rules": "orders",
        "transforms.unstale.rules.orders.table": f"{name}.orders",
        "transforms.unstale.rules.orders.keys": "order:{id},cust:{customer_id}",
    }
    database.execute(f"DROP PUBLICATION IF EXISTS {name}; DROP SCHEMA {name} CASCADE")


def errors(found):
    return {check for check, status in found if status == "error"}


def test_the_demo_passes(start_connector, server, topic, doctor):
    topic.create()
    start_connector()
    status, found = doctor()
    assert (status, errors(found)) == (0, set())
    assert {check for check, status in found if status == "ok"} >= {
        *("plugin.transform", "plugin.debezium", "database.wal_level", "rule.table", "rule.column"),
        *("table.identity", "publication.tables", "publication.operations", "publication.filters"),
        *("slot.state", "slot.wal", "beat.table", "topic.offsets", "clock.skew"),
        *("table.writable", "topic.write"),
        *("redis.version", "redis.eviction", "redis.ttl"),
    }


def test_a_new_partition_is_captured_and_a_renamed_column_widens_and_doctor_says_so(
    orders, start_connector, database, server, topic, doctor
):
    def await_event(**fields):
        def matches(record):
            return fields.items() <= json.loads(record.value).items()

        eventually(lambda: any(map(matches, topic.records())))

    name = topic.name
    topic.create()
    start_connector(orders)
    database.execute(f"CREATE TABLE {name}.high PARTITION OF {name}.orders DEFAULT")
    database.execute(f"INSERT INTO {name}.orders VALUES (100, 3)")
    await_event(keys=["order:100", "cust:3"])
    status, found = doctor()
    assert (status, errors(found)) == (1, {"table.identity"})
    assert f"{name}.high" in found["publication.partitions", "ok"]
    assert "lacks customer_id" in found["table.identity", "error"]

    database.execute(found["table.identity", "error"].rpartition("; ")[2])
    database.execute(f"ALTER TABLE {name}.orders RENAME customer_id TO client_id")
    database.execute(f"INSERT INTO {name}.orders VALUES (1, 3)")
    await_event(patterns=["cust:*"], widened="missing-column")
    status, found = doctor()
    assert (status, errors(found)) == (1, {"rule.column"})
    assert "nearest column is client_id" in found["rule.column", "error"]


def test_mistakes_in_every_service_are_reported_together(
    orders, connect, database, server, topic, doctor, tmp_path
):
    name = topic.name
    database.execute(f"""
        CREATE TABLE {name}.items (id int PRIMARY KEY, code int NOT NULL UNIQUE, shelf int);
        ALTER TABLE {name}.items REPLICA IDENTITY USING INDEX items_code_key;
        ALTER PUBLICATION {name} SET (publish_via_partition_root = false, publish = 'insert');
        ALTER PUBLICATION {name} ADD TABLE {name}.items (id, code) WHERE (code > 0)""")
    topic.create(configs={"cleanup.policy": "compact"})
    other = Topic(topic.servers)
    other.create()
    server.config_set("maxmemory", "1gb", "maxmemory-policy", "allkeys-lru")
    caches.put(server, "session:hunter2", tags=["cust:3"])
    changes = {
        "source": "other",
        "partition": "4",
        "rules": "orders,items,gone",
        "rules.items.table": f"{name}.items",
        "rules.items.tags": "item:{id},shelf:{shelf}",
        "rules.gone.table": "public.customer_reff",
        "rules.gone.tags": "gone",
    }
    changes = orders | {f"transforms.unstale.{key}": text for key, text in changes.items()}
    changes["schema.history.internal.kafka.topic"] = other.name
    (tmp_path / "shop.json").write_text(json.dumps(connectors.like_the_demo(name, changes)))

    status, found = doctor("--connectors", "shop.json", "--offsets-topic", other.name)
    assert status == 1
    for check, level, *words in [
        ("rule.table", "error", "nearest table is public.customer_ref"),
        ("table.identity", "error", "USING INDEX", "lacks id: an update misses the old name"),
        ("publication.tables", "error", f"does not capture {name}.items"),
        ("publication.partitions", "error", f"published as {name}.low"),
        ("publication.operations", "error", "update, delete, truncate"),
        ("publication.filters", "error", "row filter", "lacks shelf"),
        ("connector.applied", "warning", "unstale apply"),
        ("slot.state", "warning", "no slot"),
        ("beat.table", "warning", "no row for other", "one budget"),
        ("topic.events", "error", "compacted", "no partition 4"),
        ("topic.offsets", "error", "cleanup.policy=compact"),
        ("topic.history", "error", "expires"),
        ("topic.replication", "warning", "one replica"),
        ("redis.eviction", "error", "allkeys-lru"),
        ("redis.ttl", "warning", "1 of 1", "session:*"),
    ]:
        assert all(word in found[check, level] for word in words), found[check, level]
    assert "hunter2" not in str(found)
    assert caches.calls(server, "keys") == 0


def test_an_unreachable_service_is_one_line_and_stops_no_other_check(server, unstale):
    addresses = [f"{HOST}:{port}" for port in unused_ports(3)]
    done = unstale(
        "doctor",
        UNSTALE_CONNECT_URL=f"http://admin:hunter2@{addresses[0]}",
        UNSTALE_DATABASE_URL=f"postgresql://app:hunter2@{addresses[1]}/shop",
        UNSTALE_KAFKA=addresses[2],
    )
    lines = (done.stdout + done.stderr).splitlines()
    assert done.returncode == 1
    assert [sum(address in line for line in lines) for address in addresses] == [1, 1, 1]
    assert any(line.startswith("ok") and "redis.eviction" in line for line in lines)
    assert "hunter2" not in done.stdout + done.stderr
