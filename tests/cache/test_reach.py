"""Tests names that nothing invalidates. The partition's worker announces the rules."""

import enum
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from decimal import Decimal
from uuid import UUID

import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client import CollectorRegistry

from stack.caches import calls
from stack.daemons import eventually
from tests.worker.listed_topic import PARTITION, ListedTopic
from unstale import Cache, UnreachableNameError, depends_on, name
from unstale.cache.shapes import Shape, guess_shape
from unstale.events.intake import Intake
from unstale.prometheus import PrometheusObserver
from unstale.rules.matcher import Matcher
from unstale.rules.sweeps import Sweep
from unstale.store.client import Store
from unstale.store.layout import Layout
from unstale.worker.partition import PartitionWorker
from unstale.worker.passes import Passes

BANK = ["tag acct:*", "tag cust:*", "tag rates", "key acct:balance:*:*", "key file:**"]
ID = UUID("a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11")


class Kind(enum.Enum):
    DEBIT = "d"


@pytest.fixture
def announce(url):
    """Has a worker apply a source's rules, each a kind and a shape, without a beat."""
    log = ListedTopic()
    worker = PartitionWorker(log, Passes(Store(url, Layout()), Intake(), 0), PARTITION, now=0)

    def apply(rules=BANK, source="bank"):
        covers = [
            {"kind": kind, "shape": shape, "prefix": shape.partition("*")[0], "rule": "r"}
            for kind, _, shape in (each.partition(" ") for each in rules)
        ]
        log.publish({"source": source, "tags": [], "covers": covers})
        log.deliver(worker, now=0)
        worker.settle(now=1)

    return apply


@pytest.fixture
def new_cache(new_cache, announce, beat):
    announce()
    beat()
    return lambda **options: new_cache(**{"covered": []} | options)


@pytest.fixture
def is_vouched_for(age, beat):
    """Says whether the entry that a read stores outlives its budget."""

    def ask(cache, key, load=lambda: "first", **options):
        cache.get(key, load, **options)
        age(61)
        beat()
        return cache.get(key, lambda: "second", **options) != "second"

    return ask


@pytest.mark.parametrize(
    ("key", "tags", "said"),
    [
        ("page:4", ["account:4"], "tag 'account:4'.*nearest template is the tag 'acct:\\*'"),
        ("page:4", ["acct:{id}"], "the tag 'acct:\\*'; a placeholder seems not"),
        ("page:4", [f"acct:{(4,)}"], "the tag 'acct:\\*'"),
        ("page:4", ["acct:balance:4:EUR"], "the key 'acct:balance:\\*:\\*' spells this name"),
        ("page:4", ["acct:a:b"], "needs \\|any"),
        ("page:4", ["rate"], "the tag 'rates'"),
        ("acct:4", [], "key 'acct:4', and it has no tag.*the tag 'acct:\\*'"),
        ("acct:balanse:4:EUR", [], "the key 'acct:balance:\\*:\\*'"),
    ],
)
def test_an_entry_that_nothing_reaches_is_reported_and_lasts_one_budget(
    new_cache, is_vouched_for, server, caplog, seen, key, tags, said
):
    with pytest.raises(UnreachableNameError, match=said) as raised:
        new_cache(strict=True).get(key, int, tags=tags)
    assert not server.keys("unstale:v1:[el]:*")
    assert not is_vouched_for(new_cache(), key, tags=tags)
    assert caplog.messages == [f"{raised.value} Until then its entry lasts one budget."]
    assert (seen["unreachable:key"], seen["unreachable:tag"]) == (3, 3 * len(tags))


@pytest.mark.parametrize(
    ("key", "tags"),
    [
        ("page:4", ["acct:4", "rates"]),
        ("page:4", ["acct:2026-03-01T09:30:00Z", "acct:", "acct:a\nb", "acct:a:" + "b" * 2000]),
        ("acct:balance:4:EUR", []),
        ("file:a:b", []),
    ],
)
def test_a_name_that_a_rule_spells_is_vouched_for(new_cache, is_vouched_for, key, tags):
    assert is_vouched_for(new_cache(strict=True), key, tags=tags)


def test_a_bad_tag_beside_a_good_one_is_only_reported(new_cache, is_vouched_for, caplog):
    assert is_vouched_for(new_cache(), "page", tags=["acct:4", "mine:4"])
    assert ("'mine:4'" in caplog.text, "one budget" in caplog.text) == (True, False)
    with pytest.raises(UnreachableNameError, match="mine:4"):
        new_cache(strict=True).get("other", lambda: depends_on("mine:4"), tags=["acct:4"])


