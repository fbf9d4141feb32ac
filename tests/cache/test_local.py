"""With `local=`, a hit asks Redis nothing, and keeps the same promise."""

import gc
import logging
import os
import sys
import threading
from contextlib import closing
from itertools import chain, repeat
from types import SimpleNamespace

import pytest

from stack.caches import calls
from stack.daemons import eventually
from stack.relay import Relay
from unstale import Cache, Limits, depends_on
from unstale.cache import audit
from unstale.cache.local import LocalCopies

TAGS = ["acct:7"]


@pytest.fixture
def cache(new_cache):
    return new_cache(local=100)


@pytest.fixture
def is_local(seen):
    """Makes one read, and says whether the process served it."""

    def check(read):
        before = seen["hit:local"]
        read()
        return seen["hit:local"] > before

    return check


@pytest.fixture
def read(cache, load, is_local):
    """Its entry has become local, with the value 1."""

    def get(**options):
        return cache.get("balance:7", load, **{"tags": TAGS} | options)

    eventually(lambda: is_local(get))
    return get


def mirrors():
    return [each for each in threading.enumerate() if each.name == "unstale-local"]


def test_a_local_hit_asks_redis_nothing(server, read):
    before = calls(server, "mget")
    assert {read() for _ in range(300)} == {1}
    assert calls(server, "mget") - before < 30  # The mirror asks four times a second.


def test_functions_and_batches_are_served_locally_and_each_caller_owns_its_value(cache, seen):
    @cache.cached("limits:{account}", tags=["acct:{account}"])
    def limits(account: int) -> list[int]:
        return [account]

    def both():
        seen.clear()
        limits(7).append("mine")
        many = cache.get_many(["a", "b"], lambda keys: {key: [key] for key in keys})
        many["a"].append("mine")
        return seen["hit:local"] == 3

    eventually(both)
    assert limits(7) == [7]
    many = cache.get_many(["a", "new", "b"], lambda keys: dict.fromkeys(keys, 0))
    assert list(many.items()) == [("a", ["a"]), ("new", 0), ("b", ["b"])]


@pytest.mark.parametrize("stamp", ["k:balance:7", "t:acct:7", "p:acct:", "p:"])
def test_any_stamp_that_is_deleted_ends_the_copy(server, read, is_local, stamp):
    server.delete(f"unstale:v1:{stamp}")
    eventually(lambda: read() == 2)
    eventually(lambda: is_local(read))
    assert read() == 2


def test_a_tag_that_the_loader_found_counts_too(cache, server, load, is_local):
    def get():
        return cache.get("screen", lambda: (depends_on("cust:3"), load())[1])

    eventually(lambda: is_local(get))
    server.delete("unstale:v1:t:cust:3")
    eventually(lambda: get() == 2)


def test_no_watermark_is_seen_before_a_deletion_that_preceded_it(server, cache, load, is_local):
    """The token can be met only by that watermark, which would also vouch for the old copy."""

    def get(**options):
        return cache.get("balance:7", load, tags=TAGS, **options)

    for expected in range(2, 30):
        eventually(lambda: is_local(get))
        token = cache.token()
        with server.pipeline() as worker:
            worker.delete("unstale:v1:t:acct:7")
            worker.set("unstale:v1:w:bank", f"{int(token[2:]) // 1000 + 51} 250").execute()
        assert get(after=token) == expected


def test_a_copy_outlives_its_budget_only_while_a_watermark_vouches(cache, load, beat, age, seen):
    def get():
        return cache.get("balance:7", load, tags=TAGS, budget=30)

    get()
    age(100)
    beat(ago_ms=20_000)
    eventually(lambda: (get(), seen["hit:local"])[1])
    assert (get(), cache.get("balance:7", load, tags=TAGS, budget=10)) == (1, 2)


def test_a_copy_ends_with_its_ttl(cache, load, is_local):
    def get():
        return cache.get("balance:7", load, ttl=1, jitter=0)

    eventually(lambda: is_local(get))
    first = get()
    eventually(lambda: get() > first)


def test_a_token_and_the_process_s_own_invalidations_apply_at_once(
    cache, new_cache, read, load, is_local
):
    other = new_cache()

    def within_token():
        with cache.after(cache.token()):
            return read()

    ways = [
        lambda: read(after=cache.token()),
        within_token,
        lambda: cache.invalidate(tags=TAGS) and read(),
        lambda: other.invalidate(patterns=["acct:*"]) and read(),
        lambda: cache.refresh("balance:7", load, tags=TAGS),
    ]
    for expected, way in enumerate(ways * 5, 2):
        eventually(lambda: is_local(read))
        assert (way(), read()) == (expected, expected)


def test_a_hold_arrives_by_push(read, unstale, is_local):
    assert unstale("hold", "acct:*", "--for", "600").returncode == 0
    eventually(lambda: read() > 1)
    assert read() < read()
    assert unstale("hold", "acct:*", "--lift").returncode == 0
    eventually(lambda: is_local(read))


@pytest.mark.parametrize(
    "options", [{"tags": ["acct:7", "cust:3"]}, {"version": 2}, {"source": "shop"}, {"budget": 0}]
)
def test_a_call_on_other_terms_gets_no_copy(read, options):
    assert read(**options) == 2


def test_transactions_and_loaders_ask_redis(cache, server, read, is_local):
    for block in (cache.snapshot, cache.bypass):
        with block():
            assert not is_local(read)
    assert cache.get("outer", read) == 1
    cache.invalidate(tags=TAGS)
    assert cache.get("outer", lambda: "reloaded") == "reloaded"


def test_a_copy_stays_while_other_keys_miss(cache, read, is_local):
    for number in range(50):
        cache.get(f"balance:{number + 100}", list, tags=TAGS)
        assert is_local(read)


