"""Which hop is blamed, for faults that are slow or hard to cause on a real stack."""

import math
from types import SimpleNamespace

import pytest

from unstale.connectors import plan
from unstale.connectors.files import Declared
from unstale.connectors.plan import Deployed
from unstale.daemon.http import Gauges
from unstale.health import hops
from unstale.health.monitor import Answer, DatabaseFacts, RedisFacts

NOW_MS = 1_800_000_000_000
CONFIG = {"transforms": "u", "transforms.u.type": "unstale.connect.Invalidate"}
RUNNING = Deployed(CONFIG, "running", ["running"], [])


def answers(connector=RUNNING, beat_ms=NOW_MS, caught_up_ms=NOW_MS, age=30):
    checkpoints = {0: {"offset": "1", "caught_up_ms": str(caught_up_ms)}}
    return {
        "database": Answer(DatabaseFacts(0, {"bank": beat_ms})),
        "connector": Answer({"bank": connector}),
        "topic": Answer({0: 1}),
        "redis": Answer(RedisFacts(NOW_MS, 0, {"bank": age}, checkpoints, {"memory_bytes": 0})),
    }


@pytest.mark.parametrize(
    ("facts", "hop", "detail"),
    [
        ({"connector": RUNNING._replace(tasks=[])}, "connector", "has no task"),
        (
            {"connector": Deployed(CONFIG, "running", ["failed"], ["why"])},
            "connector",
            "failed: why",
        ),
        ({"beat_ms": 0, "age": None}, "database", "no beat is being written"),
        ({"caught_up_ms": NOW_MS - 30_000}, "worker", "stopped or behind"),
    ],
)
def test_one_hop_is_blamed_and_nothing_is_fresh(facts, hop, detail):
    report = hops.report(answers(**facts), "cache-invalidation", 2)
    assert (report["fresh"], report["broken"]) == (False, [hop])
    assert detail in next(each["detail"] for each in report["hops"] if each["hop"] == hop)


def test_staleness_can_be_alerted_on_though_redis_has_never_answered():
    down = answers() | {"redis": Answer(None, "refused", 0)}
    monitor = SimpleNamespace(answers=lambda: down, topic="t", sources=lambda: ["bank"])
    metrics = {each.name: each.samples for each in Gauges(monitor, 2).collect()}
    assert [each.value for each in metrics["unstale_watermark_age_seconds"]] == [math.inf]


def test_a_connector_that_connect_cannot_show_is_neither_created_nor_pruned():
    wanted = Declared({"a": SimpleNamespace(name="a", config={})})
    held = plan.observed({"a": {"status": {}}, "b": {"info": {"config": None}}})
    (step,) = plan.decide(wanted, held, "unstale", prune=True)
    assert (step.actions, len(step.problems)) == ([], 1)