def test_found_and_inherited_names_count(new_cache, is_vouched_for, age):
    cache = new_cache(strict=True)

    def inner():
        return cache.get("in", int, tags=["acct:4"])

    inner()
    age(1)
    assert is_vouched_for(cache, "outer", inner)
    cache.get("found", lambda: depends_on("acct:4"))
    lenient = new_cache()
    lenient.get("bad", int)
    age(1)
    assert not is_vouched_for(lenient, "over bad", lambda: lenient.get("bad", int))


def test_a_batchs_keys_are_judged_one_by_one(new_cache, age, beat):
    cache, tags = new_cache(), {"a": ["acct:1"], "b": ["account:2"], "file:c": []}
    cache.get_many(list(tags), lambda keys: dict.fromkeys(keys, 1), tags=tags)
    age(61)
    beat()
    found = cache.get_many(list(tags), lambda keys: dict.fromkeys(keys, 2), tags=tags)
    assert found == {"a": 1, "b": 2, "file:c": 1}


def test_each_shape_is_logged_once_for_each_cache_and_every_load_is_counted(new_cache, caplog):
    registry = CollectorRegistry()
    observer = PrometheusObserver(registry)
    for version in range(2):
        cache = new_cache(observer=observer, version=version)
        for tag in ("account:4", "account:alice", "account:5", "order:4"):
            cache.get(f"k:{tag}", int, tags=[tag], label="page")
    assert len(caplog.messages) == 4
    labels = {"template": "page", "cause": "tag"}
    assert registry.get_sample_value("unstale_cache_unreachable_names_total", labels) == 8


@pytest.mark.parametrize(
    ("names", "shape"),
    [
        (["acct:balance:7:EUR", "acct:balance:8:USD"], "acct:balance:*:*"),
        (["user:ann:page", "user:bob:page"], "user:*:*"),
        (["user-7", "user-a8"], "user-*"),
        ([str(ID), "7"], "*"),
    ],
)
def test_names_that_differ_in_their_values_have_one_shape(names, shape):
    assert set(map(guess_shape, names)) == {shape}


@pytest.mark.parametrize("covered", ["order:{id}", "order:*", "ord*", "order:4", "*"])
def test_the_user_may_declare_a_name_covered(new_cache, is_vouched_for, covered):
    cache = new_cache(strict=True, covered=[covered])
    assert is_vouched_for(cache, "order:4")
    assert is_vouched_for(cache, "page", tags=["order:4"])


@pytest.mark.parametrize(
    "options", [{"covered": each} for each in ("a:*", ["a:*:b"], ["a:{"], [""])] + [{"strict": 1}]
)
def test_a_wrong_declaration_is_refused(options):
    with pytest.raises((TypeError, ValueError), match=f"^{min(options)}"):
        Cache(None, **options)


@pytest.mark.parametrize("outbox", ["key ", "tag order:**"])
def test_an_outbox_covers_what_its_events_may_name(new_cache, announce, is_vouched_for, outbox):
    announce([*BANK, outbox])
    assert is_vouched_for(new_cache(strict=True), "page", tags=["order:4:lines"])


def test_a_name_may_belong_to_any_of_the_sources(new_cache, announce):
    announce(["tag card:*"], "raw")
    cache = new_cache(strict=True, source=["bank", "raw"])
    cache.get("page", int, tags=["acct:4", "card:4"])
    with pytest.raises(UnreachableNameError, match="no rule of 'raw' spells"):
        cache.get("other", int, tags=["acct:4"], source="raw")


@pytest.mark.parametrize(
    "options", [{"budget": None}, {"source": None}, {"source": ["bank", "a service"]}]
)
def test_nobody_is_accused_without_a_budget_or_the_rules(new_cache, server, seen, options):
    new_cache(strict=True).get("page", int, tags=["order:4"], **options)
    assert (server.ttl("unstale:v1:e::page") > 200, seen["unreachable"]) == (True, 0)


@pytest.mark.parametrize("stored", ["", "{}", '[[["tag"]]]', b"\xff"])
def test_rules_that_cannot_be_read_accuse_nobody(new_cache, is_vouched_for, server, stored):
    server.hset("unstale:v1:covers", "bank", stored)
    assert is_vouched_for(new_cache(strict=True), "page")


