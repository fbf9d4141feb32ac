import pytest

from unstale.store.capture import BeatLog, LoggedBeat
from unstale.worker.batch import Batch
from unstale.worker.continuity import Continuity


def cover(shape, rule="r1"):
    return {"kind": "tag", "shape": shape, "prefix": shape.partition("*")[0], "rule": rule}


COVERS = [cover("acct:*"), cover("cust:*", "r2"), cover("banner")]


def follow(continuity, seq=None, ms=None, op="u", covers=COVERS):
    batch, beat = Batch(), seq and {"seq": seq, "ms": ms}
    event = {"source": "bank", "op": op, "covers": covers, "beat": beat}
    return continuity.follow(event, batch), batch


def resumed(settle_s=0.25, log=()):
    """As a worker finds it after beat 10, at time 1000, has had its last pass."""
    _, batch = follow(Continuity({}, {}, 0.25), 10, 1000)
    return Continuity(batch.checkpoint, batch.covers, settle_s, log_of=lambda _: BeatLog(log))


@pytest.mark.parametrize(
    ("seq", "ms", "op", "reason", "watermark"),
    [
        (11, 1250, "u", None, 1250),
        (11, 990, "u", None, 990),
        (10, 1000, "u", None, None),
        (7, 250, "u", None, None),
        (12, 1500, "u", "skipped-beat", 1500),
        (10, 1001, "u", "restored-database", 1001),
        (3, 5000, "u", "restored-database", 5000),
        (10, 1000, "r", "snapshot", 1000),
    ],
)
def test_a_beat_after_beat_10(seq, ms, op, reason, watermark):
    found, batch = follow(resumed(), seq, ms, op)
    assert found == reason
    assert batch.watermarks == ({"bank": (watermark, 250)} if watermark else {})
    assert set(batch.names.stamps()) == ({"p:acct:", "p:cust:", "t:banner"} if reason else set())
    assert len(batch.names.sweeps) == (2 if reason else 0)


def test_a_loss_widens_once_and_repeats_never_do():
    continuity = resumed()
    beats = [(3, 5000), (4, 5300), (5, 5250), (4, 5300), (5, 5250), (6, 5500)]
    assert [follow(continuity, *beat)[0] for beat in beats] == ["restored-database"] + [None] * 5


def test_a_first_beat_widens_everything_if_nothing_says_what_it_covers():
    reason, batch = follow(Continuity({}, {}, 0.25), 1, 1, covers=None)
    assert (reason, batch.names.stamps()) == ("first-beat", ["p:"])


@pytest.mark.parametrize(
    ("covers", "stamps"),
    [
        (COVERS[::-1], set()),
        ([*COVERS, cover("card:*", "r3")], {"p:card:"}),
        ([cover("acct:*"), cover("cust:*", "r3"), cover("banner")], {"p:cust:"}),
        (COVERS[:1], {"p:cust:", "t:banner"}),
    ],
    ids=["reordered", "added", "changed", "removed"],
)
def test_a_change_of_rules_invalidates_their_own_names_once(covers, stamps):
    continuity = resumed()
    found = [set(follow(continuity, covers=covers)[1].names.stamps()) for _ in range(2)]
    assert found == [stamps, set()]


def small_beat(continuity, seq, digest):
    batch, beat = Batch(), {"seq": seq, "ms": seq * 100}
    event = {"source": "bank", "op": "u", "covers_digest": digest, "beat": beat}
    return continuity.follow(event, batch), batch


# The transform's AnnouncerTest pins the same.
LISTED, DIGEST = [cover("é:*"), cover("banner")], "061104db9f9c7b08"


def test_a_beat_with_the_digest_of_the_stored_covers_vouches_after_a_restart():
    _, first = follow(Continuity({}, {}, 0.25), 10, 1000, covers=LISTED)
    reason, batch = small_beat(Continuity(first.checkpoint, first.covers, 0.25), 11, DIGEST)
    assert (reason, batch.watermarks, batch.names.stamps()) == (None, {"bank": (1100, 250)}, [])


