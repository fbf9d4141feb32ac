"""Generated templates, patterns and entries. Java answers the same questions as Python."""

import subprocess
import unicodedata
from collections import defaultdict
from datetime import date, time, timedelta, timezone
from decimal import Decimal

import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from stack import ROOT, maven
from stack.programs import JAVA, folder_of, run
from unstale.cache import stored
from unstale.cache.entry import Entry
from unstale.rules.matcher import Matcher
from unstale.rules.spelling import Unknown
from unstale.rules.sweeps import Sweep
from unstale.rules.template import MAX_NAME_BYTES, Template, find_column, parse_list
from unstale.store import stamps

# Each runtime has its own release of Unicode, and they differ on the case of recent letters.
OLD_LETTERS = st.characters(codec="utf-8").filter(
    lambda letter: all(unicodedata.ucd_3_2_0.category(c) != "Cn" for c in letter + letter.upper())
)
AWKWARD = "aZ09 :*\\.'_-\n\t\x1f\x85\xa0\u2003\u0301éßİıſΣςǅ😀"  # noqa: RUF001
TEXT = st.text(AWKWARD, max_size=6) | st.text(OLD_LETTERS, max_size=3)
ZONES = st.none() | st.integers(-18 * 60, 18 * 60).map(lambda n: timezone(timedelta(minutes=n)))
VALUES = st.one_of(
    TEXT,
    st.builds(str.__mul__, st.sampled_from("a:é😀"), st.integers(250, 1030)),
    st.none(),
    st.booleans(),
    st.integers() | st.integers(-(10**40), 10**40),
    st.builds("{}E{}".format, st.integers(), st.integers(-40, 40)).map(Decimal),
    st.floats(allow_nan=False, allow_infinity=False),
    st.uuids(),
    st.binary(max_size=4),
    st.dates(),
    st.times(timezones=ZONES),
    st.datetimes(timezones=ZONES),
)
COLUMNS = ("id", "Owner", "é 1")
ROWS = st.fixed_dictionaries(dict.fromkeys(COLUMNS, VALUES))
FILTERS = st.sampled_from(
    ["lower", " UPPER", "raw", "any", "null:None", "null: a:b", "null:", "bool:y/n", "bool: /1:0"]
)
PLACEHOLDERS = st.builds(
    lambda column, filters: "{" + "|".join([column, *filters]) + "}",
    st.sampled_from([*COLUMNS, " ID ", "owner", "É 1"]),
    st.lists(FILTERS, max_size=3),
)
LITERALS = st.sampled_from([":", "a:", "{{", "}}", ",,", "|"]) | st.text(AWKWARD, max_size=3)
TEMPLATES = st.lists(LITERALS | PLACEHOLDERS, min_size=1, max_size=6).map("".join)
SCRAPS = st.sampled_from(
    [*"{{}},,|: *@/", "{id", "{@schema}", "|bool:", "|null", "|lower}", "\u2003", "x" * 255]
)


