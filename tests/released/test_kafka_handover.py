"""One version's worker stops, and the other's takes its place. These tests need Redis and Kafka."""

import json
from types import SimpleNamespace

import pytest

from stack.caches import put
from stack.topics import Topic
from tests.released.deployments import deployment
from tests.released.trees import FILES

GUARDED = {"balance:7": ["acct:7"], "profile:1": ["team:a"]}
"""The transform's rules cover the first of these entries, and the raw rules cover the second."""


def raw_insert(user):
    source = {"db": "eu", "table": "users"}
    return {"op": "c", "before": None, "after": {"id": user, "team": "b"}, "source": source}


@pytest.fixture(scope="module")
def handover(beyond_redis, writer, reader, stack, settings, tmp_path_factory):
    """Hands over once for all of the tests, with events in between and a sweep left pending."""
    folder = tmp_path_factory.mktemp("handover")
    with deployment(stack, settings, 1, folder) as site:
        prefix, rules = f"{site.topic.name}-db", folder / "shop.json"
        text = (FILES / "raw.json").read_text()
        rules.write_text(text.replace('"topic.prefix": "shop"', f'"topic.prefix": "{prefix}"'))
        users = Topic(site.topic.servers, f"{prefix}.eu.users")
        users.create()

        with site.served_by(writer, UNSTALE_RAW=str(rules)):
            site.await_ready()
            site.publish_beat()
            site.publish({"v": 1, "keys": ["summary:1"]})
            site.publish(raw_insert(1), users)
            site.await_applied()
            site.redis.set("unstale:v1:sweeper", "This lease keeps every worker from sweeping.")
            site.publish({"v": 1, "patterns": ["order:*"]})
            site.await_checkpoints()
            assert site.worker.stop() == 0
        assert site.redis.exists("unstale:v1:sweeps")
        site.redis.delete("unstale:v1:sweeper")
        covers = site.redis.hgetall("unstale:v1:covers")

        put(site.redis, "summary:1", "summary:2", "user:1", "user:2", "order:1")
        for entry in GUARDED.items():
            writer.call("application.read", site.redis_url, *entry)
        site.publish({"v": 1, "keys": ["summary:2"]})
        site.publish(raw_insert(2), users)
        beat_ms = site.publish_beat()

        with site.served_by(reader, UNSTALE_RAW=str(rules)):
            site.await_ready()
            site.await_applied()
            yield SimpleNamespace(site=site, worker=site.worker, covers=covers, beat_ms=beat_ms)


def test_events_from_between_the_workers_are_applied(handover):
    assert handover.site.redis.mget("summary:2", "user:2") == [None, None]


def test_nothing_else_is_invalidated(handover, writer):
    site = handover.site
    assert site.redis.mget("summary:1", "user:1") == ["cached", "cached"]
    for entry in GUARDED.items():
        assert writer.call("application.read", site.redis_url, *entry) == "hit"
    assert handover.worker.metric("unstale_events_widened_total") == 0


def test_covers_and_the_fingerprints_of_raw_rules_stay_the_same(handover):
    def in_order(covers):
        return {source: sorted(json.loads(text), key=str) for source, text in covers.items()}

    assert handover.covers.keys() == {"bank", "shop"}
    assert in_order(handover.site.redis.hgetall("unstale:v1:covers")) == in_order(handover.covers)


def test_a_pending_sweep_is_finished(handover):
    assert not handover.site.redis.exists("order:1")


def test_the_watermark_moves_on(handover):
    assert handover.site.redis.get("unstale:v1:w:bank") == f"{handover.beat_ms} 10"
