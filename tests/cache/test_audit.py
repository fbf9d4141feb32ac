"""A dict stands for the database, and `invalidate` and `beat` for the pipeline."""

import json
import pickle
import threading
import time
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from decimal import Decimal

import pytest
from prometheus_client import CollectorRegistry

from stack.daemons import eventually
from unstale import Limits, codec_for
from unstale.cache.audit import MAX_RECHECKS
from unstale.prometheus import PrometheusObserver


@pytest.fixture
def time_passes():
    event = threading.Event()
    yield event
    event.set()


@pytest.fixture
def cache(new_cache, time_passes, monkeypatch):
    """Its audits take their second look as soon as `time_passes` is set, and no sooner."""
    cache = new_cache(audit=1)
    sleep = cache._driver.sleep

    async def wait_for_the_test(_):
        while not time_passes.is_set():
            await sleep(0.005)

    monkeypatch.setattr(cache._driver, "sleep", wait_for_the_test)
    return cache


@pytest.fixture
def catch_up(server, beat, time_passes, seen):
    """Moves the watermark past every reload so far, and waits for one more audit to end."""

    def now_s():
        seconds, microseconds = server.time()
        return seconds + microseconds / 1e6

    def run():
        ended, since_s = seen["audit"], now_s()
        eventually(lambda: now_s() > since_s + 0.1)  # The clock skew, and a reading's error.
        beat()
        time_passes.set()
        eventually(lambda: seen["audit"] > ended)

    return run


def test_a_change_that_no_rule_names_is_caught_and_logged_without_its_value(
    cache, catch_up, seen, caplog
):
    rows = {7: "private old"}
    name = cache.cached("name:{customer}")(lambda customer: rows[customer])
    assert [name(7), name(7), seen["audit:match"]] == ["private old", "private old", 1]
    rows[7] = "private new"
    assert [name(7), name(7), seen["audit:skipped"]] == ["private old", "private old", 1]
    catch_up()
    assert seen["audit:mismatch"] == 1
    assert caplog.text.count("audit of name:{customer}: the entry 'name:7' differs") == 1
    assert "private" not in caplog.text


def test_an_audit_reloads_what_is_nested_and_tells_a_batchs_keys_apart(
    cache, catch_up, seen, caplog, age
):
    rows = {"a": 1, "b": 1}

    def batch(keys):
        return {key: cache.get(f"inner:{key}", lambda key=key: rows[key]) for key in keys}

    batch(["a", "b"])
    age(1)
    cache.get_many(["a", "b"], batch)
    rows["b"] = 2
    assert cache.get_many(["a", "b"], batch) == {"a": 1, "b": 1}
    catch_up()
    assert seen["audit:mismatch"] == 1
    assert (seen["audit:match"], seen["audit"]) == (1, 2)
    assert "the entry 'b' differs" in caplog.text


@pytest.mark.parametrize("is_reloaded", [False, True])
def test_an_invalidation_that_was_on_its_way_is_no_mismatch(
    cache, load, catch_up, seen, is_reloaded
):
    assert [cache.get("k", load), cache.get("k", load)] == [1, 1]
    cache.refresh("k", load) if is_reloaded else cache.invalidate(keys=["k"])
    catch_up()
    assert seen["audit:changed"] == seen["audit"] == 1


def test_a_stalled_pipeline_is_no_mismatch(cache, load, beat, time_passes, seen):
    beat()
    assert [cache.get("k", load), cache.get("k", load)] == [1, 1]
    time_passes.set()
    eventually(lambda: seen["audit"])
    assert seen["audit:unvouched"] == seen["audit"] == 1


def test_constant_writes_raise_no_alarm(new_cache, beat, seen):
    cache, rows, stop = new_cache(audit=1, budget=0.3), dict.fromkeys("abcd", 0), threading.Event()

    def write():
        while not stop.is_set():
            began = time.monotonic()
            for key in rows:
                rows[key] += 1
                time.sleep(0.01)  # The event's way to the worker.
                cache.invalidate(keys=[key])
            beat(ago_ms=int((time.monotonic() - began) * 1000) + 20)

    def has_read_enough():
        for key in [*rows] * 10:
            cache.get(key, lambda key=key: rows[key])
        return seen["audit:changed"] >= 12

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write)
        try:
            eventually(has_read_enough)
        finally:
            stop.set()
    writer.result()
    assert seen["audit:match"]
    assert not seen["audit:mismatch"]


