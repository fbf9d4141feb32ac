import pytest
import redis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from unstale import resources

edges = st.sampled_from([-(2**63), -10, 0, 9, 2**53, 2**63, 2**64 - 3])
versions = st.builds(int.__add__, edges, st.integers(-2, 2)) | st.integers(-(2**63), 2**64 - 1)


def raise_to(server, version):
    return server.eval(resources.script("raise"), 1, "epoch", version)


@settings(
    max_examples=3 * settings().max_examples,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
@given(old=versions, new=versions)
def test_the_greater_wins_to_the_last_bit(server, old, new):
    server.set("epoch", old)
    assert (raise_to(server, new), server.get("epoch")) == (new > old, str(max(old, new)))


def test_it_keeps_a_ttl_replaces_what_is_no_integer_and_works_when_full(server):
    server.sadd("epoch", "not a number")
    server.expire("epoch", 600)
    server.config_set("maxmemory", 1)
    assert (raise_to(server, -5), server.get("epoch")) == (1, "-5")
    assert server.ttl("epoch") > 500
    with pytest.raises(redis.ResponseError, match="an integer"):
        raise_to(server, "1.5")
