"""Tests single flight, the cap, the circuit breaker, and a Redis that fails."""

import socket
import time

import pytest

from stack.daemons import eventually
from stack.ports import HOST, unused_ports
from unstale import CircuitOpenError, Limits, OverloadedError


def test_readers_with_nothing_in_common_but_redis_share_one_load(new_cache, threads, slow, seen):
    readers = [threads.submit(new_cache(lock_ttl=60, budget=60).get, "k", slow) for _ in range(16)]
    eventually(lambda: seen["miss"] == 16)
    slow.release()
    assert [reader.result() for reader in readers] == ["slow"] * 16
    assert len(slow.started) == 1


def test_a_key_that_changes_during_every_load_starves_no_waiter(new_cache, threads, load, seen):
    cache = new_cache(lock_ttl=60, budget=60)

    def doomed():
        eventually(lambda: seen["miss"] == 16)
        time.sleep(0.2)
        cache.invalidate(keys=["k"])
        return load()

    values = list(threads.map(lambda _: cache.get("k", doomed), range(16)))
    assert load.calls <= 3
    assert values.count(1) < 16


def test_a_waiter_does_not_take_a_load_that_began_before_its_token(cache, threads, slow, seen):
    first = threads.submit(cache.get, "k", slow)
    eventually(lambda: slow.started)
    waiter = threads.submit(cache.get, "k", lambda: "new", after=cache.token())
    eventually(lambda: seen["miss"] == 2)
    slow.release()
    assert (first.result(), waiter.result()) == ("slow", "new")


def test_a_stuck_loader_keeps_waiters_for_its_locks_ttl(server, cache, threads, slow, load):
    stuck = threads.submit(cache.get, "k", slow, lock_ttl=0.3)
    eventually(lambda: slow.started)

    def spare_the_next_lock():
        slow.release()
        stuck.result()
        assert server.exists("unstale:v1:l::k")

    load.during = spare_the_next_lock
    assert [cache.get("k", load, lock_ttl=600) for _ in range(2)] == [1, 1]


@pytest.mark.parametrize("loader", [lambda: 1 / 0, object])
def test_a_failed_load_stores_nothing_and_frees_its_lock(server, cache, loader):
    with pytest.raises((ZeroDivisionError, TypeError)):
        cache.get("k", loader)
    assert not server.keys("unstale:v1:[el]:*")


def test_overlapping_batches_do_not_wait_for_each_other_for_ever(cache, threads):
    def read(keys):
        return cache.get_many(keys, lambda missing: time.sleep(0.05) or dict.fromkeys(missing, 1))

    batches = [list("abc"), list("cba"), list("bcd"), list("da")] * 4
    assert list(threads.map(read, batches)) == [dict.fromkeys(keys, 1) for keys in batches]


def test_past_the_cap_a_load_waits_and_then_raises(new_cache, threads, slow, load, seen):
    cache = new_cache(limits=Limits(loads=2, wait=0.1))
    cache.get("cached", load)
    running = [threads.submit(cache.get, key, slow) for key in "ab"]
    eventually(lambda: len(slow.started) == 2)
    with pytest.raises(OverloadedError):
        cache.get("c", load)
    assert (cache.get("cached", load), seen["rejected:overloaded"]) == (1, 1)
    slow.release()
    assert [each.result() for each in running] == ["slow"] * 2
    assert cache.get("c", load) == 2


def test_a_load_that_waits_for_a_turn_keeps_nobody_from_its_key(server, new_cache, threads, slow):
    cache = new_cache(limits=Limits(loads=1, wait=600), lock_ttl=600, budget=60)
    outer = threads.submit(cache.get, "top", lambda: [slow(), cache.get("k", lambda: "nested")])
    eventually(lambda: slow.started)
    queued = threads.submit(cache.get, "k", lambda: "queued")
    eventually(lambda: cache._flow._misses._runner.queue._waiting)
    assert not server.exists("unstale:v1:l::k")
    slow.release()
    assert outer.result(30) == ["slow", "nested"]
    assert queued.result(30) in ("nested", "queued")


def test_loads_that_race_for_the_last_turn_wait_without_their_locks(
    server, new_cache, threads, slow
):
    cache = new_cache(limits=Limits(loads=1, wait=600), lock_ttl=600)
    readers = [threads.submit(cache.get, str(n), slow) for n in range(16)]
    eventually(lambda: len(cache._flow._misses._runner.queue._waiting) == 15)
    eventually(lambda: len(server.keys("unstale:v1:l:*")) == 1)
    slow.release()
    assert [reader.result(30) for reader in readers] == ["slow"] * 16


