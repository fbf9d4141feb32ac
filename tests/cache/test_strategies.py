import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from stack.daemons import eventually


def test_jitter_spreads_ttls_and_never_lengthens_one(server, cache):
    cache.get_many(map(str, range(50)), lambda keys: dict.fromkeys(keys, 1), ttl=1000)
    ttls = [server.ttl(key) for key in server.keys("unstale:v1:e:*")]
    assert 890 < min(ttls) < max(ttls) - 20
    assert max(ttls) <= 1000
    cache.get("even", lambda: 1, ttl=1000, jitter=0)
    assert server.ttl("unstale:v1:e::even") > 990


def test_an_entry_expires(cache, load):
    cache.get("k", load, ttl=0.05)
    time.sleep(0.05)
    assert cache.get("k", load) == 2


def test_negative_values_live_briefly_or_not_at_all(server, cache):
    cache.get("none", lambda: None, tags=["row:1"])
    cache.get("denied", lambda: False, negative=lambda allowed: not allowed, negative_ttl=20)
    cache.get("never", lambda: None, negative_ttl=0)
    ttls = [server.ttl(f"unstale:v1:e::{key}") for key in ("none", "denied", "never")]
    assert 0 < ttls[0] <= 5 < ttls[1] <= 20
    assert ttls[2] == -2
    assert cache.get("none", pytest.fail) is None
    cache.invalidate(tags=["row:1"])
    assert cache.get("none", lambda: "inserted") == "inserted"


@pytest.mark.parametrize("slow", ["get", "refresh"])
def test_refresh_leaves_the_newer_value_whoever_finishes_last(cache, load, slow):
    with ThreadPoolExecutor(1) as other_writer:
        load.during = lambda: other_writer.submit(cache.refresh, "k", load, tags=["t"]).result()
        assert getattr(cache, slow)("k", load, tags=["t"]) == 1
    assert cache.get("k", pytest.fail, tags=["t"]) == 2


def test_refresh_waits_out_the_lag(cache):
    committed = time.monotonic()
    assert cache.refresh("k", time.monotonic, lag=0.1) >= committed + 0.1


@pytest.mark.parametrize("cause", ["invalidated", "expired", "unvouched"])
def test_a_stale_value_is_served_and_counted_while_one_reload_runs(cache, load, seen, cause, age):
    options = {"expired": {"ttl": 20}, "unvouched": {"budget": 20}}.get(cause, {})
    cache.get("k", load, stale=60, **options)
    cache.invalidate(keys=["k"] * (cause == "invalidated"))
    age(20)
    may_finish = threading.Event()
    load.during = may_finish.wait
    assert [cache.get("k", load, stale=60, **options) for _ in range(3)] == [1, 1, 1]
    assert seen[f"stale:{cause}"] == 3
    eventually(lambda: load.calls == 2)
    may_finish.set()
    eventually(lambda: cache.get("k", load, stale=60) == 2)


def test_a_stale_value_covers_a_failing_loader_for_a_bounded_time(new_cache, seen, age):
    cache = new_cache(budget=20, stale=60)
    cache.get("k", lambda: "old")
    cache.invalidate(keys=["k"])
    assert cache.get("k", lambda: 1 / 0) == "old"
    eventually(lambda: seen["refresh_error"] == 1)
    age(80)
    with pytest.raises(ZeroDivisionError):
        cache.get("k", lambda: 1 / 0)


@pytest.mark.parametrize("how", ["token", "shorter budget", "budget of 0", "nested", "snapshot"])
def test_nothing_stale_is_served_to_a_read_that_asks_for_more(new_cache, load, seen, how):
    cache = new_cache(stale=60)
    token = cache.token()
    cache.get("k", load)
    cache.invalidate(keys=["k"])
    if how == "snapshot":
        with cache.snapshot():
            assert cache.get("k", load) == 2
    elif how == "nested":
        assert cache.get("top", lambda: cache.get("k", load)) == 2
    else:
        options = {"token": {"after": token}, "shorter budget": {"budget": 1}}
        assert cache.get("k", load, **options.get(how, {"budget": 0})) == 2
    assert not seen["stale"]


def test_a_hot_entry_is_reloaded_before_it_expires(new_cache, load, seen, age):
    cache = new_cache(budget=None, ttl=120, refresh_ahead=50, jitter=0)
    assert [cache.get("k", load) for _ in range(2)] == [1, 1]
    age(70)
    eventually(lambda: cache.get("k", load) == 2)
    assert (seen["miss"], load.calls) == (1, 2)


def test_a_failed_refresh_ahead_is_counted_and_not_retried_at_every_hit(new_cache, seen, age):
    cache = new_cache(budget=None, ttl=120, refresh_ahead=50, jitter=0)
    cache.get("k", lambda: "kept")
    age(70)
    eventually(lambda: cache.get("k", lambda: 1 / 0) and seen["refresh_error"])
    assert [cache.get("k", lambda: 1 / 0) for _ in range(20)] == ["kept"] * 20
    assert seen["refresh_error"] <= 2


def test_a_reload_limit_serves_a_changing_key_within_its_budget(new_cache, load, age):
    cache = new_cache(budget=60, reload_interval=60)
    for _ in range(5):
        assert cache.get("k", load) == 1
        cache.invalidate(keys=["k"])
    assert cache.get("k", load, after=cache.token()) == 2
    cache.invalidate(keys=["k"])
    age(10)
    assert cache.get("k", load, reload_interval=10) == 3


def test_prewarming_keeps_to_its_rate(cache):
    times = []

    @cache.cached("balance:{account}:{currency}")
    def balance(account, currency="EUR"):
        times.append(time.monotonic())
        return 0

    def warm(*arguments):
        times.append(time.monotonic())

    assert cache.prewarm(balance, [1, (2, "USD")], rate=100) == 2
    assert (balance(1), balance(2, "USD"), len(times)) == (0, 0, 2)
    times.clear()
    cache.prewarm(warm, range(6), rate=50)
    assert times[-1] - times[0] > 0.08


def test_a_tenants_entries_die_with_one_prefix(cache, load):
    keys = ["tenant:T1:user:5:roles", "tenant:T1:report", "tenant:T10:report"]
    assert [cache.get(key, load) for key in keys] == [1, 2, 3]
    cache.invalidate(patterns=["tenant:T1:*"])
    assert [cache.get(key, load) for key in keys] == [4, 5, 3]
