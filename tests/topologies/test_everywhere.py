"""What must work on every shape of Redis."""

import asyncio
import json
from itertools import count

import pytest

from stack.caches import plain_keys, put
from stack.daemons import eventually
from unstale import AsyncCache, Cache, depends_on, resources
from unstale.store.checkpoint import Advance
from unstale.store.client import Store
from unstale.store.layout import Layout
from unstale.store.names import Names

COVERS = [{"kind": kind, "shape": "acct:*", "prefix": "acct:"} for kind in ("tag", "key")]
KEYS = [f"entry:{number}" for number in range(64)]


def beat(shape, seq):
    at = {"seq": seq, "ms": Store(shape.url, Layout()).now_ms()}
    return {"v": 1, "source": "bank", "tags": [], "beat": at, "covers": COVERS}


def loader():
    calls = count(1)
    return lambda keys: dict.fromkeys(keys, next(calls))


def test_the_worker_and_the_commands(shape, server, topic, start_worker, unstale, tmp_path):
    worker = start_worker(budget=600, decision_log=1)
    topic.publish([beat(shape, 1)])
    eventually(lambda: worker.status("/freshz") == 200 and worker.logged("swept"))
    cache, load = Cache(shape.url, source="bank", budget=600), loader()

    def versions():
        return set(cache.get_many(KEYS, load, tags=["cust:3"]).values())

    def report(*arguments):
        return json.loads(unstale(*arguments, "--json", UNSTALE_TOPIC=topic.name).stdout)

    assert versions() == versions() == {1}
    put(server, "a", "b", tags=["cust:3"])
    put(server, *(f"many:{number}" for number in range(1300)), tags=["big"])
    put(server, "exact", "acct:1", "acct:2", "acct:2:login", "tag:not-a-set")
    assert report("explain", "a")["plain"]["tags"] == ["cust:3"]
    assert report("explain", KEYS[0], "--budget", "600")["read"]["hit"]
    assert report("purge", "--tag", "big", "--dry-run")["keys"] == 1300

    names = {"tags": ["cust:3", "big", "not-a-set"], "keys": ["exact"], "patterns": ["acct:*"]}
    topic.publish([{"v": 1, "source": "bank", **names}])
    eventually(lambda: plain_keys(server) == {"acct:2:login", "tag:not-a-set"})
    assert min(versions()) > 1
    assert worker.logged("decision")[0]["keys_deleted"] == 503
    store = Store(shape.url, Layout())
    eventually(lambda: store.checkpoint(topic.name, 0).fields["offset"] == "2")
    eventually(lambda: store.gauges()["drains"] == store.gauges()["sweeps"] == 0)
    assert worker.stop() == 0

    put(server, "exact", "acct:5")
    assert (report("replay", "--since", "1h")["keys"], server.exists("exact")) == (2, 0)
    put(server, "acct:6", "acct:7")
    assert report("purge", "--pattern", "acct:*")["keys"] == 2
    assert [hop["state"] for hop in report("status")["hops"] if hop["hop"] == "redis"] == ["ok"]
    of_redis = [each for each in report("doctor")["findings"] if each["check"].startswith("redis")]
    assert len(of_redis) == 3 + shape.is_cluster
    assert [each["check"] for each in of_redis if each["status"] != "ok"] == ["redis.ttl"]
    (tmp_path / "loaders.py").write_text("def load(key): return 'cached'")
    put(server, "acct:8")
    audit = unstale("audit", "--loader", "loaders:load", "--pattern", "acct:*")
    assert audit.returncode == 0, audit.stderr


def test_the_library(shape, server, unstale):
    cache, load = Cache(shape.url, budget=None), loader()
    put(server, "plain", tags=["t"])
    assert cache.get_many(KEYS, load, tags=["t"]) == dict.fromkeys(KEYS, 1)

    async def read():
        async with AsyncCache(shape.url, budget=None) as other:
            assert await other.token() > "1.1"
            return set((await other.get_many(KEYS, load, tags=["t"])).values())

    assert asyncio.run(read()) == {1}
    assert cache.invalidate(tags=["t"])
    assert (asyncio.run(read()), plain_keys(server)) == ({2}, set())

    def late():
        depends_on("late")
        return cache.get(KEYS[0], lambda: "inner", tags=["t"])

    assert cache.get("outer", late) == cache.get("outer", lambda: "again") == 2
    assert cache.invalidate(tags=["t"])
    assert cache.get("outer", late) == "inner"

    assert unstale("hold", "entry:*", "--for", "60").returncode == 0
    assert [asyncio.run(read()) for _ in range(2)] == [{3}, {4}]


