"""Redis's clock was ahead, or the URL leads to a replica, and no worker is there to mend it."""

import pytest

from stack.daemons import eventually
from stack.ports import HOST
from stack.redises import Single


def test_a_watermark_in_the_future_vouches_for_nothing(cache, load, server, age, beat, caplog):
    cache.get("k", load)
    age(61)
    server.set("unstale:v1:w:bank", f"{(server.time()[0] + 3600) * 1000} 250")
    assert cache.get("k", load) == 2
    assert "clock has stepped" in caplog.text
    age(61)
    beat()
    assert cache.get("k", load) == 2


def test_nor_does_it_once_its_time_has_come(new_cache, load, server, age):
    cache = new_cache(clock_skew=0)
    cache.get("k", load)
    age(61)

    def is_seen_ahead():
        """A busy machine may take until the watermark's time, so the test may try again."""
        server.set("unstale:v1:w:bank", f"{(at_ms := now_ms() + 200)} 250")
        cache.get("other", int)
        return now_ms() < at_ms - 100 and at_ms

    def now_ms():
        seconds, microseconds = server.time()
        return seconds * 1000 + microseconds // 1000

    at_ms = eventually(is_seen_ahead)
    eventually(lambda: now_ms() > at_ms)
    assert cache.get("k", load) == 2


@pytest.mark.parametrize("is_invalidated", [False, True])
@pytest.mark.parametrize("options", [{}, {"stale": 60}, {"budget": None}])
def test_an_entry_from_the_future_is_replaced(cache, load, age, options, is_invalidated):
    cache.get("k", load)
    age(-3600)
    cache.invalidate(keys=["k"] * is_invalidated)
    assert [cache.get("k", load, **options), cache.get("k", load, **options)] == [2, 2]


@pytest.fixture(scope="module")
def replicated(tmp_path_factory):
    """Gives a primary, and a replica that takes writes."""
    folder = tmp_path_factory.mktemp("replicated")
    with Single(folder) as primary, Single(folder) as replica:
        primary.node(primary.primary).config_set("repl-diskless-sync-delay", 0)
        replica.node(replica.primary).config_set("replica-read-only", "no")
        replica.node(replica.primary).replicaof(HOST, primary.primary)
        eventually(lambda: primary.is_in_step(primary.primary, replica.primary))
        yield primary, replica


@pytest.mark.parametrize("protocol", [2, 3])
def test_no_watermark_vouches_for_an_entry_on_a_writable_replica(
    new_cache, replicated, load, caplog, protocol
):
    primary, replica = (each.node(each.primary) for each in replicated)
    replica.flushall()
    cache = new_cache(f"{replicated[1].url}?protocol={protocol}", clock_skew=0)
    assert [cache.get("k", load), cache.get("k", load)] == [1, 1]
    token = cache.token()
    primary.unlink("unstale:v1:k:k")  # As a released worker does. Redis does not replicate it.

    def has_watermark_passed():
        seconds, microseconds = primary.time()
        primary.set("unstale:v1:w:bank", f"{seconds * 1000 + microseconds // 1000} 250")
        at_ms = int((replica.get("unstale:v1:w:bank") or "0").split()[0])
        return at_ms * 1000 > int(token.partition(".")[2])

    eventually(has_watermark_passed)
    assert cache.get("k", load, after=token) == 2
    assert caplog.text.count("is a replica") == 1
