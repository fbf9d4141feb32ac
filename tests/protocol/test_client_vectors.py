"""The Python client passes `schemas/client-vectors.json`, as every client of the protocol must."""

import json
import re
from contextlib import suppress

import pytest

from stack import ROOT
from tests.protocol.staging import Stage, entry_of, patched
from unstale import depends_on, resources
from unstale.cache import clock, scope
from unstale.cache import stored as entries
from unstale.cache.shapes import Shapes
from unstale.rules.sweeps import Sweep
from unstale.store import holds, watermark
from unstale.store.layout import Layout, bucket_of

VECTORS = json.loads((ROOT / "schemas/client-vectors.json").read_text(encoding="utf-8"))
START = "unstale:v1:"
SECTIONS_RUN = set()


def runs(section):
    """Runs a test on each case of the section, with its defaults filled in."""
    SECTIONS_RUN.add(section)
    defaults, cases = VECTORS[section].get("defaults", {}), VECTORS[section]["cases"]
    assert cases
    # A null in these patches a bucket later, so it has to outlast the merge.
    kept = [{name: each[name] for name in each.keys() & {"values_later"}} for each in cases]
    filled = [patched(defaults, each) | its for each, its in zip(cases, kept, strict=True)]
    return pytest.mark.parametrize("case", filled, ids=[each["name"] for each in cases])


@pytest.fixture
def stage(monkeypatch):
    stage = Stage()
    monkeypatch.setattr(clock, "_now_ns", lambda: stage.moment_us * 1000)
    return stage


def names_in(keys, start=START):
    assert all(key.startswith(start) for key in keys)
    return sorted(key.removeprefix(start) for key in keys)


def stored_in(case):
    return case["stored"].encode() if "stored" in case else None


def unsealed(stored, key, values):
    if entry := entries.decode(stored, key):
        entries.unseal(entry, {name: values.get(name, "").encode() for name in entry.stamps})
    return entry


def test_every_section_is_run():
    assert VECTORS["v"] == 1
    assert VECTORS.keys() - {"v", "about"} == SECTIONS_RUN


@runs("stamps")
def test_a_miss_takes_the_stamps_of_its_key_and_tags(stage, case):
    stage.cache().get(case["key"], int, tags=case["tags"])
    ((keys, _),) = stage.calls_of("take")
    assert names_in(keys[2:]) == sorted(case["stamps"])


@runs("invalidations")
def test_an_invalidation_deletes_its_stamps_in_every_bucket(stage, case):
    stage.lay_out(case.get("buckets", 0))
    assert stage.cache().invalidate(**{kind: case[kind] for kind in ("keys", "tags", "patterns")})
    deleted = [
        key
        for keys, (step, *_) in stage.calls_of("invalidate")
        for key in keys[4 : 4 + json.loads(step)["stamps"]]
    ]
    expected = [bucket.key(name) for bucket in stage.buckets for name in case["stamps"]]
    assert sorted(deleted) == sorted(expected)


@runs("buckets")
def test_buckets_have_their_hash_tags_and_slots(case):
    buckets = Layout().buckets(case["buckets"])
    assert len(buckets) == case["buckets"]
    for index, number, slot in case["some"]:
        assert (buckets[index].start, buckets[index].slot) == (f"{START}{{{number}}}:", slot)


@runs("keys")
def test_an_entry_and_its_lock_have_their_keys(stage, case):
    stage.lay_out(case.get("buckets", 0), case["namespace"])
    stage.cache().get(case["key"], int, version=case["version"])
    ((keys, _),) = stage.calls_of("take")
    assert keys[:2] == [case["entry"], case["lock"]]


@runs("entries")
def test_an_entry_has_its_bytes(case):
    entry = entry_of(**case["entry"]) if "entry" in case else None
    values = case["entry"]["stamps"] if entry else {}
    assert unsealed(bytes.fromhex(case["hex"]), case["key"], values) == entry
    if case.get("is_written"):
        assert entries.encode(entry, case["key"]).hex() == case["hex"]


@runs("u1_entries")
def test_the_first_releases_entries_are_read(case):
    entry = entry_of(**case["entry"]) if "entry" in case else None
    assert entries.decode(bytes.fromhex(case["hex"]), "any key") == entry


@runs("watermarks")
def test_a_watermark_is_read_or_counts_as_absent(case):
    mark = watermark.parse(stored_in(case))
    assert (mark and [mark.at_ms, mark.settle_ms]) == case.get("watermark")


