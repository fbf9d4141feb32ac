"""The worker on Debezium's own topics."""

import json

import pytest
from kafka import TopicPartition

from stack.caches import await_applied, await_gone, plain_keys, put
from stack.daemons import UNSTALE, eventually
from stack.topics import Topic
from unstale.access import KafkaAccess
from unstale.kafka.clients import Clients
from unstale.kafka.dead_letters import DeadLetters
from unstale.kafka.patches import Record


@pytest.fixture
def raw(topic, tmp_path):
    config = {
        "name": "shop",
        "connector.class": "io.debezium.connector.mysql.MySqlConnector",
        "topic.prefix": f"{topic.name}-db",
        "unstale.raw.source": "shop",
        "unstale.raw.rules": "user",
        "unstale.raw.rules.user.table": "*.users",
        "unstale.raw.rules.user.keys": "user:{id}",
        "unstale.raw.rules.user.types": "id integer not null",
    }
    (tmp_path / "shop.json").write_text(json.dumps(config))
    return tmp_path / "shop.json"


def of_table(topic, name="eu.users"):
    table = Topic(topic.servers, f"{topic.name}-db.{name}")
    table.create()
    return table


def insert(table="users", **row):
    return {"op": "c", "before": None, "after": row, "source": {"db": "eu", "table": table}}


def test_topics_and_partitions_are_read_as_they_appear_and_ours_is_not_created(
    server, topic, start_worker, raw
):
    worker = start_worker(raw=raw)
    users, beats = of_table(topic), of_table(topic, "eu.unstale_beat")
    of_table(topic, "eu.unruled").publish([b"never read"])
    beat = insert("unstale_beat", source_name="shop", beat_seq=1, beat_ms=server.time()[0] * 1000)
    beats.publish([beat])
    users.publish([None])
    await_applied(server, users)
    await_applied(server, beats)
    assert worker.json("/freshz")["sources"] == {"shop": {"watermark_age": None}}

    put(server, "user:1", "user:2", "user:3")
    of_table(topic, "us.USERS").publish([insert(id=1), None])
    await_gone(server, "user:1")
    with topic.admin() as admin:
        admin.create_partitions({users.name: 2})
        assert topic.name not in admin.list_topics()
    users.publish([insert(id=2)], partition=1)
    await_applied(server, users, 1)
    assert plain_keys(server) == {"user:3"}
    assert worker.metric("unstale_dead_letters_total") == 0


def test_whatever_the_worker_missed_widens_and_a_restart_alone_does_not(
    server, topic, start_worker, raw
):
    users = of_table(topic)

    def restart(table=users, partition=0):
        """Returns the keys that outlive it, and why it widened."""
        put(server, "user:7", "user:7:login")
        worker = start_worker(raw=raw)
        table.publish([None], partition)
        await_applied(server, table, partition)
        reasons = ("changed-rule", "gap", "new-partition")
        met = [why for why in reasons if worker.metric("unstale_events_widened_total", reason=why)]
        assert worker.stop() == 0
        return plain_keys(server), met

    assert restart() == ({"user:7:login"}, ["changed-rule"])
    assert restart() == ({"user:7", "user:7:login"}, [])
    users.publish([insert(id=7)])
    with topic.admin() as admin:
        admin.delete_records({TopicPartition(users.name, 0): users.end()})
    assert restart() == ({"user:7:login"}, ["gap"])
    with topic.admin() as admin:
        admin.create_partitions({users.name: 2})
    users.publish([insert(id=7)], partition=1)
    assert restart(partition=1) == ({"user:7:login"}, [])  # It reads the row, and need not widen.
    unseen = of_table(topic, "us.users")
    unseen.publish([insert(id=7)])
    assert restart(unseen) == ({"user:7:login"}, ["new-partition"])


def test_a_row_that_is_too_large_to_read_widens_every_rule(server, topic, start_worker, raw):
    users = of_table(topic)
    worker = start_worker(raw=raw)
    users.publish([None])
    await_applied(server, users)
    put(server, "user:1", "user:1:login")
    users.publish(
        [insert(id=1, bio="x" * 9_000_000)], compression_type="zstd", max_request_size=2**24
    )
    eventually(lambda: plain_keys(server) == {"user:1:login"})
    assert "too large" in worker.logged("dead letter")[0]["reason"]


def test_a_bad_record_is_parked_and_replay_reads_letters_by_their_topics_rules(
    server, topic, start_worker, raw, unstale
):
    users = of_table(topic)
    worker = start_worker(raw=raw)
    users.publish([None])
    await_applied(server, users)
    put(server, "user:1", "user:2")
    users.publish([b"\0\0\0\0\7secret", insert(id=1)])
    await_applied(server, users)
    assert plain_keys(server) == {"user:2"}
    (line,) = worker.logged("dead letter")
    assert (line["topic"], line["offset"]) == (users.name, 1)
    assert "secret" not in worker.log.read_text()
    worker.stop()

    letters = DeadLetters(Clients(KafkaAccess(topic.servers)), f"{topic.name}.dead")
    letters.send(Record(users.name, 0, 9, 0, None, json.dumps(insert(id=2)).encode()), "mended")()
    letters.close()
    done = unstale("replay", "--dead-letters", "--raw", raw, "--topic", topic.name, "--json")
    (reason,) = json.loads(done.stdout)["bad"]
    assert "use JsonConverter" in reason
    assert plain_keys(server) == set()

    put(server, "user:1")
    unstale("replay", "--raw", raw, "--topic", users.name, "--offset", 2)
    assert plain_keys(server) == set()


def test_a_shadow_tries_raw_rules_on_one_topic(server, topic, start_worker, raw):
    users = of_table(topic)
    put(server, "user:1")
    shadow = start_worker((*UNSTALE, "worker", "--shadow"), raw=raw, topic=users.name)
    users.publish([insert(id=1)])
    (line,) = eventually(lambda: shadow.logged("would invalidate"))
    assert (line["keys"], line["keys_found"], plain_keys(server)) == (["user:1"], 1, {"user:1"})
