from urllib.parse import quote, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st
from redis.connection import parse_url
from redis.crc import key_slot

from unstale import urls
from unstale.store.checkpoint import Checkpoint
from unstale.store.layout import SLOTS, Layout, slot_of
from unstale.transport import discovery

hosts = st.sampled_from(["a", "redis-0.cache.svc", "10.0.0.1", "[::1]"])
places = st.lists(st.tuples(hosts, st.integers(1, 65535)), min_size=1, max_size=3, unique=True)
words = st.text(min_size=1)


@given(st.sampled_from(["redis", "REDISS"]), places, words, words, words, st.integers(0, 15))
def test_every_part_reaches_the_server_that_it_is_for(scheme, seeds, password, its, service, db):
    listed = ", ".join(f"{host}:{port}" for host, port in seeds)
    rest = f"u:{quote(password, safe='')}@{listed}/{quote(service, safe='')}/{db}"
    found = urls.topology(f"{scheme}+sentinel://{rest}?sentinel_password={quote(its, safe='')}")
    primary, sentinel = parse_url(found.url("primary:1")), parse_url(found.url(found.seeds[0]))
    assert (found.service, len(found.seeds)) == (service, len(seeds))
    assert (primary["password"], primary["db"], primary["port"]) == (password, db, 1)
    assert (sentinel["password"], sentinel["port"]) == (its, seeds[0][1])
    assert "db" not in sentinel
    assert urlsplit(found.url("primary:1")).scheme == scheme.lower()
    assert repr(found) == repr(urls.topology(f"{scheme}+sentinel://{rest.partition('@')[2]}"))


@given(
    st.sampled_from(["redis://", "redis+cluster://", "rediss+sentinel://"]),
    st.text("ah1:/@,?#[]=&% ", max_size=16),
)
def test_any_text_is_a_topology_or_a_remedy_that_does_not_repeat_it(start, rest):
    try:
        found = urls.topology(f"{start}:hunter2@{rest}")
    except ValueError as error:
        said = str(error)
    else:
        said = repr(found)
    assert "hunter2" not in said


@pytest.mark.parametrize(
    ("url", "remedy"),
    [
        ("redis+cluster://a,b/3", "only database 0"),
        ("redis+cluster://a?buckets=0", "from 1 to 256"),
        ("redis+cluster://a,,b", "host1:6379,host2"),
        ("redis+cluster://a:99999", "host1:6379,host2"),
        ("redis+cluster://user:1234?x@host", "percent-encode"),
        ("redis+sentinel://a,b", "/service/0"),
        ("redis+sentinel://:pass/word@a/service", "percent-encode"),
    ],
)
def test_a_mistake_has_its_remedy(url, remedy):
    with pytest.raises(ValueError, match=remedy):
        urls.topology(url)


@given(st.text("{}ab", max_size=8) | st.text())
def test_slots_are_those_of_redis_py(key):
    assert slot_of(key) == key_slot(key.encode())


@pytest.mark.parametrize("count", [1, 3, 16, 256])
def test_each_bucket_has_its_own_share_of_the_slots(count):
    buckets = Layout().buckets(count)
    assert [slot_of(each.key("{x}")) * count // SLOTS for each in buckets] == list(range(count))
    assert all(slot_of(each.key("k")) == each.slot for each in buckets)


def test_a_checkpoint_is_that_of_the_bucket_furthest_behind():
    ahead = {"offset": "10", "topic_id": "t", "beat:bank": "5 5 0", "revision": "a"}
    behind = {"offset": "9", "topic_id": "t", "beat:bank": "4 4 0"}
    assert Checkpoint.of("c", [ahead, behind]) == Checkpoint("c", ["a", ""], behind, is_whole=True)
    lacking = Checkpoint.of("c", [ahead, {}])
    assert (lacking.fields, lacking.is_whole) == ({"offset": "10", "topic_id": "t"}, False)
    assert Checkpoint.of("c", [ahead, behind | {"topic_id": "u"}]).fields["topic_id"] not in "tu"


def test_a_node_is_believed_only_if_it_is_with_the_majority_and_knows_its_hosts():
    def read(info, host):
        slots = [[9, 16383, [b"::1", 2], [b"?", 3]], [0, 8, [host, 1], [b"replica", 4]]]
        return discovery.from_cluster(info, slots, told_by="seed:1")

    primaries = [0, 9], ["seed:1", "[::1]:2"]
    assert read(b"cluster_state:ok", None) == (primaries, ["seed:1", "replica:4", "[::1]:2"])
    with pytest.raises(ValueError, match="is down"):
        read(b"cluster_state:fail", b"a")
    with pytest.raises(ValueError, match="announces no host"):
        read(b"cluster_state:ok", b"?")
    with pytest.raises(ValueError, match="cannot reach"):
        discovery.from_sentinel([b"ip", b"a", b"port", b"1", b"flags", b"s_down,master"], "s", "")
