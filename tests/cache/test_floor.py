"""Tests the budget, the watermark, tokens and lag. A sleep only ever makes something older."""

import contextvars
import logging
import time
from unittest.mock import AsyncMock

import pytest

from stack.caches import calls
from unstale import depends_on

BUDGET = 30
FUTURE = "1.9000000000000000"


@pytest.fixture
def cache(new_cache):
    return new_cache(budget=BUDGET)


@pytest.fixture
def outlive_budget(age):
    return lambda: age(BUDGET)


def test_without_a_watermark_an_entry_lasts_one_budget(cache, load, seen):
    cache.get("k", load)
    time.sleep(0.1)
    assert cache.get("k", load, budget=0.1) == 2
    assert seen["miss:unvouched"] == 1


def test_the_watermark_vouches_for_an_old_entry_only_while_it_is_fresh(
    cache, load, beat, outlive_budget
):
    cache.get("touched", load)
    cache.get("untouched", load)
    beat()
    outlive_budget()
    assert cache.get("touched", load) == 3
    beat()
    assert cache.get("untouched", load) == 2


def test_clock_skew_comes_off_the_budget(new_cache, load, beat, age):
    new_cache().get("k", load)
    age(30)
    assert new_cache(budget=60, clock_skew=0).get("k", load) == 1
    assert new_cache(budget=60, clock_skew=30).get("k", load) == 2


def test_the_applications_wall_clock_plays_no_part(cache, load, monkeypatch):
    cache.get("k", load)
    monkeypatch.setattr(time, "time", lambda: 0.0)
    time.sleep(0.1)
    assert cache.get("k", load, budget=0.1) == 2


def test_the_oldest_of_several_sources_counts(cache, load, beat, outlive_budget):
    for key in "abc":
        cache.get(key, load, source=["bank", "cards"])
    outlive_budget()
    beat("bank")
    assert cache.get("a", load, source=["bank", "cards"]) == 4
    assert cache.get("b", load, source="bank") == 5
    beat("bank")
    beat("cards")
    assert cache.get("c", load, source=["bank", "cards"]) == 3


@pytest.mark.parametrize(("settle_ms", "expected"), [(100, 1), (99, 2)])
def test_a_lag_above_the_workers_settle_is_not_vouched_for(
    cache, load, beat, settle_ms, expected, outlive_budget
):
    cache.get("k", load, lag=0.1)
    outlive_budget()
    beat(settle_ms=settle_ms)
    assert cache.get("k", load) == expected


def test_a_watermark_from_a_wrong_clock_is_refused(server, beat):
    beat(ago_ms=-60_000)
    assert not server.exists("unstale:v1:w:bank")


def test_no_budget_trusts_the_ttl_and_a_budget_of_0_always_loads(cache, load, outlive_budget):
    assert cache.get("k", load, budget=None) == 1
    outlive_budget()
    assert [cache.get("k", load, budget=budget) for budget in (None, 0, 0, None)] == [1, 2, 3, 1]


def test_a_token_forces_a_load_until_a_load_or_the_watermark_has_passed_it(new_cache, load, beat):
    cache = new_cache(budget=60)
    for key in "abcd":
        cache.get(key, load)
    token = new_cache().token()
    time.sleep(0.06)
    assert [cache.get("a", load, after=token) for _ in range(2)] == [5, 5]
    with cache.after(token), cache.after(None):
        assert cache.get("b", load, budget=None) == 6
    assert cache.get("c", load) == 3
    beat()
    assert cache.get("d", load, after=token) == 4


@pytest.mark.parametrize(
    ("options", "has_token", "least_s"),
    [({"budget": 60}, True, 0.2), ({"budget": 0.05}, False, 0.15), ({"budget": 0}, False, 0.2)],
)
def test_a_lagging_loader_is_called_only_when_it_has_caught_up(cache, options, has_token, least_s):
    committed = time.monotonic()
    token = cache.token() if has_token else None
    assert cache.get("k", time.monotonic, after=token, lag=0.2, **options) >= committed + least_s


def test_a_token_from_the_future_costs_one_lag_and_no_more(cache, load, monkeypatch):
    monkeypatch.setattr(cache._driver, "sleep", sleep := AsyncMock())
    assert cache.get("k", load, after=FUTURE, lag=600) == 1
    ((pause_s,),) = [call.args for call in sleep.call_args_list]
    assert 300 < pause_s <= 600


def test_a_token_from_the_future_is_met_by_a_load_that_began_after_the_call(new_cache, load):
    cache = new_cache(clock_skew=0)

    def outer():
        time.sleep(0.01)  # The call's time is known only to within the clocks' drift.
        return [cache.get("inner", load) for _ in range(2)]

    assert cache.get("top", outer, after=FUTURE) == [1, 1]


