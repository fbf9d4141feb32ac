"""From a commit in Postgres, through Debezium alone, to Redis."""

import json
from contextlib import ExitStack
from itertools import count

import pytest

from stack import connectors
from stack.caches import await_applied, await_gone, plain_keys, put
from stack.daemons import eventually
from stack.topics import Topic
from unstale import Cache

COLUMNS = """id bigint, owner int NOT NULL, day date, at timestamp, at3 timestamp(3),
    zoned timestamptz, price numeric(10,2), bare numeric, uid uuid, bin bytea, code char(5),
    note text DEFAULT 'none'"""
TYPES = (
    "id integer not null, owner integer not null, day date, at timestamp(6), at3 timestamp(3), "
    "zoned timestamptz, price decimal(10,2), bare decimal, uid uuid, bin bytes, code text, "
    "note text"
)
NAMES = [each.split()[0] for each in TYPES.split(", ")]
RULES = {
    "before.image": "full",
    "rules": "t",
    "rules.t.table": "public.t",
    "rules.t.tags": "of:{owner}",
    "rules.t.keys": ",".join(f"{name}:{{{name}}}" for name in NAMES),
}
CHANGES = [
    """INSERT INTO t VALUES (1, 8, '2026-03-01', '2026-03-01 09:30:00.123456',
       '1969-12-31 23:59:59.12', '2026-03-01 10:30:00.5+01', -7.90, 100.500,
       'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11', '\\x00fffe', 'ab', NULL)""",
    "UPDATE t SET owner = 9, day = NULL",
    "UPDATE t SET id = 2",
    "DELETE FROM t",
    "TRUNCATE t",
]
EVENTS = len(CHANGES) + 1  # A changed primary key is a delete and an insert.
PARTITIONS = 3


@pytest.fixture
def table(database):
    yield lambda key: database.execute(
        f"CREATE TABLE t ({COLUMNS}, PRIMARY KEY ({key})); ALTER TABLE t REPLICA IDENTITY FULL"
    )
    database.execute("DROP TABLE IF EXISTS t")


@pytest.fixture
def routes(stack, connect, topic, table, tmp_path):
    """Three connectors on one table. The files of the raw ones lie in the folder returned."""
    table("id")
    shared = {"table.include.list": "public.t,public.unstale_beat"}
    ours = {f"transforms.unstale.{key}": value for key, value in RULES.items()}
    configs = [connectors.like_the_demo(topic.name, shared | ours)]
    (folder := tmp_path / "raw").mkdir()
    for source, own in {
        "typed": {"unstale.raw.rules.t.types": TYPES},
        "schemas": {f"{part}.converter.schemas.enable": "true" for part in ("key", "value")},
    }.items():
        config = connectors.like_the_demo(f"{topic.name}_{source}", shared | own)
        config = {key: value for key, value in config.items() if not key.startswith("transforms")}
        config |= {f"unstale.raw.{k}": v for k, v in (RULES | {"source": source}).items()}
        config |= {
            "value.converter.replace.null.with.default": "false",
            "topic.creation.default.partitions": str(PARTITIONS),
            "topic.creation.default.replication.factor": "1",
        }
        (folder / f"{source}.json").write_text(json.dumps(config))
        configs.append(config)
    with ExitStack() as started:
        for config in configs:
            started.enter_context(connectors.running(stack.ports.settings, config))
        yield folder


def names_by(worker, source):
    """In no order, as a raw topic has several partitions. A new topic makes it reread a few."""
    once = {
        (at.get("topic"), at["partition"], at["offset"]): at for at in worker.logged("decision")
    }
    return sorted(
        (line["op"], *(sorted(line.get(kind, [])) for kind in ("tags", "keys", "patterns")))
        for line in once.values()
        if line["source"] == source and line["op"] != "r"
    )


def test_both_routes_give_the_same_names_and_a_raw_one_survives_a_kill(
    routes, database, server, settings, topic, start_worker, unstale
):
    assert unstale("check", routes).stdout.endswith("0 errors, 0 warnings\n")
    worker = start_worker(raw=routes, decision_log=1)
    for change in CHANGES:
        database.execute(change)
    sources = ("bank", "typed", "schemas")
    eventually(lambda: all(len(names_by(worker, each)) >= EVENTS for each in sources))
    expected = names_by(worker, "bank")
    assert names_by(worker, "schemas") == expected
    # Without a schema, nothing shows that a deleted row is whole, so its NULLs widen.
    assert names_by(worker, "typed") == [
        (op, tags, [key for key in keys if not key.endswith(":null")], ["day:*", "note:*"])
        if op == "d"
        else (op, tags, keys, patterns)
        for op, tags, keys, patterns in expected
    ]
    assert {name for _, *kinds in expected for kind in kinds for name in kind} >= {
        *("id:1", "id:2", "of:8", "of:9", "day:2026-03-01", "day:null", "note:null", "code:ab"),
        *("at:2026-03-01T09:30:00.123456Z", "at3:1969-12-31T23:59:59.12Z", "bin:00fffe", "id:*"),
        *("zoned:2026-03-01T09:30:00.5Z", "price:-7.9", "bare:100.5"),
        "uid:a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11",
    }
    rows = Topic(topic.servers, f"{topic.name}_typed.public.t")

    def await_rows():
        for partition in range(PARTITIONS):
            await_applied(server, rows, partition)

    await_rows()
    assert worker.stop() == 0

    alone = {"raw": routes / "typed.json", "topic": f"{topic.name}-unused"}
    cache, loads = Cache(settings["UNSTALE_REDIS_URL"], budget=None), (count(1), count(1))

    def read():
        return [cache.get(f"e{n}", loads[n].__next__, tags=[f"of:{n}"]) for n in (0, 1)]

    worker = start_worker(**alone, settle=60)
    put(server, "id:5", "id:6")
    assert read() == read() == [1, 1]
    ends = [rows.end(partition) for partition in range(PARTITIONS)]
    database.execute("INSERT INTO t (id, owner) VALUES (5, 0); UPDATE t SET owner = 2")
    eventually(lambda: worker.metric("unstale_events_total") == 2)
    await_gone(server, "id:5")
    worker.kill()
    put(server, "id:5")  # A slow reader's, which only the last pass can delete.
    assert read() == read() == [2, 1]
    worker = start_worker(**alone)
    await_gone(server, "id:5")
    await_rows()
    assert read() == [3, 1]

    put(server, "id:5")
    sent = [each.value for n, end in enumerate(ends) for each in list(rows.records(n))[end:]]
    rows.publish([*reversed(sent), *sent], partition=1)
    await_rows()
    assert (plain_keys(server), read()) == ({"id:6"}, [4, 1])
    assert not server.exists("unstale:v1:w:typed", "unstale:v1:w:schemas")
    assert worker.metric("unstale_dead_letters_total") == 0


def test_init_declares_the_types_that_check_insists_on(table, stack, unstale, tmp_path):
    table(", ".join(NAMES))
    url = stack.ports.settings["UNSTALE_DATABASE_URL"]
    assert unstale("init", "t", "--raw", UNSTALE_DATABASE_URL=url).returncode == 0
    config = json.loads((tmp_path / "bank.json").read_text())["config"]
    declared = config["unstale.raw.rules.t.types"]
    assert declared.count(" not null") == len(NAMES)
    assert declared.replace(" not null", "") == TYPES.replace(" not null", "")
    assert "transforms" not in config
    assert unstale("check", "bank.json").stdout.endswith("0 errors, 0 warnings\n")
