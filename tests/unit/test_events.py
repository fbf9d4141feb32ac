import json
from contextlib import suppress

import jsonschema
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from unstale import events, resources

SCHEMA = resources.schema("event")
REFERENCE = jsonschema.Draft202012Validator(SCHEMA)

text = st.text(max_size=3)
anything = st.recursive(
    st.sampled_from([None, True, 0, 1, 1.0, 1.5, -1, 2**63, 2**70, "", "1", "tag"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(text, inner, max_size=2),
    max_leaves=3,
)


def mostly(good):
    return st.integers(0, 9).flatmap(lambda n: anything if n == 9 else good)


sweeps = st.lists(
    st.fixed_dictionaries(
        {"kind": mostly(st.just("key")), "shape": mostly(text), "prefix": mostly(text)}
    ),
    max_size=2,
)
fields = {
    **dict.fromkeys(["tags", "keys", "patterns"], st.lists(mostly(text), max_size=2)),
    **dict.fromkeys(["source", "table", "op", "widened", "id", "correlation_id", "new"], text),
    "covers_digest": text,
    **dict.fromkeys(["sweeps", "covers"], sweeps),
    **dict.fromkeys(["at", "version"], st.integers()),
    **dict.fromkeys(["entity_type", "entity_id"], text),
    "epochs": st.dictionaries(text, mostly(st.integers()), max_size=1),
    "epoch_shapes": st.lists(text, max_size=1),
    "outbox": st.lists(st.fixed_dictionaries({"event": mostly(text), "prefixes": st.just([])})),
    "beat": st.fixed_dictionaries({"seq": mostly(st.integers()), "ms": mostly(st.integers())}),
}
documents = mostly(
    st.fixed_dictionaries(
        {"v": mostly(st.just(1))}, optional={name: mostly(good) for name, good in fields.items()}
    )
)


def is_accepted(value):
    with suppress(events.BadEventError):
        return events.decode(value) is not None
    return False


def test_the_fast_path_and_jsonschema_accept_the_same_events():
    verdicts = []

    @settings(max_examples=10 * settings().max_examples)
    @given(documents)
    @example({"v": 1.0, "keys": [], "at": 1e3})
    @example({"v": True, "keys": []})
    @example({"v": 1, "keys": None})
    @example({"v": 1, "keys": [], "beat": {"seq": 2**63, "ms": 0}})
    @example({"v": 1, "keys": [], "covers": [{"kind": "key", "shape": "😀" * 1024, "prefix": ""}]})
    def agree(document):
        verdicts.append(is_accepted(json.dumps(document).encode()))
        assert verdicts[-1] == REFERENCE.is_valid(document)

    agree()
    assert min(verdicts.count(True), verdicts.count(False)) > 100
    assert set(fields) >= set(SCHEMA["properties"]) - {"v"}


@pytest.mark.parametrize("name", ["event", "connector"])
def test_the_schemas_are_schemas(name):
    schema = resources.schema(name)
    assert jsonschema.Draft202012Validator(jsonschema.Draft202012Validator.META_SCHEMA).is_valid(
        schema
    )


def test_a_byte_order_mark_and_spaces_change_nothing():
    assert events.decode(b'\xef\xbb\xbf {"v": 1,\r\n"keys": ["k"]}\r\n') == {"v": 1, "keys": ["k"]}


def test_the_limits_are_exact():
    def nested(depth):
        return b'{"v":1,"keys":[],"x":' + b"[" * (depth - 1) + b"]" * (depth - 1) + b"}"

    def sized(length):
        return b'{"v":1,"keys":[]}'.ljust(length)

    assert [is_accepted(nested(depth)) for depth in (32, 33, 10_000)] == [True, False, False]
    assert [is_accepted(sized(length)) for length in (2**20, 2**20 + 1)] == [True, False]
    assert is_accepted(json.dumps({"v": 1, "keys": ["[{" * 100]}).encode())


@pytest.mark.parametrize(
    "value", [b'{"v":1,"keys":"hunter2"}', b'{"v":"hunter2","keys":[]}', b"hunter2", b'"hunter2"']
)
def test_a_reason_repeats_nothing_of_the_record(value):
    with pytest.raises(events.BadEventError) as raised:
        events.decode(value)
    assert "hunter2" not in str(raised.value)