@pytest.mark.parametrize("start", [resumed, lambda: Continuity({}, {}, 0.25)])
def test_an_unknown_digest_holds_the_watermark_back_until_the_list_comes(start):
    continuity = start()
    _, batch = small_beat(continuity, 11, DIGEST)
    assert (batch.watermarks, batch.checkpoint, batch.names.stamps()) == ({}, {}, [])
    follow(continuity, covers=LISTED)
    _, batch = small_beat(continuity, 12, DIGEST)
    assert batch.watermarks
    assert set(batch.names.stamps()) == {"p:é:", "t:banner"}


def rule_of(fingerprint, **parts):
    return [cover(f"{name}:*", fingerprint) | {"parts": its} for name, its in parts.items()]


@pytest.mark.parametrize(
    ("old", "new", "stamps"),
    [
        (rule_of("A", a=None), rule_of("AB", a="A", b="B"), {"p:b:"}),
        (rule_of("AB", a="A", b="B"), rule_of("ABC", a="A", b="B", c="C"), {"p:c:"}),
        (rule_of("AB", a="A", b="B"), rule_of("A", a=None), {"p:b:"}),
        (rule_of("AB", a="A", b="B"), rule_of("XY", a="X", b="Y"), {"p:a:", "p:b:"}),
        (rule_of("AB", a=None, b=None), rule_of("AB", a="A", b="B"), set()),
        (rule_of("AB", a="A", b="B"), rule_of("AB", a=None, b=None), set()),
        (rule_of("AB", a=None, b=None), rule_of("AC", a="A", c="C"), {"p:a:", "p:b:", "p:c:"}),
    ],
    ids=["second", "third", "removed", "changed", "upgraded", "downgraded", "unknown-before"],
)
def test_only_the_templates_that_changed_are_invalidated_even_after_a_restart(old, new, stamps):
    _, first = follow(Continuity({}, {}, 0.25), covers=old)
    _, batch = follow(Continuity(first.checkpoint, first.covers, 0.25), covers=new)
    assert set(batch.names.stamps()) == stamps
    assert {each.rule for each in batch.covers["bank"]} == {new[0]["rule"]}


@pytest.mark.parametrize(("settle_s", "reason"), [(0.1, None), (1, "longer-settle")])
def test_only_a_longer_settle_invalidates(settle_s, reason):
    continuity = resumed(settle_s)
    assert [follow(continuity, seq, seq * 100)[0] for seq in (11, 12)] == [reason, None]


def own_beats(*databases):
    """Logs a beat for each database named, from beat 10 on, a quarter of a second apart."""
    return [LoggedBeat(1000 + 250 * n, 9 + n, each) for n, each in enumerate(databases)]


@pytest.mark.parametrize("seq", [3, 11, 5000])
def test_a_beat_that_no_sidecar_of_this_redis_made_vouches_for_nothing(seq):
    _, batch = follow(resumed(log=own_beats("a", "a")), seq, 1100)
    assert (batch.watermarks, batch.names.stamps()) == ({}, [])


def test_our_own_beats_vouch_between_those_of_a_stranger():
    continuity = resumed(log=own_beats("a", "a", "a"))
    beats = [(700, 1100), (11, 1250), (701, 1350), (12, 1500)]
    batches = [follow(continuity, *each)[1] for each in beats]
    assert [bool(each.watermarks) for each in batches] == [False, True, False, True]
    assert not any(each.names.stamps() for each in batches)
    assert "foreign:bank" in batches[0].checkpoint


def test_a_source_that_moved_to_another_region_vouches_again_once_the_log_is_deleted():
    log = own_beats("a")
    continuity = resumed(log=log)
    assert follow(continuity, 700, 600_000)[1].watermarks == {}
    log.clear()
    reason, batch = follow(continuity, 701, 600_250)
    assert (reason, bool(batch.watermarks)) == ("skipped-beat", True)
    assert batch.checkpoint["foreign:bank"] == "0"


def test_a_gap_in_our_own_beats_still_widens():
    assert follow(resumed(log=own_beats("a", "a", "a")), 12, 1500)[0] == "skipped-beat"


@pytest.mark.parametrize(("databases", "vouches"), [("aabb", True), ("abab", False)])
def test_two_databases_that_share_a_redis_vouch_for_nothing_but_a_failover_does(databases, vouches):
    _, batch = follow(resumed(log=own_beats(*databases)), 11, 1250)
    assert bool(batch.watermarks) == vouches
