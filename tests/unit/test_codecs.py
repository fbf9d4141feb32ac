import enum
from collections import Counter, OrderedDict, defaultdict, namedtuple
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from unstale.cache import entry
from unstale.cache.codecs import Exact, codec_for, digest
from unstale.cache.stored import decode

zones = st.sampled_from([None, UTC, ZoneInfo("Europe/Berlin")])
leaves = st.one_of(
    st.none(),
    st.booleans(),
    st.integers() | st.sampled_from([2**63, -(2**63), 10**30]),
    st.floats(allow_nan=False),
    st.text(),
    st.binary(),
    st.decimals(allow_nan=False),
    st.datetimes(timezones=zones),
    st.dates(),
    st.times(timezones=zones),
    st.timedeltas(),
    st.uuids(),
)
keys = leaves | st.tuples(leaves, leaves)
values = st.recursive(
    leaves | st.sets(keys, max_size=1) | st.frozensets(keys, max_size=1),
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(keys, inner),
    max_leaves=8,
)


@given(values)
def test_built_in_values_come_back_exactly(value):
    again = Exact().loads(Exact().dumps(value))
    assert (again, repr(again)) == (value, repr(value))


def circular():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize(
    "value",
    [
        object(),
        namedtuple("Row", "a")(1),
        OrderedDict(a=1),
        enum.IntEnum("Kind", "A").A,
        iter([]),
        "\ud800",
        circular(),
    ],
    ids=lambda value: type(value).__name__,
)
def test_anything_else_needs_its_type(value):
    with pytest.raises(TypeError, match="cannot cache"):
        Exact().dumps(value)


class Card(pydantic.BaseModel):
    number: int


class Loan(pydantic.BaseModel):
    number: int


class Colour(enum.StrEnum):
    RED = "red"


class Profile(pydantic.BaseModel, extra="allow"):
    at: datetime | None = None
    product: Card | Loan | None = None
    reference: Decimal | date | str = ""
    nickname: str = pydantic.Field("", serialization_alias="nickName")
    city: str = pydantic.Field("", validation_alias="town")
    digest: str = pydantic.Field("", exclude=True)
    anything: Any = None
    photo: bytes = b""
    site: pydantic.HttpUrl | None = None
    limit: Decimal = 0
    colour: Colour | None = None
    secret: pydantic.SecretStr | None = None

    @pydantic.computed_field
    def shout(self) -> str:
        return self.nickname.upper()


@dataclass
class Rate:
    value: float
    extra: Any = None


Row = namedtuple("Row", "a")
BERLIN = ZoneInfo("Europe/Berlin")
PROFILES = {
    "fold": {"at": datetime(2026, 10, 25, 2, 30, tzinfo=BERLIN, fold=1)},
    "zone": {"at": datetime(2026, 7, 1, tzinfo=BERLIN)},
    "union of models": {"product": Loan(number=1)},
    "union of scalars": {"reference": Decimal("7.90")},
    "serialization alias": {"nickname": "n"},
    "validation alias": {"town": "t"},
    "excluded": {"digest": "d"},
    "any": {"anything": {"amount": Decimal("7.90")}},
    "bytes": {"photo": b"\xff"},
    "url and enum": {"site": "https://example.com/", "colour": "red", "photo": b"\xff"},
    "extra": {"undeclared": (1, 2)},
}


@pytest.mark.parametrize("fields", PROFILES.values(), ids=PROFILES)
def test_a_model_comes_back_exactly(fields):
    value = [Profile(**fields)]
    assert repr(codec_for(list[Profile]).loads(codec_for(list[Profile]).dumps(value))) == repr(
        value
    )


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (list[Card | Loan], [Loan(number=1), Card(number=1)]),
        (pydantic.RootModel[list[bytes]], pydantic.RootModel[list[bytes]]([b"\xff"])),
        (Rate, Rate(1)),
        (list[Row], [Row(1)]),
        (Counter[str], Counter("aab")),
    ],
)
def test_a_type_that_the_annotation_names_is_kept(annotation, value):
    assert repr(codec_for(annotation).loads(codec_for(annotation).dumps(value))) == repr(value)


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (list[Any], [Row(1)]),
        (dict[str, int], Counter("aab")),
        (dict[str, Any], {"a": defaultdict(list)}),
        (set[str], {Colour.RED}),
        (dict[str, int], {Colour.RED: 1}),
        (Rate, Rate(1.0, OrderedDict(a=1))),
        (Profile, Profile(anything=Row(1))),
        (Profile, Profile(secret="hunter2")),
    ],
)
def test_a_value_that_would_come_back_as_another_type_or_masked_is_refused(annotation, value):
    with pytest.raises(TypeError, match="cannot cache"):
        codec_for(annotation).dumps(value)


def test_version_1_entries_and_hashes_stay_as_they_are():
    value = [Decimal("7.90"), datetime(2026, 3, 1, tzinfo=UTC), date(2026, 3, 1), time(9, 30)]
    value += [timedelta(1), UUID(int=1), (1,), {2}, frozenset([3]), 2**70, bytearray(b"x")]
    stored = decode(
        bytes.fromhex(
            "7531303030303030303030303030303030355244f96f9a81a2703ac40331206191a462616e6b050401c2"
            "0992a3696e74c0a0c4a0709bc70500a4372e3930c71d0193b9323032362d30332d30315430303a30303a"
            "30302b30303a3030c000c70b02aa323032362d30332d3031c70c0393a830393a33303a3030c000d60493"
            "010000c72605d92430303030303030302d303030302d303030302d303030302d30303030303030303030"
            "3031d5069101d5079102d5089103c71509b43078343030303030303030303030303030303030c7030ac4"
            "0178"
        ),
        "any key",
    )
    assert stored == entry.Entry(
        {"p:": b"1 a"},
        frozenset(["bank"]),
        5,
        4,
        1,
        False,
        9,
        entry.identity_of(["int", None]),
        "",
        stored.payload,
    )
    assert repr(Exact().loads(stored.payload)) == repr(value)
    assert digest({"b": {2, 1}, "a": None}) == "398343cef348b0f6f6b2bfc717bd850d"