def test_a_load_is_as_old_as_its_replica(cache, load, age):
    cache.get("lagging", load, lag=20)
    cache.get("primary", load)
    age(10)
    assert [cache.get(key, load) for key in ("primary", "lagging")] == [2, 3]


def test_a_reader_needs_the_watermarks_of_its_own_sources_too(cache, load, beat, outlive_budget):
    cache.get("k", load)
    outlive_budget()
    beat("bank")
    assert [cache.get("k", load, source=source) for source in ("bank", "cards")] == [1, 2]


def test_stamps_from_one_round_trip_never_meet_a_watermark_from_the_next(
    server, cache, load, beat, outlive_budget, monkeypatch
):
    cache.get("k", load, source=["bank", "cards"])
    outlive_budget()
    beat("bank")
    send = cache._driver.send

    async def apply_a_change_after_the_first_trip(*arguments):
        monkeypatch.setattr(cache._driver, "send", send)
        replies = await send(*arguments)
        server.delete("unstale:v1:k:k")
        beat("cards")
        return replies

    monkeypatch.setattr(cache._driver, "send", apply_a_change_after_the_first_trip)
    assert cache.get("k", load) == 2


def test_redis_is_asked_for_the_time_again_after_a_second(server, cache, load, skip_ahead):
    cache.get("k", load)
    before = calls(server, "time")
    skip_ahead(1)
    assert cache.get("k", load) == 1
    assert calls(server, "time") == before + 1


@pytest.mark.parametrize(("stamp_age_s", "expected"), [(11, 1), (1, 2)])
def test_a_late_stamp_must_be_older_than_the_load_by_the_clock_skew(
    new_cache, load, beat, age, stamp_age_s, expected
):
    cache = new_cache(clock_skew=10)
    cache.get("other", int, tags=["acct:9"])
    age(stamp_age_s)
    load.during = lambda: depends_on("acct:9")
    cache.get("k", load)
    age(BUDGET)
    beat()
    assert cache.get("k", load, budget=BUDGET) == expected


def test_a_tag_found_while_loading_is_vouched_for_from_the_second_load(
    cache, load, beat, outlive_budget
):
    def find():
        depends_on("acct:9")
        return load()

    for expected in (1, 2, 2):
        beat()
        assert [cache.get("k", find) for _ in range(2)] == [expected] * 2
        outlive_budget()
    for count, names in enumerate([{"tags": ["acct:9"]}, {"patterns": ["acct:*"]}], 3):
        cache.invalidate(**names)
        assert cache.get("k", find) == count


@pytest.mark.parametrize("names", [{"tags": ["acct:9"]}, {"patterns": ["acct:*"]}], ids=str)
@pytest.mark.parametrize("budget", [BUDGET, None])
def test_a_late_tag_invalidated_during_the_load_lasts_one_budget(
    cache, load, beat, names, budget, age, outlive_budget
):
    cache.get("other", lambda: 0, tags=["acct:9"])
    age(1)
    load.during = lambda: (cache.invalidate(**names), depends_on("acct:9"))
    cache.get("k", load)
    outlive_budget()
    beat()
    assert cache.get("k", load, budget=budget) == 2


def test_a_snapshot_dates_its_loads_from_its_start(cache, load, beat, age, outlive_budget):
    cache.get("old stamps", load, ttl=0.001)
    age(1)
    with cache.snapshot():
        outlive_budget()
        assert [cache.get(key, load) for key in ("old stamps", "new stamps")] == [2, 3]
        assert cache.get("new stamps", load) == 3  # The promise counts from the start, too.
    beat()
    assert [cache.get(key, load) for key in ("old stamps", "new stamps")] == [2, 4]


def test_bypass_neither_reads_nor_stores(server, cache, load):
    cache.get("k", load, budget=60)
    before = set(server.keys())
    with cache.bypass():
        assert [cache.get(key, load) for key in ("k", "new")] == [2, 3]
    assert set(server.keys()) == before
    assert cache.get("k", load, budget=60) == 1


def test_a_source_that_no_worker_has_reported_gives_one_warning(cache, load, beat, caplog):
    beat()
    for source in ("bank", "bnak", "bnak"):
        cache.get("k", load, source=source)
    (warning,) = [record for record in caplog.records if record.levelno == logging.WARNING]
    assert "'bnak'" in warning.getMessage()


def test_a_task_that_outlives_a_snapshot_counts_from_its_own_calls(cache, load, outlive_budget):
    cache.get("k", load)
    with cache.snapshot():
        with cache.snapshot():
            task = contextvars.copy_context()
        outlive_budget()
        assert task.run(cache.get, "k", load) == 1
    assert task.run(cache.get, "k", load) == 2