@pytest.fixture(scope="module")
def java(beyond_redis, tmp_path_factory):
    programs, jar, classes = folder_of(JAVA), maven.transform_jar(), tmp_path_factory.mktemp("twin")
    twin = ROOT / "connect/src/test/java/unstale/connect/Twin.java"
    run([programs / "javac", "-cp", jar, "-d", classes, twin])
    command = [programs / "java", "-cp", f"{jar}:{classes}", "unstale.connect.Twin"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as process:

        def ask(templates, values):
            words = [templates, *(w for name in values for w in (name, *typed(values[name])))]
            print(",".join(word.encode().hex() for word in words), file=process.stdin, flush=True)
            return [bytes.fromhex(word).decode() for word in process.stdout.readline().split(",")]

        yield ask


def typed(value):
    kind = type(value).__name__
    if isinstance(value, date | time):
        return "zoned " * bool(getattr(value, "tzinfo", None)) + kind, value.isoformat()
    return kind, value.hex() if isinstance(value, bytes) else str(value)


def row_of(values):
    return lambda wanted: values.get(find_column(values, wanted), Unknown.MISSING_COLUMN)


def python(templates, values):
    try:
        parsed = parse_list(templates)
    except ValueError as error:
        return ["malformed", str(error)]
    answer, row = ["parsed"], row_of(values)
    for template in parsed:
        try:
            name = f"named {template.name(values)}"
        except TypeError:
            name = "unnamed"
        start, cut = template.expand(row)
        shape = template.shape(row, is_pattern=template.text.endswith("*"))
        answer += [template.text, name, start, cut or "whole", shape]
    return answer


@settings(max_examples=2 * settings().max_examples)
@given(st.lists(TEMPLATES, min_size=1, max_size=2).map(" , ".join), ROWS)
def test_java_and_python_give_the_same_names_cuts_and_shapes(java, templates, values):
    assert java(templates, values) == python(templates, values)


@settings(max_examples=3 * settings().max_examples)
@given(st.lists(SCRAPS | PLACEHOLDERS | TEXT, max_size=8).map("".join))
def test_java_and_python_refuse_the_same_text_in_the_same_words(java, text):
    assert java(text, {"id": 7}) == python(text, {"id": 7})


@settings(max_examples=3 * settings().max_examples)
@given(st.text("AaΣ1 .:'_-\u0301\u02b0", max_size=6) | TEXT)
@example("A1Σ")
@example("AΣ-B")
def test_java_and_python_change_case_alike(java, text):
    assert java("{x|lower},{x|upper}", {"x": text}) == python("{x|lower},{x|upper}", {"x": text})


@settings(max_examples=2 * settings().max_examples)
@given(st.lists(st.text("iIıİsSſσςΣ", min_size=1, max_size=2), min_size=2, max_size=4))  # noqa: RUF001
def test_java_and_python_find_the_same_column(java, names):
    template, values = f"{{{names[0]}}}", {name: place for place, name in enumerate(names[1:])}
    assert java(template, values) == python(template, values)


def reaches(shape, prefix, name):
    return bool(Matcher([Sweep("key", shape, prefix)], "tag:").select([name.encode()])[1])


@settings(max_examples=2 * settings().max_examples)
@given(TEMPLATES, ROWS, st.sets(st.sampled_from(COLUMNS)))
def test_a_name_that_is_cut_short_is_a_pattern_that_covers_the_whole_name(text, values, unknown):
    template = Template(text)
    name, cut = template.expand(row_of(values))
    assume(cut is None)
    assert name == template.name(values)
    assert len(name.encode()) <= MAX_NAME_BYTES
    start, _ = template.expand(row_of(values | dict.fromkeys(unknown, Unknown.TOAST)))
    assert name.startswith(start)
    assert stamps.under(start) in stamps.of(name, []) & stamps.of(None, [name])
    assert reaches(template.shape(row_of(values)), start, name)


@given(TEMPLATES, ROWS, TEXT)
def test_a_pattern_reaches_every_name_that_starts_with_it(text, values, rest):
    template, row = Template(text.replace("*", "") + "*"), row_of(values)
    pattern, cut = template.expand(row)
    assume(cut is None)
    name = pattern[:-1] + rest
    assert reaches(template.shape(row, is_pattern=True), pattern[:-1], name)
    assert stamps.under(pattern[:-1]) in stamps.of(name, [])


MICROSECONDS = st.integers(0, 10**16 - 1)
SOURCES = st.frozensets(TEXT, min_size=1, max_size=2)


@st.composite
def entries(draw):
    """Draws a key, and an entry that depends on that key, some tags and some other stamps."""
    key, tags, others = (
        draw(TEXT),
        draw(st.lists(TEXT, max_size=3)),
        draw(st.sets(TEXT, max_size=2)),
    )
    names = stamps.of(key, tags) | {f"k:{each}" for each in others}
    return key, draw(
        st.builds(
            Entry,
            stamps=st.fixed_dictionaries(
                dict.fromkeys(sorted(names), st.sampled_from([b"1 a", b"2 b", b""]))
            ),
            sources=SOURCES,
            began_us=MICROSECONDS,
            loaded_to_us=MICROSECONDS,
            lag_us=MICROSECONDS,
            is_doubtful=st.booleans(),
            expires_us=MICROSECONDS,
            identity=st.none() | st.integers(0, 2**32 - 1),
            codec=TEXT,
            payload=st.binary(),
            own_sources=SOURCES,
            seal=st.just(b""),
        )
    )


def read_back(encoded, key, values):
    if found := stored.decode(encoded, key):
        stored.unseal(found, defaultdict(bytes, values))
    return found


@given(entries(), st.data())
def test_an_entry_comes_back_and_is_dead_if_any_stamp_has_changed(drawn, data):
    key, entry = drawn
    encoded = stored.encode(entry, key)
    assert read_back(encoded, key, entry.stamps) == entry
    assert int.from_bytes(encoded[2:9]) == entry.began_us
    name = data.draw(st.sampled_from(sorted(entry.stamps)))
    values = {n: v or None for n, v in entry.stamps.items()}
    values[name] = data.draw(st.sampled_from([b"3 c", None]))
    assert not read_back(encoded, key, values).is_live(values)


@given(entries(), st.data())
def test_a_damaged_entry_is_a_miss(drawn, data):
    key, entry = drawn
    encoded = stored.encode(entry, key)
    place = data.draw(st.integers(0, len(encoded) - 1))
    changed = bytes([encoded[place] ^ data.draw(st.integers(1, 255))])
    assert stored.decode(encoded[:place] + changed + encoded[place + 1 :], key) is None
    assert stored.decode(encoded[:place], key) is None
    assert stored.decode(encoded + changed, key) is None


def test_a_large_entry_of_the_wrong_length_is_a_miss():
    entry = Entry({}, frozenset("s"), 1, 1, 0, False, 2, payload=bytes(100_000))
    encoded = stored.encode(entry, "key")
    found = [stored.decode(each, "key") for each in (encoded, encoded[:-1], encoded + b"0")]
    assert list(map(bool, found)) == [True, False, False]


@given(st.sampled_from([b"", b"u1", b"u2", b"u1%016d" % 7, b"u1%016d\0\0\0\0" % 7]), st.binary())
def test_bytes_that_another_program_wrote_are_a_miss(start, rest):
    assert stored.decode(start + rest, "key") is None
