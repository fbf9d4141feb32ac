"""A primary is replaced by a replica that missed its last writes; slots move under load."""

import signal
from contextlib import suppress
from itertools import count

import pytest

from stack.caches import put
from stack.daemons import eventually
from stack.redises import Single
from unstale import Cache
from unstale.errors import UnavailableError
from unstale.store.client import Store
from unstale.store.layout import Layout, bucket_of, slot_of
from unstale.store.names import Names

on_cluster = pytest.mark.parametrize("shape", ["cluster"], indirect=True)
KEYS = [f"key:{number}" for number in range(64)]


def await_offset(store, topic, offset):
    def has_reached():
        try:
            return store.checkpoint(topic.name, 0).fields.get("offset") == str(offset)
        except UnavailableError:
            return False

    eventually(has_reached, 60)


@pytest.mark.parametrize("shape", ["sentinel", "cluster"], indirect=True)
def test_deletes_that_a_failover_loses_are_replayed(shape, server, topic, start_worker):
    servers, store = shape.servers, Store(shape.url, Layout())
    worker, cache = start_worker(), Cache(shape.url, budget=None)
    put(server, *KEYS, tags=["t"])
    cache.get_many(KEYS, lambda keys: dict.fromkeys(keys, "old"), tags=["t"])
    cache.get_many([f"spared:{key}" for key in KEYS], lambda keys: dict.fromkeys(keys, "old"))
    primary = servers.owner("tag:t") if shape.is_cluster else servers.primary
    replica = servers.replicas[primary] if shape.is_cluster else servers.replica
    servers.cut_replication(primary, replica)

    topic.publish([{"v": 1, "tags": ["t"]}])
    await_offset(store, topic, 1)
    worker.process.send_signal(signal.SIGSTOP)  # So that the test sees what was lost.
    servers.fail_over(*[primary] * shape.is_cluster)
    server = shape.client()
    assert server.exists(*KEYS)
    worker.process.send_signal(signal.SIGCONT)

    await_offset(store, topic, 1)
    assert not server.exists(*KEYS)

    def read(keys, **options):
        return set(
            cache.get_many(keys, lambda some: dict.fromkeys(some, "new"), **options).values()
        )

    eventually(lambda: read([f"spared:{key}" for key in KEYS]) == {"old"})
    assert read(KEYS, tags=["t"]) == {"new"}


@on_cluster
def test_a_bucket_and_its_entries_move_to_another_node(shape, topic, start_worker):
    servers, store = shape.servers, Store(shape.url, Layout())
    start_worker()
    cache, calls = Cache(shape.url, budget=None), count(1)
    slot = bucket_of("k", store.buckets).slot
    home = servers.owner(slot)
    assert cache.get("k", calls.__next__, tags=["t"]) == cache.get("k", int, tags=["t"]) == 1

    servers.move(slot, next(each for each in servers.primaries if each != home))
    assert cache.get("k", int, tags=["t"]) == 1

    def midway():
        topic.publish([{"v": 1, "tags": ["t"]}])
        assert cache.get("k", lambda: "loaded", tags=["t"]) == "loaded"

    servers.move(slot, home, midway)
    await_offset(store, topic, 1)
    assert cache.get("k", calls.__next__, tags=["t"]) == 2


@on_cluster
def test_plain_keys_are_followed_while_their_slot_moves_and_a_scan_says_so(shape, server):
    servers, store = shape.servers, Store(shape.url, Layout())
    keys, slot = [f"{{a}}{number}" for number in range(20)], slot_of("a")
    put(server, *keys, tags=["t"])
    home = servers.owner(slot)

    def midway():
        with pytest.raises(UnavailableError, match="slots moved"):
            list(store.scan(b""))
        assert store.invalidate(Names(tags={"t"})).deleted == 20

    servers.move(slot, next(each for each in servers.primaries if each != home), midway)
    assert not server.exists(*keys)
    servers.move(slot, home)


@on_cluster
def test_buckets_are_spread_over_the_primaries(shape):
    owners = [shape.servers.owner(each.slot) for each in Store(shape.url, Layout()).buckets]
    assert sorted(map(owners.count, set(owners))) == [5, 5, 6]


@on_cluster
def test_a_plain_url_to_a_cluster_says_what_to_write(shape, unstale):
    url = f"redis://127.0.0.1:{shape.servers.primaries[0]}"
    done = unstale("purge", "--tag", "t", UNSTALE_REDIS_URL=url)
    assert done.returncode == 1
    assert "redis+cluster://" in done.stderr


@pytest.mark.parametrize("shape", ["sentinel"], indirect=True)
def test_a_dead_sentinel_is_passed_over_and_a_wrong_service_is_named(shape, unstale):
    first = shape.servers.sentinels[0]
    shape.servers.kill(first)
    assert unstale("purge", "--tag", "t").returncode == 0
    shape.servers.revive(first)
    done = unstale("purge", "--tag", "t", UNSTALE_REDIS_URL=shape.url.replace("/cache/", "/cash/"))
    assert "knows no service cash" in done.stderr


@on_cluster
def test_an_outer_entry_is_not_vouched_for_by_a_bucket_ahead_of_its_inner_one(shape, server):
    store = Store(shape.url, Layout())
    cache = Cache(shape.url, source="bank", clock_skew=0, covered=["t"])
    ahead, behind = bucket_of("outer", store.buckets), bucket_of("inner", store.buckets)
    assert ahead != behind
    row = ["old"]

    def read(**options):
        return cache.get("outer", lambda: cache.get("inner", lambda: row[0], tags=["t"]), **options)

    assert cache.get("inner", lambda: row[0], tags=["t"]) == "old"
    row[0], token = "new", cache.token()
    server.delete(ahead.key("t:t"))  # The invalidation has reached only one bucket.
    assert read() == "old"
    eventually(lambda: store.now_ms() * 1000 > int(token.partition(".")[2]))
    server.set(ahead.key("w:bank"), f"{store.now_ms()} 250")
    assert read(after=token) == "new"


@on_cluster
def test_a_primary_that_refuses_leaves_no_lock_on_the_others(shape, server):
    full = shape.servers.node(shape.servers.primaries[0])
    full.config_set("maxmemory", 1)
    try:
        assert Cache(shape.url).get_many(KEYS, lambda keys: dict.fromkeys(keys, 1))[KEYS[0]] == 1
    finally:
        full.config_set("maxmemory", 0)
    assert [key for key in server.scan_iter("unstale:*", count=1000) if "}:l:" in key] == []


@pytest.mark.parametrize("shape", ["sentinel"], indirect=True)
def test_a_primary_that_has_lost_its_replicas_is_left_for_the_sentinels_choice(shape, tmp_path):
    with Single(tmp_path) as isolated:
        isolated.node(isolated.primary).config_set("min-replicas-to-write", 1)
        sentinels = list(map(shape.servers.node, shape.servers.sentinels))
        # The first sentinel is cut off with it, and still takes it for the primary.
        for sentinel, port in zip(
            sentinels, [isolated.primary, shape.servers.primary], strict=False
        ):
            sentinel.sentinel_monitor("split", "127.0.0.1", port, 9)
        store = Store(shape.servers.url.replace("/cache/", "/split/"), Layout())

        def is_written():
            with suppress(UnavailableError):
                return store.lease(["l"], "me", 1000)

        assert not is_written()
        eventually(is_written)
        for sentinel in sentinels[:2]:
            sentinel.sentinel_remove("split")