@pytest.mark.parametrize("loader", [lambda: 1 / 0, object])
def test_a_failed_audit_fails_no_read_and_opens_no_circuit(new_cache, load, seen, loader):
    cache = new_cache(audit=1, budget=60, limits=Limits(failures=1, cooldown=600))
    assert [cache.get("k", load), cache.get("k", loader), cache.get("other", load)] == [1, 1, 2]
    assert seen["audit:failed"] == 1


def test_an_audit_never_waits_for_a_turn(new_cache, load, seen):
    cache = new_cache(audit=1, budget=60, limits=Limits(loads=1, wait=600))
    cache.get("k", load)
    with ThreadPoolExecutor(1) as other:
        assert cache.get("slow", lambda: other.submit(cache.get, "k", load).result(30)) == 1
    assert (load.calls, seen["audit:skipped"]) == (1, 1)


@pytest.mark.parametrize("how", ["off", "nested", "snapshot", "lag", "stale", "reload limit"])
def test_a_hit_that_may_rightly_differ_is_not_audited(new_cache, load, seen, how):
    cache = new_cache(audit=0 if how == "off" else 1, budget=600)
    options = {"lag": {"lag": 60}, "stale": {"stale": 60}, "reload limit": {"reload_interval": 60}}

    def read():
        return cache.get("k", load, **options.get(how, {}))

    read()
    cache.invalidate(keys=["k"] * (how in ("stale", "reload limit")))
    if how == "snapshot":
        with cache.snapshot():
            assert read() == 1
    else:
        assert (cache.get("top", read) if how == "nested" else read()) == 1
    assert load.calls == 1 or how == "stale"
    assert not seen["audit"]


@pytest.mark.parametrize(
    ("first", "second", "codec"),
    [
        ({"a": float("nan"), "b": 1}, {"b": 1, "a": float("nan")}, None),
        ({"a": (1,), "b": 2}, {"b": 2, "a": (1,)}, json),
    ],
)
def test_values_are_compared_as_the_codec_gives_them_back(cache, seen, first, second, codec):
    cache.get("k", lambda: first, codec=codec)
    cache.get("k", lambda: second, codec=codec)
    assert seen["audit:match"] == 1


class Row:
    """It is equal to any row with its id, and refers to itself, as a Django model may."""

    def __init__(self, **fields):
        vars(self).update(fields, id=7, related=[self])

    def __eq__(self, other):
        return self.id == other.id

    __hash__ = None


@dataclass
class Declared:
    id: int
    name: str = field(compare=False)


@pytest.mark.parametrize(
    ("first", "second", "codec", "outcome"),
    [
        ([Row(name="old")], [Row(name="new")], pickle, "mismatch"),
        (Declared(7, "old"), Declared(7, "new"), codec_for(Declared), "mismatch"),
        (OrderedDict(a=1, b=2), OrderedDict(b=2, a=1), pickle, "mismatch"),
        (Row(a={0, 8}, b=Decimal("7.90")), Row(b=Decimal("7.9"), a={8, 0}), pickle, "match"),
    ],
)
def test_what_is_stored_is_compared_whatever_equality_says(
    cache, catch_up, seen, first, second, codec, outcome
):
    cache.get("k", lambda: first, codec=codec)
    cache.get("k", lambda: second, codec=codec)
    if not seen["audit"]:
        catch_up()
    assert seen[f"audit:{outcome}"] == 1


def test_pending_second_looks_are_bounded(new_cache, load, seen):
    cache = new_cache(audit=1, budget=600)
    for key in [*map(str, range(MAX_RECHECKS + 5))] * 2:
        cache.get(key, load)
    assert (seen["audit:skipped"], load.calls) == (5, 2 * MAX_RECHECKS + 5)


def test_a_share_of_hits_is_audited_and_reaches_prometheus(new_cache):
    registry = CollectorRegistry()
    cache = new_cache(audit=0.5, budget=None, observer=PrometheusObserver(registry))
    for _ in range(200):
        cache.get("k", int)
    labels = {"template": "unlabelled", "cause": "match"}
    assert 50 < registry.get_sample_value("unstale_cache_audits_total", labels) < 150
