"""The monitor's answers as metrics. A scrape asks no service, so none can make it time out."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from unstale.health import hops
from unstale.health.monitor import Monitor

_OF_REDIS = {
    "memory_bytes": ("redis_memory_bytes", "Redis's used_memory."),
    "max_memory_bytes": ("redis_max_memory_bytes", "Redis's maxmemory; 0 for none."),
    "sweeps": ("pending_sweeps", "Sweeps that no scan has served yet."),
    "drains": ("pending_drains", "Large tag sets that are still being drained."),
}


class Gauges(Collector):
    def __init__(self, monitor: Monitor, budget_s: float) -> None:
        self._monitor, self._budget_s = monitor, budget_s

    def collect(self) -> Iterator[Metric]:
        answers = self._monitor.answers()
        report = hops.report(answers, self._monitor.topic, self._budget_s)
        watched = [hop for hop in report["hops"] if hop["state"] != "unwatched"]
        up = {(hop["hop"],): hop["state"] != "broken" for hop in watched}
        yield _gauge("hop_up", "0 for a hop that is broken.", ["hop"], up)
        lags = {(partition,): lag for partition, lag in hops.lags(answers).items()}
        yield _gauge("group_lag", "Events that have not had their last pass.", ["partition"], lags)

        redis = answers["redis"].facts
        # Without a series, an alert on it could not fire.
        known = redis.watermark_ages if redis else dict.fromkeys(self._monitor.sources() or [""])
        ages = {
            (source,): math.inf if age is None or answers["redis"].error else age
            for source, age in known.items()
        }
        yield _gauge("watermark_age_seconds", "How stale the cache may be.", ["source"], ages)
        if redis:
            for key, (name, meaning) in _OF_REDIS.items():
                yield _gauge(name, meaning, [], {(): redis.gauges[key]})
            evicted = redis.gauges["evicted_keys"]
            yield CounterMetricFamily(
                "unstale_redis_evicted_keys", "Keys that Redis evicted.", evicted
            )
        if database := answers["database"].facts:
            retained = {(slot,): size for slot, size in database.retained_wal.items()}
            yield _gauge("retained_wal_bytes", "WAL that a slot holds back.", ["slot"], retained)

        is_unknown, connectors = bool(answers["connector"].error), answers["connector"].facts or {}
        states = {
            (n, "UNKNOWN" if is_unknown else held.state.upper()): 1
            for n, held in connectors.items()
        }
        yield _gauge("connector_state", "1 for its present state.", ["connector", "state"], states)
        tasks = {
            (name, number, "UNKNOWN" if is_unknown else state.upper()): 1
            for name, held in connectors.items()
            for number, state in enumerate(held.tasks)
        }
        yield _gauge(
            "task_state", "1 for its present state.", ["connector", "task", "state"], tasks
        )


def _gauge(name: str, meaning: str, labels: list[str], samples: Mapping[Any, float]) -> Metric:
    gauge = GaugeMetricFamily(f"unstale_{name}", meaning, labels=labels)
    for values, sample in samples.items():
        gauge.add_metric(list(map(str, values)), float(sample))
    return gauge
