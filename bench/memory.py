"""The worker's memory while it drains a backlog, one ten times as long, and huge events."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import psutil

from bench.results import Chart, Result, Target
from bench.rig import Rig
from stack.caches import checkpoint


def measure(rig: Rig) -> Iterator[Result]:
    short, long, huge = peaks = (
        _peak_mb(rig, 100_000, _event),
        _peak_mb(rig, 1_000_000, _event),
        _peak_mb(rig, 3000, lambda n: _event(n) | {"padding": "x" * 100_000}),
    )
    runs = {"100,000 events": short, "1,000,000 events": long, "3,000 events of 100 kB": huge}
    yield Chart("The worker's peak memory", "MB", {f"unstale, {k}": [v] for k, v in runs.items()})
    yield Target("The worker's peak memory in MB", max(peaks), at_most=200)
    yield Target("Its memory for ten times the events", long / short, at_most=1.2)
    for what, count, size in (("150 MB", 1, 150_000_000), ("7 MB", 60, 7_000_000)):
        # Small events come first, so that the worker expects no large one.
        sizes = [*[0] * 10_000, *[size] * count]
        peak = _peak_mb(rig, len(sizes), partial(_padded, sizes), batch_size=2**29, linger_ms=5000)
        yield Target(f"Its peak in MB, for {count} of {what} in one batch", peak, at_most=250)


def _peak_mb(rig: Rig, count: int, event: Callable[[int], object], **producer: int) -> float:
    rig.redis.flushall()
    topic = rig.new_topic()
    with rig.daemon(topic):
        pass  # It leaves a checkpoint at the start of the topic.
    topic.publish(
        map(event, range(count)), compression_type="zstd", max_request_size=2**30, **producer
    )
    with rig.daemon(topic) as worker:
        process, peak = psutil.Process(worker.process.pid), 0
        while checkpoint(rig.redis, topic) < count:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)
    return peak / 1e6


def _padded(sizes: Sequence[int], n: int) -> dict[str, object]:
    return _event(n) | {"padding": "x" * sizes[n]}


def _event(n: int) -> dict[str, object]:
    """As the demo's transform writes it. No name repeats, so merging saves nothing."""
    return {
        "v": 1,
        "source": "bank",
        "table": "public.account_bal",
        "op": "u",
        "at": 1798219635347 + n,
        "tags": [f"acct:{n}", f"cust:{n}"],
        "keys": [f"acct:balance:{n}:EUR", f"acct:summary:{n}"],
    }
