import pytest

from unstale.worker.batch import Batch
from unstale.worker.continuity import Continuity


def cover(shape, rule="r1"):
    return {"kind": "tag", "shape": shape, "prefix": shape.partition("*")[0], "rule": rule}


COVERS = [cover("acct:*"), cover("cust:*", "r2"), cover("banner")]


def follow(continuity, seq=None, ms=None, op="u", covers=COVERS):
    batch, beat = Batch(), seq and {"seq": seq, "ms": ms}
    event = {"source": "bank", "op": op, "covers": covers, "beat": beat}
    return continuity.follow(event, batch), batch


def resumed(settle_s=0.25):
    """As a worker finds it after beat 10, at time 1000, has had its last pass."""
    _, batch = follow(Continuity({}, {}, 0.25), 10, 1000)
    return Continuity(batch.checkpoint, batch.covers, settle_s)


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


def test_an_added_or_changed_rule_invalidates_its_own_names_once():
    continuity = resumed()
    announced = [COVERS[::-1], COVERS[:1], [cover("acct:*"), cover("cust:*", "r3")]]
    stamps = [
        follow(continuity, covers=each)[1].names.stamps() for each in [*announced, announced[-1]]
    ]
    assert stamps == [[], [], ["p:cust:"], []]


@pytest.mark.parametrize(("settle_s", "reason"), [(0.1, None), (1, "longer-settle")])
def test_only_a_longer_settle_invalidates(settle_s, reason):
    continuity = resumed(settle_s)
    assert [follow(continuity, seq, seq * 100)[0] for seq in (11, 12)] == [reason, None]
