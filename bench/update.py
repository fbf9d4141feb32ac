"""One statement changes 300,000 rows: from its commit to the last key's deletion."""

import time
from collections.abc import Iterator
from functools import partial

from bench.pipelines import (
    OURS_BULK,
    OURS_KEY,
    OURS_TAG,
    TUNED_KEY,
    USUAL_KEY,
    USUAL_TAG,
    Pipeline,
    lasting_keys,
    seconds_until,
)
from bench.results import Chart, Result, Target, alternate
from bench.rig import CUSTOMERS, Rig
from stack import progress
from stack.caches import await_watermark
from stack.daemons import eventually


def measure(rig: Rig) -> Iterator[Result]:
    pipelines = (USUAL_TAG, USUAL_KEY, TUNED_KEY, OURS_TAG, OURS_KEY, OURS_BULK)
    progress("  warming Kafka and Connect up")
    for each in (USUAL_KEY, OURS_KEY):
        _run(rig, each)
    runs = alternate({each.title: partial(_run, rig, each) for each in pipelines})
    title = f"An update of {len(CUSTOMERS):,} rows"
    yield (found := Chart(f"{title}, commit to last key deleted", "s", runs))
    for ours, how, times in ((OURS_KEY, "", 2), (OURS_BULK, " with bulk", 3)):
        ratio = min(found.ratio(each.title, ours.title) for each in (USUAL_TAG, USUAL_KEY))
        what = f"{title}{how}, times quicker than the usual's better form"
        yield Target(what, ratio, at_least=times)


def _run(rig: Rig, pipeline: Pipeline) -> float:
    rig.redis.flushall()
    with pipeline.running(rig):
        own = len(lasting_keys(rig.redis))
        for customers in (CUSTOMERS[:40_000], CUSTOMERS):  # The first warms up.
            pipeline.fill(rig.redis, customers)
            rig.rename(customers)
            seconds = seconds_until(rig.redis, own)
            time.sleep(1)  # A settle pass must not delete the next run's keys.
            if pipeline.is_ours:  # After a widening, Debezium may still be reading.
                await_watermark(rig.redis)
                eventually(lambda: not rig.redis.exists("unstale:v1:sweeps"), 60)
    return seconds