@pytest.mark.parametrize("command", ["FLUSHALL", "CLIENT KILL TYPE normal"])
def test_a_flush_or_a_break_ends_every_copy(server, read, is_local, command):
    server.execute_command(*command.split())
    server.delete("unstale:v1:t:acct:7")
    eventually(lambda: read() > 1)
    eventually(lambda: is_local(read))


def test_a_swapped_database_ends_every_copy_though_redis_pushes_nothing(server, read):
    server.swapdb(0, 5)
    eventually(lambda: read() > 1, 10)


def test_a_second_of_silence_ends_every_copy(stack, new_cache, load, is_local, skip_ahead):
    with closing(Relay(stack.ports.redis)) as relay:
        cache = new_cache(f"redis://127.0.0.1:{relay.port}", local=10, budget=None, timeout=0.5)
        eventually(lambda: is_local(lambda: cache.get("k", load)))
        first = cache.get("k", load)
        relay.flowing.clear()
        skip_ahead(1)
        assert cache.get("k", load) > first


@pytest.mark.parametrize(
    ("options", "kept"),
    [({"local": 3}, 3), ({"local": 100, "limits": Limits(local_bytes=100_000)}, 9)],
)
def test_the_copies_are_bounded_and_a_used_one_stays(new_cache, seen, is_local, options, kept):
    cache = new_cache(**options)

    def get(key, size=10_000):
        return lambda: cache.get(key, lambda: bytes(size))

    for number in range(20):
        eventually(lambda: is_local(get(f"k{number}")))  # noqa: B023
    copies = (getattr(cache, "_cache", cache))._flow.local._copies
    assert len(copies) == kept
    for number in range(20):
        eventually(lambda: is_local(get("k19")))
        get(f"once{number}")(), get(f"once{number}")()
        assert "k19" in copies
    assert len(copies["k19"].values) <= kept + 3  # It has a stamp for each key, and three more.


def test_where_tracking_is_refused_hits_are_ordinary_and_the_log_says_so_once(
    server, url, new_cache, load, seen, caplog
):
    server.execute_command(
        *["ACL", "SETUSER", "old", "on", ">hunter2", "~*", "+@all", "-client|tracking"]
    )
    cache = new_cache(url.replace("://", "://old:hunter2@"), local=10)
    with caplog.at_level(logging.WARNING, "unstale"):
        eventually(lambda: (cache.get("k", load), "client|tracking" in caplog.text)[1])
        assert {cache.get("k", load) for _ in range(20)} == {1}
    assert (caplog.text.count("local= is off"), seen["hit:local"]) == (1, 0)
    assert "hunter2" not in caplog.text
    server.acl_deluser("old")


def test_local_hits_are_audited(new_cache, load, seen, beat, age):
    cache = new_cache(local=10, audit=0.2, budget=1)
    cache.get("k", load)
    age(5)
    eventually(lambda: (beat(), cache.get("k", load), seen["hit:local"] > 5)[2])
    before = load.calls
    eventually(lambda: (beat(), cache.get("k", load), load.calls > before)[2])


def test_every_key_of_a_local_batch_is_audited(new_cache, seen, monkeypatch):
    cache, loads = new_cache(local=10, audit=0.5), []
    draws = SimpleNamespace(random=lambda: 0.9)
    monkeypatch.setattr(audit, "_random", draws)

    def local_hits():
        seen.clear()
        cache.get_many(["a", "b"], lambda keys: loads.append(keys) or dict.fromkeys(keys, 1))
        return seen["hit:local"]

    eventually(lambda: local_hits() == 2)
    draws.random = chain([0.1], repeat(0.9)).__next__  # Only the first key is picked.
    assert (local_hits(), loads[1:]) == (1, [["a"]])


def test_invalidating_does_not_fail_while_another_thread_makes_a_cache(url):
    """The tracer stands for a thread that gets a turn at every step of the invalidation."""
    caches = [Cache(url, local=1) for _ in range(2)]

    def make_one(*_):
        if len(caches) < 200:
            caches.append(Cache(url, local=1))

    tracer = sys.gettrace()
    sys.settrace(make_one)
    try:
        LocalCopies.note_invalidation()
    finally:
        sys.settrace(tracer)
    assert len(caches) > 3


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_keeps_copies_of_its_own(url, server, load):
    seen = []
    with Cache(url, local=10, budget=None, observer=seen.append) as cache:

        def becomes_local():
            return eventually(lambda: (cache.get("k", load), seen[-1].cause == "local")[1], 10)

        becomes_local()
        if not (child := os.fork()):
            try:
                server.delete("unstale:v1:k:k")
                os._exit(0 if cache.get("k", load) == 2 and becomes_local() else 1)
            finally:
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0
        eventually(lambda: cache.get("k", load) == 2)
        becomes_local()


@pytest.mark.parametrize("is_closed", [True, False])
def test_the_thread_ends_with_its_cache(url, is_closed):
    eventually(lambda: not mirrors())
    cache = Cache(url, local=10, budget=None)
    eventually(lambda: (cache.get("k", list), mirrors())[1])
    if is_closed:
        cache.close()
    else:
        del cache
        gc.collect()
    eventually(lambda: not mirrors())


@pytest.mark.parametrize(
    ("local", "error"), [(-1, ValueError), (1.5, TypeError), (True, TypeError), ("9", TypeError)]
)
def test_local_is_a_count(url, local, error):
    with pytest.raises(error, match="local must be"):
        Cache(url, local=local)


def test_local_needs_a_url(server):
    with pytest.raises(ValueError, match="local needs a URL"):
        Cache(server, local=10)
