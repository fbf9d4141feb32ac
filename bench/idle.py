"""What an idle source costs: bytes on the topic, and Connect's CPU for each poll interval."""

import time
from collections.abc import Iterator
from typing import NamedTuple

from bench.latency import delays_ms
from bench.pipelines import OURS_KEY
from bench.results import Chart, Result, Target, chart, percentile
from bench.rig import CUSTOMERS, Rig

_POLLS_MS = (5, 10, 20, 50)
_RULES = "transforms.unstale.rules"
_CPU_S, _TOPIC_S = 5, 20


class _Run(NamedTuple):
    cpu: float
    delays_ms: list[float]


def measure(rig: Rig) -> Iterator[Result]:
    title = "The idle topic with 100 rules"
    kilobytes = _topic_kb_per_s(rig)
    yield Chart(title, "kB/s", {"unstale": [kilobytes]})
    yield Target(f"{title}, in kB/s", kilobytes, at_most=3)
    runs = {f"poll.interval.ms={each}": [_run(rig, each)] for each in _POLLS_MS}
    yield chart("Connect's CPU while idle", "% of a core", runs, lambda run: run.cpu)
    yield chart("Commit to key deleted, p50", "ms", runs, lambda run: percentile(run.delays_ms, 50))


def _topic_kb_per_s(rig: Rig) -> float:
    """Counts the events' bytes before compression, from one list of covers to a later one."""
    names = [f"r{number}" for number in range(99)]
    changes = {_RULES: ",".join(["customer", *names])}
    for number, name in enumerate(names):
        changes[f"{_RULES}.{name}.table"] = "public.customer_ref"
        changes[f"{_RULES}.{name}.tags"] = f"{name}:{{customer_id}}"
        if number % 2:
            changes[f"{_RULES}.{name}.keys"] = f"{name}:page:{{customer_id}}"
    rig.redis.flushall()
    pipeline = OURS_KEY._replace(changes=changes)
    with pipeline.connector(rig) as topic, rig.daemon(topic, "run"):
        time.sleep(_TOPIC_S)
        records = list(topic.records())
    lists = [each for each in records if b'"covers"' in each.value]
    first, last = lists[-2:]
    size = sum(len(each.value) for each in records if first.offset < each.offset <= last.offset)
    return float(size / (last.timestamp - first.timestamp))


def _run(rig: Rig, poll_ms: int) -> _Run:
    pipeline = OURS_KEY._replace(changes={"poll.interval.ms": str(poll_ms)})
    rig.redis.flushall()
    with pipeline.running(rig):
        delays = delays_ms(rig, pipeline, 20, CUSTOMERS[:60])
        (connect := rig.stack.process("connect")).cpu_percent()
        time.sleep(_CPU_S)
        return _Run(connect.cpu_percent(), delays)