def test_the_fill_scripts(shape, server):
    store = Store(shape.url, Layout())

    def call(name, keys, *arguments):
        return server.eval(resources.script(name), len(keys), *keys, *arguments)

    assert call("fill", ["{7}:balance", "tag:{7}"], "1", 60_000) == "OK"
    assert call("join", ["tag:t"], "elsewhere", 60_000) == "OK"
    server.set("elsewhere", 1)
    assert call("join", ["tag:t"], "elsewhere", 1) == "OK"
    assert server.pttl("tag:t") > 30_000
    assert store.invalidate(found=(["tag:{7}", "tag:t"], ())).deleted == 2
    assert plain_keys(server) == set()
    epochs = dict.fromkeys(KEYS, 7)
    assert store.invalidate(Names(epochs=epochs)).raised == epochs


@pytest.mark.parametrize("shape", ["tls"], indirect=True)
def test_an_untrusted_certificate_is_one_line_without_the_password(shape, unstale):
    done = unstale("purge", "--key", "k", UNSTALE_REDIS_URL=shape.url.partition("?")[0])
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "CERTIFICATE_VERIFY_FAILED" in done.stderr
    assert "password" not in done.stderr


@pytest.mark.parametrize("shape", ["tls"], indirect=True)
@pytest.mark.parametrize(
    ("option", "is_accepted"),
    [("", False), ("&ssl_check_hostname=false", True), ("&ssl_cert_reqs=none", True)],
)
def test_a_certificate_for_another_host_is_refused_unless_the_url_allows_it(
    shape, option, is_accepted
):
    url = shape.url.replace("127.0.0.1", "localhost") + option

    async def invalidate():
        async with AsyncCache(url, timeout=10) as cache:
            return await cache.invalidate(tags=["t"])

    with Cache(url, timeout=10) as cache:
        assert [cache.invalidate(tags=["t"]), asyncio.run(invalidate())] == [is_accepted] * 2


@pytest.mark.parametrize("names", [{"keys": {"ours", "theirs"}}, {"tags": {"t"}}])
def test_a_name_outside_the_accounts_keys_stops_no_other(shape, server, names):
    patterns = ["~unstale:*", "~tag:*", "~ours"]
    for node in shape.nodes():
        node.execute_command("ACL", "SETUSER", "narrow", "on", ">password", "+@all", *patterns)
    store = Store(shape.url.replace("unstale:", "narrow:"), Layout())
    put(server, "ours", "theirs", tags=["t"])
    last_pass = store.checkpoint("topic", 0), Advance({"offset": "1"})
    tally = store.invalidate(Names(**names, epochs={"epoch": 1}), last_pass=last_pass)
    assert tally.forbidden == {b"theirs", "epoch"}
    assert (server.exists("ours"), server.exists("theirs")) == (0, 1)
    assert store.checkpoint("topic", 0).fields == {"offset": "1"}
    assert not Cache(shape.url.replace("unstale:", "narrow:")).invalidate(keys=["theirs"])


def test_local_copies_follow_every_primary(shape):
    seen, load = [], loader()

    def local_versions():
        seen.clear()
        versions = set(cache.get_many(KEYS, load, tags=["cust:3"]).values())
        return all(each.cause == "local" for each in seen) and versions

    with Cache(shape.url, budget=None, local=100, observer=seen.append) as cache:
        assert eventually(local_versions) == {1}
        Store(shape.url, Layout()).invalidate(Names(tags={"cust:3"}))
        eventually(lambda: min(local_versions() or [0]) > 1)


def test_a_first_pass_reaches_entries_at_once_and_the_last_those_that_inherited_a_key(shape):
    def outer(key):
        return cache.get(key, lambda: cache.get("inner", lambda: next(loads)))

    store, load, loads = Store(shape.url, Layout()), loader(), count()
    with Cache(shape.url, budget=None) as cache:
        for version, names in enumerate([Names(keys=set(KEYS)), Names({"cust:3"}), Names()], 1):
            assert set(cache.get_many(KEYS, load, tags=["cust:3"]).values()) == {version}
            store.invalidate_early(names)
        store.invalidate(Names(keys=set(KEYS)))
        assert set(map(outer, KEYS)) == {0}
        store.invalidate(Names(keys={"inner"}))
        assert set(map(outer, KEYS)) == {1}
