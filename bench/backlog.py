"""Each consumer drains what its own connector wrote to Kafka while it was away."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from datetime import UTC, datetime
from functools import partial

from kafka import KafkaConsumer, TopicPartition

from bench.pipelines import (
    OURS_KEY,
    OURS_TAG,
    TUNED_KEY,
    USUAL_KEY,
    USUAL_TAG,
    Pipeline,
    await_vouching,
    lasting_keys,
    seconds_until,
)
from bench.results import Result, Target, alternate, chart
from bench.rig import CUSTOMERS, Rig
from stack.daemons import eventually
from stack.topics import Topic

_READING = "kafka-python, only reading"


def measure(rig: Rig) -> Iterator[Result]:
    drains: dict[str, Callable[[], float]] = {}
    for sharing in ((USUAL_TAG, USUAL_KEY), (TUNED_KEY,)):
        with sharing[0].connector(rig) as raw:
            _pile_up(rig, raw)
        drains |= {each.title: partial(_usual, rig, each, raw) for each in sharing}
    drains[USUAL_KEY.title]()  # It warms the JVM up.
    for pipeline in (OURS_TAG, OURS_KEY):
        rig.redis.flushall()
        with pipeline.connector(rig) as topic:
            with rig.daemon(topic, "run"):
                await_vouching(rig, topic)
            _pile_up(rig, topic)
        left = {key: rig.redis.dump(key) for key in lasting_keys(rig.redis)}
        drains[pipeline.title] = partial(_ours, rig, pipeline, topic, left)
    drains[_READING] = partial(_only_reading, topic)

    title = f"Draining {len(CUSTOMERS):,} events"
    yield (found := chart(title, "events/s", alternate(drains, 5), lambda s: len(CUSTOMERS) / s))
    for ours, other, times in (
        (OURS_TAG, USUAL_TAG.title, 3),
        (OURS_KEY, _READING, 0.8),
        (OURS_KEY, USUAL_KEY.title, 1),
    ):
        ratio = found.ratio(ours.title, other)
        yield Target(f"{title} by {ours.form}, against '{other}'", ratio, at_least=times)


def _pile_up(rig: Rig, topic: Topic) -> None:
    end = topic.end() + len(CUSTOMERS)
    rig.rename(CUSTOMERS)
    with topic.reader() as reader:
        where = list(reader.assignment())
        eventually(lambda: min(reader.end_offsets(where).values()) >= end, 300)
    time.sleep(1)  # Heartbeats count towards the end too, so a few changes may still be to come.


def _usual(rig: Rig, pipeline: Pipeline, topic: Topic) -> float:
    rig.redis.flushall()
    pipeline.fill(rig.redis, CUSTOMERS)
    rig.usual.read(topic.name, pipeline.form)
    seconds = seconds_until(rig.redis, 0)
    rig.usual.rest()
    return seconds


def _ours(rig: Rig, pipeline: Pipeline, topic: Topic, left: dict[bytes, bytes]) -> float:
    """`left` is what a worker left in Redis before the backlog, such as its checkpoint."""
    rig.redis.flushall()
    for key, value in left.items():
        rig.redis.restore(key, 0, value)
    pipeline.fill(rig.redis, CUSTOMERS)
    with rig.daemon(topic) as worker:
        seconds_until(rig.redis, len(left))
        ended = datetime.now(UTC)
        return (ended - datetime.fromisoformat(worker.logged("reading")[0]["time"])).total_seconds()


def _only_reading(topic: Topic) -> float:
    where = TopicPartition(topic.name, 0)
    settings = {"max_poll_records": 2000, "retry_backoff_ms": 10, "metrics_enabled": False}
    with closing(KafkaConsumer(bootstrap_servers=topic.servers, **settings)) as consumer:
        consumer.assign([where])
        consumer.seek(where, 0)
        end, started = consumer.end_offsets([where])[where], time.perf_counter()
        while consumer.position(where) < end:
            consumer.poll(200)
        return time.perf_counter() - started
