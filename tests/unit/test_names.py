"""What is particular to `unstale.name`. The spellings shared with Java are in the vectors."""

import subprocess
import sys
from datetime import UTC, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal, localcontext
from enum import Enum, IntEnum, StrEnum

import pytest
from hypothesis import given
from hypothesis import strategies as st

from unstale import name
from unstale.rules.mapper import Change, names_for
from unstale.rules.matcher import Matcher
from unstale.rules.rule import RulesError, parse_rules
from unstale.rules.sweeps import Sweep

ZONES = st.integers(-720, 840).map(lambda minutes: timezone(timedelta(minutes=minutes)))
MOMENTS = st.datetimes(timezones=st.just(UTC)).filter(lambda moment: 1 < moment.year < 9999)
DECIMALS = st.decimals(allow_nan=False, allow_infinity=False)


class Currency(StrEnum):
    EURO = "EUR"


class Tier(IntEnum):
    GOLD = 3


class Answer(Enum):
    YES = True
    UNSET = None


class Summer(tzinfo):
    """Like a ZoneInfo, it has an offset only on a date."""

    def utcoffset(self, moment):
        return None if moment is None else timedelta(hours=2)


@pytest.mark.parametrize(
    ("template", "value", "expected"),
    [
        ("{x}", Currency.EURO, "EUR"),
        ("{x}", Tier.GOLD, "3"),
        ("{x|bool:y/n}", Answer.YES, "y"),
        ("{x|null:-}", Answer.UNSET, "-"),
        ("{x}", bytearray(b"\x00\xff"), "00ff"),
        ("{x}", memoryview(b"\x00\xff"), "00ff"),
        ("{x}", datetime(2026, 7, 1, 1, tzinfo=Summer()), "2026-06-30T23:00:00Z"),
        ("{x}", time(9, 30, tzinfo=Summer()), "09:30:00"),
    ],
)
def test_python_types_are_spelled_as_what_a_database_holds(template, value, expected):
    assert name(template, x=value) == expected


def test_an_integer_may_be_longer_than_str_allows():
    assert name("{x}", x=10**5000) == "1" + "0" * 5000


def test_the_decimal_context_does_not_round_a_name():
    with localcontext(prec=3):
        assert name("{x}", x=Decimal("-12345.6780")) == "-12345.678"


@pytest.mark.parametrize(
    "value", [1.0, Decimal("NaN"), Decimal("Infinity"), [1], {"a": 1}, timedelta(1), object]
)
def test_a_value_without_a_spelling_is_a_type_error_that_names_its_place_and_type(value):
    with pytest.raises(TypeError, match=rf"^\{{id}} in 'a:\{{id}}' .* got {type(value).__name__}$"):
        name("a:{id}", id=value)


def test_an_absent_value_is_a_type_error():
    with pytest.raises(TypeError, match=r"\{id}.* got nothing"):
        name("a:{id}", other=7)


def test_a_column_may_be_called_template():
    assert name("mail:{template}", template="welcome") == "mail:welcome"


def test_every_bad_setting_is_reported_at_once_with_the_nearest_name():
    with pytest.raises(RulesError) as raised:
        parse_rules({"rules": "r", "rules.r.table": "t", "rules.r.key": "k", "rules.r.tags": "{"})
    problems = raised.value.problems
    assert problems.keys() == {"source", "rules.r.key", "rules.r.tags"}
    assert "rules.r.keys" in problems["rules.r.key"]


@given(DECIMALS, st.integers(1, 5))
def test_a_decimal_keeps_its_value_and_loses_its_scale(number, zeros):
    sign, digits, exponent = number.as_tuple()
    padded = Decimal((sign, digits + (0,) * zeros, exponent - zeros))
    assert Decimal(name("{x}", x=number)) == number
    assert name("{x}", x=padded) == name("{x}", x=number)


@given(MOMENTS, ZONES)
def test_a_moment_has_one_name_in_every_zone(moment, zone):
    spelled = name("{x}", x=moment.astimezone(zone))
    assert spelled == name("{x}", x=moment.replace(tzinfo=None))
    assert datetime.fromisoformat(spelled) == moment


@given(st.text("{},|:a", max_size=12))
def test_any_text_can_be_escaped(text):
    escaped = text.replace("{", "{{").replace("}", "}}").replace(",", ",,")
    assert name(f"{escaped}{{x}}{escaped}", x=7) == f"{text}7{text}"


@given(
    st.integers() | MOMENTS | st.times() | st.none() | st.text("a*\\\né ", max_size=6),
    st.text("a:*\n", max_size=6),
)
def test_a_truncate_sweeps_every_name_that_a_template_can_give(plain, with_colons):
    template = "k*\\:{a}:{b|any}:end"
    rules = parse_rules(
        {"source": "s", "rules": "r", "rules.r.table": "t", "rules.r.keys": template}
    )
    event = names_for(rules, Change(op="t", database="d", schema="s", table="t"))
    key = name(template, a=plain, b=with_colons).encode()

    _, swept = Matcher(Sweep.all_in(event["sweeps"]), "tag:").select([key, key + b":more"])

    assert swept == {key}


def test_importing_unstale_loads_no_kafka_http_or_sql_library():
    program = "import sys, unstale; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert "unstale" in loaded
    assert not loaded & {"kafka", "confluent_kafka", "httpx", "http.client", "http.server"}
    assert not loaded & {"sqlalchemy", "psycopg", "pymysql", "sqlite3"}
