"""Where a worker starts, and how it finds its place again."""

from kafka import TopicPartition

from stack.caches import assert_flowing, await_applied, await_gone, checkpoint, plain_keys, put
from stack.daemons import eventually

COVERS = {
    "v": 1,
    "source": "bank",
    "tags": [],
    "covers": [{"kind": "key", "shape": "acct:*", "prefix": "acct:"}],
}


def group_offset(topic):
    with topic.admin() as admin:
        offsets = admin.list_group_offsets(topic.name)[topic.name]
    return offsets[TopicPartition(topic.name, 0)].offset


def test_it_creates_its_topics(topic, start_worker):
    start_worker()
    with topic.admin() as admin:
        assert {topic.name, f"{topic.name}.dead"} <= set(admin.list_topics())


def test_a_new_group_starts_at_the_end_and_misses_nothing_once_ready(server, topic, start_worker):
    topic.create()
    topic.publish([{"v": 1, "keys": ["history"]}])
    put(server, "history", "news")
    start_worker().kill()
    topic.publish([{"v": 1, "keys": ["news"]}])
    start_worker()
    await_applied(server, topic)
    assert plain_keys(server) == {"history"}


def test_a_partition_that_was_added_while_no_worker_ran_is_read_from_its_start(
    server, topic, start_worker
):
    topic.create(partitions=2)
    topic.publish([{"v": 1, "keys": ["history"]}], partition=1)
    put(server, "history", "news")
    start_worker().stop()
    with topic.admin() as admin:
        admin.create_partitions({topic.name: 3})
    topic.publish([{"v": 1, "keys": ["news"]}], partition=2)
    start_worker()
    await_applied(server, topic, 2)
    assert plain_keys(server) == {"history"}


def test_sigterm_finishes_the_last_pass_and_exits_0(server, topic, start_worker):
    worker = start_worker(settle=1)
    assert_flowing(server, topic)
    assert worker.stop() == 0
    assert checkpoint(server, topic) == group_offset(topic) == 1


def test_a_kill_between_the_passes_repeats_the_event(server, topic, start_worker):
    put(server, "k")
    worker = start_worker(settle=60)
    topic.publish([{"v": 1, "keys": ["k"]}])
    await_gone(server, "k")
    worker.kill()
    put(server, "k")
    start_worker()
    await_applied(server, topic)
    assert not server.exists("k")


def test_without_a_checkpoint_it_resumes_from_the_group(server, topic, start_worker):
    worker = start_worker()
    topic.publish([{"v": 1, "keys": ["done"]}])
    eventually(lambda: group_offset(topic) == 1)
    worker.stop()
    server.flushall()
    put(server, "done", "missed")
    topic.publish([{"v": 1, "keys": ["missed"]}])
    start_worker()
    await_applied(server, topic)
    assert plain_keys(server) == {"done"}


def test_a_redis_restored_from_a_dump_has_the_events_since_replayed(
    stack, server, topic, start_worker
):
    start_worker()
    put(server, "changed", "untouched")
    server.save()
    topic.publish([{"v": 1, "keys": ["changed"]}])
    await_applied(server, topic)
    stack.kill("redis")
    stack.start("redis")
    await_applied(server, topic)
    assert plain_keys(server) == {"untouched"}


def test_a_checkpoint_put_back_under_a_live_connection_is_noticed(server, topic, start_worker):
    start_worker()
    key = f"unstale:v1:checkpoint:{topic.name}:0"
    old = server.hgetall(key)
    topic.publish([{"v": 1, "keys": ["changed"]}])
    await_applied(server, topic)
    put(server, "changed")
    server.hset(key, mapping=old)
    await_gone(server, "changed")


def test_events_lost_to_retention_sweep_every_known_template(server, topic, start_worker):
    worker = start_worker()
    topic.publish([COVERS])
    await_applied(server, topic)
    worker.stop()
    put(server, "acct:7", "acct:7:login", "kept")
    topic.publish([{"v": 1, "keys": ["acct:7"]}, {"v": 1, "keys": ["kept"]}])
    with topic.admin() as admin:
        admin.delete_records({TopicPartition(topic.name, 0): 2})
    worker = start_worker()
    await_applied(server, topic)
    assert plain_keys(server) == {"acct:7:login"}
    assert worker.metric("unstale_events_widened_total", reason="gap") == 1


def test_a_topic_deleted_under_the_worker_is_a_gap(server, topic, start_worker):
    start_worker()
    topic.publish([COVERS] * 5)
    await_applied(server, topic)
    put(server, "acct:7")
    with topic.admin() as admin:
        admin.delete_topics([topic.name])
    await_gone(server, "acct:7", timeout_s=60)
    assert_flowing(server, topic)
    eventually(lambda: checkpoint(server, topic) == 1)


def test_workers_share_partitions_and_a_spare_stands_by(server, topic, start_worker):
    topic.create(partitions=2)
    first, second, spare = (start_worker() for _ in range(3))
    for leaving in (first, second, spare):
        assert_flowing(server, topic, partition=0)
        assert_flowing(server, topic, partition=1)
        assert leaving.stop() == 0