def test_an_entry_from_before_the_first_beat_is_judged_when_it_reloads(
    new_cache, server, announce, beat, age
):
    cache = new_cache(strict=True)
    server.flushall()
    cache.get("page", int, tags=["account:4"])
    age(61)
    covers = [[["tag", "acct:*", "acct:"], "r"]]
    server.hset("unstale:v1:covers", "bank", json.dumps(covers))
    beat()
    with pytest.raises(UnreachableNameError):
        cache.get("page", int, tags=["account:4"])


def test_a_change_of_the_rules_counts_at_once(new_cache, announce, is_vouched_for):
    cache = new_cache(strict=True)
    cache.get("a", int, tags=["acct:4"])
    announce([*BANK, "tag order:*"])
    cache.get("b", int, tags=["order:4"])
    announce(BANK)
    with pytest.raises(UnreachableNameError):
        cache.get("b", int, tags=["order:4"])


def test_strict_also_raises_for_those_who_shared_the_load(new_cache):
    cache = new_cache(strict=True, lock_ttl=60)
    flights = cache._flow._flights._by_name

    def load():
        if not shared:
            shared.append(threads.submit(cache.get, "bad", int))
            eventually(lambda: any(each.progress.sharers for each in flights.values()))

    shared = []
    with ThreadPoolExecutor(1) as threads, pytest.raises(UnreachableNameError):
        cache.get("bad", load)
    assert type(shared[0].exception()) is UnreachableNameError


def test_hits_never_fetch_the_rules_and_misses_seldom(new_cache, server, age, skip_ahead):
    cache = new_cache()
    cache.get("good", int, tags=["acct:4"])
    cache.get("bad", int)
    age(10)
    before = calls(server, "hget")
    for number in range(50):
        cache.get(f"page:{number}", int, tags=[f"acct:{number}"])
    assert calls(server, "hget") - before < 25
    skip_ahead(2)
    before = calls(server, "hget")
    cache.get("good", pytest.fail, tags=["acct:4"])
    cache.get("bad", pytest.fail)
    assert calls(server, "hget") == before


@pytest.mark.parametrize("how", ["tag", "found", "key"])
def test_a_value_that_was_spelled_by_hand_is_invalidated_as_the_transform_spells_it(
    new_cache, load, how
):
    cache = new_cache()
    cache.get("so that it knows the rules", int)
    moment = datetime(2026, 3, 1, 9, 30)  # noqa: DTZ001
    for written, value in [
        ("004", 4),
        ("+4", 4),
        (str(ID).upper(), ID),
        (ID.hex, ID),
        ("EU ", "EU "),
        (f"{Kind.DEBIT}", Kind.DEBIT),
        (f"{Kind.DEBIT}", "DEBIT"),
        ("7.90", Decimal("7.90")),
        ("True", True),
        ("None", None),
        (moment.isoformat(), moment),
        ("004", "004"),
    ]:
        key, tag = f"acct:balance:{written}:007", f"acct:{written}"

        def read(key=key, tag=tag):
            if how == "found":
                return cache.get(f"page:{tag}", lambda: depends_on(tag) or load())
            return cache.get(key, load, tags=[tag] * (how == "tag"))

        assert (first := read()) == read()
        if how == "key":
            cache.invalidate(keys=[name("acct:balance:{id}:007", id=value)])
        else:
            cache.invalidate(tags=[name("acct:{id}", id=value)])
        assert read() != first, written


def test_a_load_that_began_before_the_rules_were_known_lasts_one_budget_if_it_lacks_a_spelling(
    new_cache, is_vouched_for
):
    cache = new_cache(strict=True)
    assert not is_vouched_for(cache, "a", tags=["acct:004"])
    assert is_vouched_for(cache, "b", tags=["acct:004"])


pieces = st.sampled_from(["a", "-", ":", "12", "12:30:45"])


@given(
    st.lists(st.tuples(st.sampled_from(["*", "**"]), pieces), max_size=4),
    st.sampled_from(["", "*", "**"]),
    st.data(),
)
def test_a_shape_spells_the_names_that_a_sweep_reaches(parts, end, data):
    sweep = Sweep("key", "k\\*" + "".join(map("".join, parts)) + end, "k*")
    values = st.lists(pieces, max_size=3).map("".join)
    text = "k*" + "".join(data.draw(values) + literal for _, literal in parts) + data.draw(values)
    assert Shape(sweep).spells(text) == bool(Matcher([sweep], "").select([text.encode()])[1])


def test_a_name_that_nearly_fits_many_wildcards_is_refused_without_trying_every_split():
    for wildcard in ("*", "**"):
        assert not Shape(Sweep("tag", f"{wildcard}-" * 20 + "x", "")).spells("-" * 1000)
