"""Times the validation of a connector with many rules, by Connect and by `unstale check`."""

import json
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path

from bench.results import Chart, Result, Target, alternate
from bench.rig import Rig
from stack import StackError, connectors
from stack.daemons import UNSTALE

_FEW, _MANY = 99, 990
_RULES = "transforms.unstale.rules"


def measure(rig: Rig) -> Iterator[Result]:
    rig.stack.start("postgres", "kafka", "connect")
    judges: dict[str, Callable[[Mapping[str, str]], float]] = {
        "Connect": partial(_by_connect, rig),
        "unstale check": _by_check,
    }
    for judge, seconds in judges.items():
        seconds(_connector(_FEW))  # This warms the JVM up.
        sizes = {f"{count} rules": partial(seconds, _connector(count)) for count in (_MANY, _FEW)}
        yield (found := Chart(f"Validation by {judge}", "seconds", alternate(sizes)))
        yield Target(f"{judge}, for ten times the rules", found.ratio(*sizes), at_most=10)


def _connector(count: int) -> dict[str, str]:
    names = [f"t{number}" for number in range(count)]
    tables = ",".join(f"public.{name}" for name in [*names, "unstale_beat"])
    changes = {_RULES: ",".join(names), "table.include.list": tables}
    for name in names:
        changes[f"{_RULES}.{name}.table"] = f"public.{name}"
        changes[f"{_RULES}.{name}.tags"] = f"{name}:{{id}}"
    return connectors.like_the_demo("many", changes)


def _by_connect(rig: Rig, config: Mapping[str, str]) -> float:
    path = f"/connector-plugins/{config['connector.class']}/config/validate"
    with connectors.rest(rig.settings) as connect:
        reply = connect.put(path, json=config)
    if reply.raise_for_status().json()["error_count"]:
        raise StackError("Connect refused the benchmark's connector.")
    return reply.elapsed.total_seconds()


def _by_check(config: Mapping[str, str]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "many.json")).write_text(json.dumps(config))
        started = time.perf_counter()
        subprocess.run([*UNSTALE, "check", path], check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - started
