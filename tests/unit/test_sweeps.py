from datetime import UTC

import pytest
from hypothesis import given
from hypothesis import strategies as st

from unstale.rules.matcher import Matcher
from unstale.rules.sweeps import Sweep
from unstale.rules.template import Template


def reaches(shape, key):
    return bool(Matcher([Sweep("key", shape, "")], "tag:").select([key])[1])


@pytest.mark.parametrize(
    ("shape", "key", "expected"),
    [
        ("user:*", b"user:7", True),
        ("user:*", b"user:", True),
        ("user:*", b"user:\xff\n", True),
        ("user:*", b"user:7:login", False),
        ("user:**", b"user:7:login", True),
        ("at:*", b"at:2026-03-01T09:30:00.5Z", True),
        ("at:*", b"at:2026-03-01T09:30:00Z:x", False),
        (r"a\*.[b]:*", b"a*.[b]:1", True),
        (r"a\*.[b]:*", b"ax.b:1", False),
        ("**a" * 100 + "b", b"a" * 5000, False),
    ],
)
def test_a_shape_reaches(shape, key, expected):
    assert reaches(shape, key) == expected


values = st.one_of(
    st.integers(),
    st.text(max_size=5),
    st.uuids(),
    st.datetimes(timezones=st.just(UTC)),
    st.times(),
    st.none(),
)


@given(st.sampled_from(["a:{x}", "{x}:{y}", "a*{x}\\{y|upper}", "é:{x}{y}:z"]), values, values)
def test_a_templates_shape_reaches_the_name_it_spells(text, x, y):
    template, row = Template(text), {"x": x, "y": y}
    assert reaches(template.shape(row.get), template.name(row).encode())