def test_waiting_for_anothers_load_takes_no_turn(new_cache, threads, slow, seen):
    cache = new_cache(limits=Limits(loads=1, wait=0), lock_ttl=60, budget=60)
    readers = [threads.submit(cache.get, "k", slow)]
    eventually(lambda: slow.started)
    readers += [threads.submit(cache.get, "k", slow) for _ in range(8)]
    eventually(lambda: seen["miss"] == 9)
    slow.release()
    assert [reader.result() for reader in readers] == ["slow"] * 9
    assert len(slow.started) == 1


def test_one_tenant_cannot_take_every_turn(new_cache, threads, slow, load):
    cache = new_cache(limits=Limits(wait=0.1, tenant_prefix="tenant:", tenant_loads=1))
    threads.submit(cache.get, "tenant:A:x", slow)
    eventually(lambda: slow.started)
    with pytest.raises(OverloadedError):
        cache.get("tenant:A:y", load)
    assert [cache.get(key, load) for key in ("tenant:B:x", "other")] == [1, 2]


def test_the_circuit_opens_after_failures_and_closes_after_a_success(new_cache, load, skip_ahead):
    cache = new_cache(limits=Limits(failures=2, cooldown=600, failure_types=ZeroDivisionError))
    for error, loader in [(KeyError, {}.popitem)] * 3 + [(ZeroDivisionError, lambda: 1 / 0)] * 2:
        with pytest.raises(error):
            cache.get("k", loader)
    with pytest.raises(CircuitOpenError):
        cache.get("k", load)
    skip_ahead(600)
    assert cache.get("k", lambda: cache.get("inner", load)) == 1
    assert cache.get("next", load) == 2


def test_with_redis_down_reads_load_under_the_cap_and_nothing_raises(new_cache, threads, caplog):
    cache = new_cache(f"redis://:hunter2@{HOST}:{unused_ports(1)[0]}", limits=Limits(loads=3))
    running, peaks = [], []

    def loader():
        running.append(1)
        peaks.append(len(running))
        time.sleep(0.02)
        return running.pop()

    assert list(threads.map(lambda n: cache.get(str(n), loader), range(30))) == [1] * 30
    assert max(peaks) == 3
    assert cache.invalidate(tags=["t"]) is False
    assert cache.refresh("k", loader) == 1
    assert "could not invalidate" in caplog.text
    assert "hunter2" not in caplog.text


def test_a_token_taken_while_redis_is_down_still_reads_the_write(new_cache, cache, load):
    cache.get("k", load)
    token = new_cache(f"redis://{HOST}:{unused_ports(1)[0]}").token()
    assert cache.get("k", load, after=token) == 2


def test_reads_do_not_each_wait_for_a_silent_redis(new_cache, load):
    with socket.create_server((HOST, 0)) as silent:
        cache = new_cache(f"redis://{HOST}:{silent.getsockname()[1]}", timeout=0.1)
        assert [cache.get("k", load) for _ in range(50)] == list(range(1, 51))
        silent.setblocking(False)
        attempts = 0
        with pytest.raises(BlockingIOError):  # noqa: PT012
            while silent.accept():
                attempts += 1
    assert 1 <= attempts <= 3


def test_a_full_redis_still_serves_hits_and_invalidates(server, cache, load):
    cache.get("cached", load)
    load.during = lambda: server.config_set("maxmemory", 1)
    assert [cache.get(key, load) for key in ("new", "new", "cached")] == [2, 3, 1]
    assert not server.keys("unstale:v1:l:*")
    assert cache.invalidate(keys=["cached"])
    assert cache.get("cached", load) == 4


def test_each_kind_of_refusal_is_logged_once(server, new_cache, url, load, caplog):
    server.acl_setuser("blind", enabled=True, nopass=True, commands=["+@all", "-mget"], keys=["*"])
    try:
        blind, cache = new_cache(url.replace("://", "://blind:x@")), new_cache()
        server.config_set("maxmemory", 1)
        assert [each.get("k", load) for each in (blind, cache) * 2] == [1, 2, 3, 4]
    finally:
        server.acl_deluser("blind")
    assert [caplog.text.count(f"a command with {code}") for code in ("NOPERM", "OOM")] == [1, 1]


def test_an_outage_has_one_probe_at_a_time(new_cache, threads, load, monkeypatch):
    monkeypatch.setattr("unstale.cache.drivers.connections._COOLDOWN_S", 0)
    with socket.create_server((HOST, 0)) as silent:
        silent.settimeout(30)
        cache = new_cache(f"redis://{HOST}:{silent.getsockname()[1]}", timeout=20)
        for _ in range(3):
            reader = threads.submit(cache.get, "k", load)
            with silent.accept()[0]:
                if load.calls:  # The first try has failed, so this one is a probe.
                    assert threads.submit(cache.get, "other", int).result(10) == 0
            assert reader.result()


def test_hits_return_after_an_outage(stack, cache, load, seen):
    cache.get("k", load)
    stack.kill("redis")
    assert cache.get("k", load) == 2
    stack.start("redis")
    eventually(lambda: cache.get("k", load) and seen["hit"])
