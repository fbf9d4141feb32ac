import pytest

from stack.caches import (
    assert_flowing,
    await_applied,
    await_gone,
    calls,
    checkpoint,
    plain_keys,
    put,
    put_many,
)
from stack.daemons import eventually


def test_an_event_deletes_its_keys_and_the_members_of_its_tags(server, topic, start_worker):
    put(server, "a", "b", tags=["acct:7"])
    put(server, "c", tags=["acct:70"])
    put(server, "acct:summary:7", "acct:7")
    worker = start_worker()
    topic.publish([{"v": 1, "tags": ["acct:7"], "keys": ["acct:summary:7"], "new": 1}])
    await_applied(server, topic)
    assert plain_keys(server) == {"c", "tag:acct:70", "acct:7"}
    assert worker.metric("unstale_keys_deleted_total") == 3
    assert worker.metric("unstale_events_total") == 1


def test_names_are_text(server, topic, start_worker):
    odd = ["a*", "a?", "[a]", 'a"]]..\\', "a b\r\n\0", "", "å😀", "x" * 5000]
    put(server, *odd, "ab")
    put(server, "member", tags=["t*"])
    put(server, "spared", tags=["tt"])
    start_worker(sweep_prefixes="*")
    topic.publish([{"v": 1, "keys": odd, "tags": ["t*"], "patterns": ["[a-z]*", "?*"]}])
    await_applied(server, topic)
    assert plain_keys(server) == {"ab", "spared", "tag:tt"}


def test_a_value_put_back_by_a_slow_reader_goes_in_the_second_pass(server, topic, start_worker):
    put(server, "k", tags=["t"])
    start_worker(settle=3)
    topic.publish([{"v": 1, "tags": ["t"]}])
    await_gone(server, "k")
    put(server, "k", tags=["t"])
    assert checkpoint(server, topic) == 0
    await_applied(server, topic)
    assert not server.exists("k")


def test_a_backlog_skips_the_first_pass_and_never_the_last(server, topic, start_worker):
    start_worker().stop()
    put(server, "first", "last")
    filler = ({"v": 1, "at": 0, "keys": [f"k{n}"]} for n in range(20_000))
    topic.publish([{"v": 1, "at": 0, "keys": ["first"]}, *filler, {"v": 1, "keys": ["last"]}])
    start_worker(settle=5)
    await_gone(server, "last")
    assert server.exists("first")
    await_applied(server, topic)
    assert not server.exists("first")


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_a_topic_that_the_broker_compresses_is_read(server, topic, start_worker, codec):
    topic.create(configs={"compression.type": codec})
    put(server, *(keys := [f"key:{n}" for n in range(200)]))
    start_worker()
    topic.publish({"v": 1, "keys": [key]} for key in keys)
    await_applied(server, topic)
    assert plain_keys(server) == set()


def test_ten_thousand_keys_under_one_tag_go(server, topic, start_worker):
    put_many(server, "big", 10_000)
    start_worker()
    topic.publish([{"v": 1, "tags": ["big"]}])
    await_applied(server, topic)
    assert plain_keys(server) == set()


def test_a_million_keys_under_one_tag_go_though_the_worker_is_killed(server, topic, start_worker):
    put_many(server, "big", 1_000_000)
    worker = start_worker()
    topic.publish([{"v": 1, "tags": ["big"]}])
    eventually(lambda: checkpoint(server, topic) == 1)
    assert_flowing(server, topic)
    worker.kill()
    assert 0 < server.scard("tag:big") < 1_000_000

    start_worker()
    await_applied(server, topic, timeout_s=240)
    assert plain_keys(server) == set()
    assert calls(server, "evalsha") >= 1_000_000 / 500
    assert calls(server, "smembers") == calls(server, "keys") == 0


def test_flushed_scripts_are_loaded_again(server, topic, start_worker):
    worker = start_worker()
    for _ in range(3):
        assert_flowing(server, topic)
        server.script_flush()
    await_applied(server, topic)
    assert worker.metric("unstale_errors_total") == 0


def test_a_full_redis_still_takes_deletes_sweeps_and_checkpoints(server, topic, start_worker):
    put_many(server, "big", 3000)
    put(server, "k", "report:1", "spared")
    server.config_set("maxmemory", 1)
    with pytest.raises(Exception, match="maxmemory"):
        server.set("full", 1)
    start_worker(sweep_prefixes="report:")
    topic.publish([{"v": 1, "tags": ["big"], "keys": ["k"], "patterns": ["report:*"]}])
    await_applied(server, topic)
    assert plain_keys(server) == {"spared"}


def test_a_tag_key_of_another_type_is_counted_and_passed(server, topic, start_worker):
    server.hset("tag:odd", "field", 1)
    put(server, "k", tags=["even"])
    worker = start_worker()
    topic.publish([{"v": 1, "tags": ["odd", "even"]}])
    await_applied(server, topic)
    assert plain_keys(server) == {"tag:odd"}
    assert worker.metric("unstale_tags_wrong_type_total") == 1


def test_a_key_that_is_a_tag_set_takes_its_members_along(server, topic, start_worker):
    put(server, "k", tags=["t"])
    start_worker()
    topic.publish([{"v": 1, "keys": ["tag:t"]}])
    await_applied(server, topic)
    assert plain_keys(server) == set()


def test_no_event_deletes_unstales_own_keys(server, topic, start_worker):
    own = "unstale:v1:precious"
    put(server, own, "theirs", tags=["t"])
    start_worker(sweep_prefixes="*")
    sweep = {"kind": "key", "shape": "unstale:**", "prefix": "unstale:"}
    topic.publish(
        [
            {"v": 1, "keys": [own], "tags": ["t"]},
            {"v": 1, "patterns": [own, "unstale:*", "*"]},
            {"v": 1, "patterns": ["unstale:*"], "sweeps": [sweep]},
        ]
    )
    await_applied(server, topic)
    assert server.exists(own)
    assert plain_keys(server) == set()


def test_namespace_and_tag_prefix_are_settings(server, topic, start_worker):
    server.sadd("labels/t", "k")
    put(server, "k")
    put(server, "spared", tags=["t"])
    start_worker(namespace="ours", tag_prefix="labels/")
    topic.publish([{"v": 1, "tags": ["t"]}])
    await_gone(server, "k")
    ours = {f"ours:v1:checkpoint:{topic.name}:0", "ours:v1:clock"}
    assert set(server.keys()) == {"spared", "tag:t", *ours}


@pytest.mark.parametrize(("share", "offsets"), [(0, [1]), (1, [0, 1])])
def test_the_decision_log_says_what_each_event_deleted(server, topic, start_worker, share, offsets):
    put(server, "a", "b", tags=["t"])
    put(server, "k", "other")
    worker = start_worker(decision_log=share)
    named = {
        "source": "bank",
        "tags": ["t"],
        "keys": ["k", "absent"],
        "id": 7,
        "correlation_id": "a\nb",
    }
    topic.publish([{"v": 1, "keys": ["other"]}, {"v": 1, "at": 1000} | named, {"v": 1, "tags": []}])
    await_applied(server, topic)
    lines = worker.logged("decision")
    assert [line["offset"] for line in lines] == offsets
    assert lines[-1].items() >= (named | {"keys_deleted": 3}).items()
    assert lines[-1]["lag_ms"] > 10**12
    delays = [
        worker.metric("unstale_commit_to_delete_seconds_bucket", le=le) for le in ("300.0", "+Inf")
    ]
    assert delays == [0, 1]