@runs("holds")
def test_a_hold_is_in_force_until_its_end(case):
    assert sorted(holds.in_force(stored_in(case), case["start"])) == case["in_force"]


@runs("tokens_written")
def test_a_token_is_written_from_the_time(stage, case):
    stage.time_us = case.get("time")
    assert stage.cache().token() == case["token"]


@runs("tokens_read")
def test_a_token_is_read_or_refused(case):
    if "time" in case:
        assert scope.read_token("after", case["token"]) == int(case["time"])
    else:
        with pytest.raises(ValueError, match="must be what token"):
            scope.read_token("after", case["token"])


@runs("clock")
def test_a_reading_bounds_the_time(case):
    reading = clock.ClockReading(case["time"], case["asked"], case["answered"])
    assert reading.at_least(case["moment"]) == case["at_least"]
    assert reading.at_most(case["moment"]) == case["at_most"]


@runs("reads")
def test_a_read_follows_the_read_rule(stage, case):
    key, stage.time_us = case["call"]["key"], case["time"]
    stage.put(key, case["values"], case.get("entry"))
    stage.after_first_fetch = lambda: stage.put(key, case.get("values_later", {}))

    value = stage.get(lambda: "loaded", **case["call"])

    first = stage.observations[0]
    if case["cause"] == "hit":
        assert (first.kind, value) == ("hit", json.loads(case["entry"]["payload"]))
    else:
        assert (first.kind, first.cause, value) == ("miss", case["cause"], "loaded")
    if "fetches" in case:
        assert list(map(names_in, stage.fetches)) == list(map(sorted, case["fetches"]))


@runs("loads")
def test_a_load_stores_its_entry(stage, case):
    key = case["call"]["key"]
    stage.lay_out(case.get("buckets", 0))
    stage.time_us, stage.taken_at_us = case["time"], case["taken_at"]
    stage.put(key, case["values"])
    stage.covers, stage.role = case.get("covers", {}), case["role"].encode()

    def load():
        stage.put(key, case.get("values_later", {}))
        depends_on(*case["found"])
        for patch in case["inner"]:
            inner = patched(VECTORS["loads"]["inner_defaults"], patch)
            stage.put(inner["call"]["key"], inner["values"], inner.get("entry"))
            with suppress(KeyError):
                stage.get({}.popitem if inner.get("fails") else int, **inner["call"])
        stage.moment_us += case["load_time"]
        return "loaded"

    assert stage.get(load, **case["call"]) == "loaded"

    bucket = bucket_of(key, stage.buckets)
    stores = [
        (
            unsealed(stored, key, case.get("stored", {}).get("stamps", {})),
            names_in(keys[1:], bucket.start),
            keep_ms,
        )
        for keys, (stored, keep_ms, _) in stage.calls_of("store")
        if keys[0] == bucket.key(f"e::{key}")
    ]
    if fields := dict(case.get("stored", {})):
        keep_ms = fields.pop("keep_ms")
        assert stores == [(entry_of(**fields), sorted(fields["stamps"]), keep_ms)]
    else:
        assert stores == []


@runs("shapes")
def test_a_cover_spells_some_names(case):
    shapes = Shapes([Sweep(*case["cover"])])
    spelled = [each for each in case["spells"] + case["others"] if shapes.spelling("tag", each)]
    assert spelled == case["spells"]


@runs("lag_waits")
def test_a_load_waits_out_its_lag(stage, case):
    stage.time_us, begun_us = case.get("time"), stage.moment_us
    assert stage.get(lambda: stage.moment_us - begun_us, **case["call"]) == case["wait"]


@runs("scripts")
def test_the_scripts_answer_as_the_protocol_says(server, case):
    server.response_callbacks.clear()  # The vectors give Redis's own replies.
    times = {}
    for step in case["steps"]:
        if "script" in step:
            source = resources.script(step["script"])
            reply = server.eval(source, len(step["keys"]), *step["keys"], *step["args"])
        else:
            reply = server.execute_command(*step["command"])
        if "between" in step:
            assert step["between"][0] <= reply <= step["between"][1], step
            continue
        expected, got = json.dumps(step["reply"]), json.dumps(reply)
        found = re.fullmatch(re.sub(r"<t\d>", r"(\\d{16})", re.escape(expected)), got)
        assert found, (step, reply)
        for name, time in zip(re.findall(r"<t\d>", expected), found.groups(), strict=True):
            assert times.setdefault(name, time) == time, step
