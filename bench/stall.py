"""What an application and its database go through while the watermark stops for 30 s.

Reads of skewed keys arrive at a fixed rate, and in the stall ask for twice what the cap allows.
"""

import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

from bench import stall_reader
from bench.results import Chart, Result, Target, percentile
from bench.rig import CUSTOMERS, Rig
from bench.stall_reader import LOADS, PHASES, QUERY_S, Outcome, Plan, Record
from stack import StackError
from stack.daemons import environment

_HOTTEST = 20
_OURS, _LENIENT, _RELEASED = "unstale", "unstale, stale_on_overload=60", "The last release"


def measure(rig: Rig) -> Iterator[Result]:
    def compare(title: str, unit: str, figure: Callable[[Record], float]) -> Chart:
        return Chart(title, unit, {name: [figure(each)] for name, each in records.items()})

    def by_phase(title: str, unit: str, figure: Callable[[Record, range], float]) -> Chart:
        runs = {
            f"{name}, {phase}": [figure(each, seconds)]
            for name, each in records.items()
            for phase, seconds in PHASES.items()
        }
        return Chart(title, unit, runs)

    records, during = _records(rig), PHASES["during"]
    yield by_phase("Loads", "a second", _loads_a_second)
    yield by_phase("A read's p99", "ms", lambda *its: _p99_ms(_reads(*its)))
    yield (refused := by_phase("Refused", "% of reads", lambda *its: _refused(_reads(*its))))
    hottest = f"The {_HOTTEST} hottest keys in the stall"
    yield (hot := compare(f"{hottest}, refused", "%", lambda its: _refused(_hottest(its))))
    yield (hot_p99 := compare(f"{hottest}, p99", "ms", lambda its: _p99_ms(_hottest(its))))
    yield (refusal := compare("The median time until a refusal", "ms", _refusal_ms))

    most = max(running for _, running in records[_OURS].loads)
    yield Target("Queries at once in a stall", most, at_most=LOADS)
    used = _loads_a_second(records[_OURS], during) * QUERY_S / LOADS
    yield Target("The share of the cap that a stall uses", used, at_least=0.7)
    yield Target("The median ms until a refusal", refusal.median(_OURS), at_most=50)
    yield Target(f"{hottest}, % refused", hot.median(_OURS), at_most=1)
    yield Target(f"{hottest}, p99 in ms", hot_p99.median(_OURS), at_most=500)
    lenient = refused.median(f"{_LENIENT}, during")
    yield Target("% refused in a stall with stale_on_overload", lenient, at_most=0)
    yield Target("% refused after a stall", refused.median(f"{_OURS}, after"), at_most=1)


def _records(rig: Rig) -> dict[str, Record]:
    """Each runs alone. A reader that lacks CPU would measure only that."""
    rig.redis.flushall()
    rig.database.execute("ANALYZE customer_ref")
    records = {
        _OURS: _run(rig, "ours", {}, {}),
        _LENIENT: _run(rig, "lenient", {"stale_on_overload": 60}, {}),
    }
    commit = import_module("tests.released.releases").RELEASES[-1]
    with tempfile.TemporaryDirectory() as folder:
        release = import_module("tests.released.trees").extract(commit, Path(folder))
        records[_RELEASED] = _run(rig, "released", {}, release.variables)
    rig.redis.flushall()
    return records


def _run(rig: Rig, namespace: str, options: dict[str, Any], variables: dict[str, str]) -> Record:
    database_url = rig.settings["UNSTALE_DATABASE_URL"]
    done = subprocess.run(
        [sys.executable, "-P", stall_reader.__file__],
        input=json.dumps(Plan(rig.redis_url, database_url, namespace, CUSTOMERS[0], options)),
        env=environment(variables),
        capture_output=True,
        text=True,
        timeout=3 * PHASES["after"].stop,
    )
    if done.returncode:
        raise StackError(f"The reader '{namespace}' failed:\n{done.stderr[-2000:]}")
    outcomes, loads = json.loads(done.stdout)
    return Record([Outcome(*each) for each in outcomes], loads)


def _reads(record: Record, seconds: range) -> list[Outcome]:
    return [each for each in record.outcomes if each.second in seconds]


def _hottest(record: Record) -> list[Outcome]:
    return [each for each in _reads(record, PHASES["during"]) if each.place < _HOTTEST]


def _loads_a_second(record: Record, seconds: range) -> float:
    return sum(second in seconds for second, _ in record.loads) / len(seconds)


def _p99_ms(reads: list[Outcome]) -> float:
    return percentile([each.took_s for each in reads], 99) * 1000


def _refused(reads: list[Outcome]) -> float:
    return 100 * sum(each.is_refused for each in reads) / len(reads)


def _refusal_ms(record: Record) -> float:
    times_s = [each.took_s for each in record.outcomes if each.is_refused]
    return statistics.median(times_s or [0]) * 1000
