"""Tests who is refused when more loads are asked for than the cap lets through."""

import threading
from contextlib import nullcontext

import pytest

from stack.daemons import eventually
from unstale import Limits, OverloadedError
from unstale.cache.load_queue import LoadQueue

WAIT_S = 600


@pytest.fixture
def jam(threads):
    """Takes a cache's one turn until `jam.release()`, and queues loads of other keys behind it."""
    may_finish = threading.Event()

    def start(cache, waiters=0):
        queue = cache._flow._runner.queue
        threads.submit(cache.get, "jam", may_finish.wait)
        eventually(lambda: queue._running)
        for n in range(waiters):
            threads.submit(cache.get, f"cold:{n}", lambda: start.order.append("cold"))
        eventually(lambda: len(queue._waiting) == waiters)
        return queue

    start.release, start.order = may_finish.set, []
    yield start
    may_finish.set()


@pytest.fixture
def narrow(new_cache, skip_ahead):
    """Gives a cache with one turn, whose loads have taken a fifth of the longest wait."""
    cache = new_cache(limits=Limits(loads=1, wait=WAIT_S), lock_ttl=WAIT_S)
    cache.get("timed", lambda: skip_ahead(WAIT_S // 5), budget=0)
    return cache


@pytest.fixture
def full(new_cache):
    return new_cache(limits=Limits(loads=1, wait=0), budget=60, ttl=600, stale_on_overload=100)


def test_a_read_that_would_wait_too_long_is_refused_at_once(narrow, jam, threads, load, seen):
    queue = jam(narrow, 5)
    with pytest.raises(OverloadedError):
        threads.submit(narrow.get, "k", load).result(30)
    assert (seen["rejected:overloaded"], len(queue._waiting)) == (1, 5)
    jam.release()
    eventually(lambda: len(jam.order) == 5)
    assert narrow.get("k", load) == 1


def test_a_database_that_hangs_shows_before_any_load_ends(new_cache, jam, threads, skip_ahead):
    cache = new_cache(limits=Limits(loads=1, wait=WAIT_S))
    jam(cache, 5)
    skip_ahead(WAIT_S // 4)
    with pytest.raises(OverloadedError):
        threads.submit(cache.get, "k", int).result(30)


@pytest.mark.parametrize("reason", ["asked again", "shared", "just lapsed", "bypassed"])
def test_a_hot_key_passes_a_long_line(narrow, new_cache, jam, threads, age, reason, monkeypatch):
    def read(**options):
        return threads.submit(narrow.get, "hot", lambda: jam.order.append("hot"), **options)

    monkeypatch.setattr("unstale.cache.ranking._PERIOD_US", 60_000_000)
    cold = 4 if reason == "shared" else 5
    if reason == "just lapsed":
        new_cache().get("hot", int)
        age(60)
    queue = jam(narrow, cold)
    if reason == "asked again":
        assert isinstance(read().exception(30), OverloadedError)
    if reason == "shared":
        read()
        eventually(lambda: len(queue._waiting) == 5)
    read(budget=0 if reason == "bypassed" else 60)
    eventually(lambda: queue._waiting.count_from(1))
    jam.release()
    eventually(lambda: len(jam.order) == cold + 1)
    assert jam.order[0] == "hot"


def test_a_short_line_is_served_in_order_of_arrival():
    queue = LoadQueue(Limits(loads=1, wait=WAIT_S))
    slots = [queue.slot(["k"], None) for _ in range(4)]
    for rank, slot in enumerate(slots):
        queue.request(slot, rank)
    for slot in slots:
        assert queue._running == {slot}
        queue.release(slot)


def test_one_tenants_long_line_refuses_no_other_tenant(skip_ahead):
    def expected_wait_s(tenant):
        queue.request(slot := queue.slot([f"t:{tenant}:k"], None))
        return queue.expected_wait_s(slot, is_last=True)

    queue = LoadQueue(Limits(wait=WAIT_S, tenant_prefix="t:", tenant_loads=1))
    assert [expected_wait_s(tenant) for tenant in "ab"] == [0, 0]
    skip_ahead(WAIT_S // 5)
    assert [expected_wait_s("a") > WAIT_S for _ in range(6)] == [False] * 5 + [True]
    assert expected_wait_s("b") == 0


def test_an_unvouched_entry_is_served_only_in_place_of_a_refusal(full, jam, load, age, seen):
    full.get("k", load)
    age(100)
    assert full.get("k", load) == 2
    age(100)
    jam(full)
    assert full.get("k", load) == 2
    assert full.get_many(["k"], dict.fromkeys) == {"k": 2}
    assert seen["stale"] == seen["stale:overloaded"] == 2


@pytest.mark.parametrize(
    "reason",
    ["too old", "expired", "invalidated", "held", "token", "snapshot", "stricter", "off", "batch"],
)
def test_what_stale_on_overload_does_not_cover_is_refused(full, jam, age, unstale, seen, reason):
    full.get("a:k", int, ttl=90 if reason == "expired" else 600)
    age(170 if reason == "too old" else 100)
    jam(full)
    if reason == "invalidated":
        full.invalidate(keys=["a:k"])
    if reason == "held":
        assert unstale("hold", "a:*", "--for", "60").returncode == 0
    options = {
        "token": {"after": "1.5"},
        "stricter": {"budget": 59},
        "off": {"stale_on_overload": 0},
    }.get(reason, {})
    keys = ["a:k", "absent"] if reason == "batch" else ["a:k"]
    block = full.snapshot() if reason == "snapshot" else nullcontext()
    with block, pytest.raises(OverloadedError):
        full.get_many(keys, dict.fromkeys, **options)
    assert not seen["stale"]


def test_an_invalidation_during_the_wait_is_seen(new_cache, jam, threads, age, skip_ahead):
    cache = new_cache(limits=Limits(loads=1, wait=20), stale_on_overload=100)
    cache.get("k", int)
    age(100)
    queue = jam(cache)
    reader = threads.submit(cache.get, "k", int)
    eventually(lambda: queue._waiting)
    cache.invalidate(keys=["k"])
    skip_ahead(20)
    assert isinstance(reader.exception(30), OverloadedError)


def test_stale_on_overload_cannot_go_with_a_budget_of_0(cache):
    with pytest.raises(ValueError, match="stale_on_overload cannot go with budget=0"):
        cache.get("k", int, budget=0, stale_on_overload=1)
