"""One transaction of a million rows under a rule with `bulk`, and a source beside it."""

import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from bench.pipelines import await_vouching
from bench.results import Chart, Result, Target
from bench.rig import Rig
from stack import connectors
from stack.caches import await_watermark
from stack.daemons import eventually
from unstale import Cache

_ROWS, _WARM_UP = 1_000_000, 100_000
_OURS = "transforms.unstale."
_READING, _WIDENING = "Debezium, only reading", "unstale, with bulk"
_SOURCES = {"bank": "account_bal", "jobs": "job"}


def measure(rig: Rig) -> Iterator[Result]:
    rig.redis.flushall()
    with _two_sources(rig), Cache(rig.redis_url, source="bank") as cache:
        _seconds(rig, "job", _WARM_UP)
        reading_s = _seconds(rig, "unruled", _ROWS)
        with ThreadPoolExecutor(1) as pool:
            hits = pool.submit(_hit_share, cache, is_over := threading.Event())
            try:
                widening_s = _seconds(rig, "job", _ROWS)
            finally:
                is_over.set()
    title = f"A transaction of {_ROWS:,} rows"
    runs = {_READING: [reading_s], _WIDENING: [widening_s]}
    yield (found := Chart(f"{title}, commit to watermark", "s", runs))
    yield Target(f"{title}, against only reading", found.ratio(_WIDENING, _READING), at_most=1.25)
    yield Target(f"{title}, % of hits on another source", hits.result(), at_least=95)


@contextmanager
def _two_sources(rig: Rig) -> Iterator[None]:
    """The source `jobs` also captures `unruled`, whose rows the transform drops unread."""
    execute = rig.database.execute
    execute("CREATE TABLE job (id int PRIMARY KEY); CREATE TABLE unruled (LIKE job INCLUDING ALL)")
    execute("INSERT INTO unstale_beat VALUES ('jobs', 0, 0)")
    rig.stack.start("kafka", "connect")
    (topic := rig.new_topic()).create(partitions=2)
    with ExitStack() as started:
        started.callback(execute, "DROP TABLE job, unruled")
        started.callback(execute, "DELETE FROM unstale_beat WHERE source_name = 'jobs'")
        for partition, (source, table) in enumerate(_SOURCES.items()):
            tables = [table, "unstale_beat", *["unruled"] * (source == "jobs")]
            own = {"source": source, "topic": topic.name, "partition": str(partition), "rules": "r"}
            tag = "job:{id}" if source == "jobs" else "acct:{account_id}"
            own |= {"rules.r.table": table, "rules.r.tags": tag, "rules.r.bulk": "1000"}
            changes = {_OURS + name: value for name, value in own.items()}
            changes["table.include.list"] = ",".join(f"public.{each}" for each in tables)
            config = connectors.like_the_demo(f"{topic.name}_{source}", changes)
            started.enter_context(connectors.running(rig.settings, config))
        path = Path(started.enter_context(tempfile.TemporaryDirectory()), "unstale.toml")
        url = rig.settings["UNSTALE_DATABASE_URL"]
        path.write_text("".join(f"[sources.{each}]\ndatabase_url = '{url}'\n" for each in _SOURCES))
        started.enter_context(
            rig.daemon(topic, "run", UNSTALE_CONFIG=str(path), UNSTALE_DATABASE_URL="")
        )
        await_vouching(rig, topic)
        await_watermark(rig.redis, "jobs")
        yield


def _seconds(rig: Rig, table: str, rows: int) -> float:
    ids = f"SELECT generate_series({rows}, {2 * rows - 1})"
    rig.database.execute(f"INSERT INTO {table} {ids}")
    seconds, microseconds = rig.redis.time()
    started, commit_ms = time.perf_counter(), seconds * 1000 + microseconds // 1000
    eventually(lambda: int(rig.redis.get("unstale:v1:w:jobs").split()[0]) > commit_ms, 300)
    return time.perf_counter() - started


def _hit_share(cache: Cache, is_over: threading.Event) -> float:
    """Reads 20 entries in turn, 100 times a second. Their first loads do not count."""
    counts: Counter[str] = Counter()

    def load() -> str:
        counts["loads"] += 1
        return "a screen"

    while not is_over.wait(0.01):
        account = counts["reads"] % 20
        counts["reads"] += 1
        cache.get(f"screen:{account}", load, tags=[f"acct:{account}"])
    return 100 * (counts["reads"] - counts["loads"]) / (counts["reads"] - 20)
