import json
import re

import jsonschema
import pytest

from stack import ROOT
from unstale import resources
from unstale.errors import InputError
from unstale.events import BadEventError
from unstale.settings import loading

MANUAL = (ROOT / "docs/events.md").read_text()
REQUEST = json.loads(re.search("```json(.*?)```", MANUAL, re.DOTALL)[1])
MAPPING = re.search("```toml(.*?)```", MANUAL, re.DOTALL)[1]


@pytest.fixture
def read(tmp_path):
    def read_with(document, toml="", **variables):
        (tmp_path / "unstale.toml").write_text(toml)
        settings = loading.load({"config": str(tmp_path / "unstale.toml")}, variables)
        return settings.intake.read(json.dumps(document).encode())

    return read_with


def outbox(event, *prefixes):
    return {"v": 1, "tags": [], "outbox": [{"event": json.dumps(event), "prefixes": prefixes}]}


def test_the_manuals_event_names_two_prefixes_and_sweeps_only_where_allowed(read):
    jsonschema.validate(REQUEST, resources.schema("request"))
    event = read(REQUEST, UNSTALE_SWEEP_PREFIXES="order:")
    jsonschema.validate(event, resources.schema("event"))
    assert event["patterns"] == ["order:O-55:*", "tenant:T-4:order-list:*"]
    assert {each["prefix"] for each in event["sweeps"]} == {"order:O-55:"}
    assert (event["id"], event["correlation_id"], event["at"]) == ("e-81", "c-19", 1793607300000)
    assert read(REQUEST)["sweeps"] == []


def test_a_value_is_never_a_wildcard_or_a_placeholder(read):
    event = read(REQUEST | {"entityId": "{reason}*", "affectedKeyPatterns": ["order:{entityId}"]})
    assert (event["keys"], event["patterns"]) == (["order:{reason}*"], [])


def test_a_mapping_adds_its_templates_in_any_letter_case(read):
    event = read(REQUEST | {"entityType": "ORDER", "affectedKeyPatterns": None}, MAPPING)
    assert [event[kind] for kind in ("tags", "keys", "patterns", "epochs")] == [
        ["order:O-55"],
        ["order:O-55:summary"],
        ["tenant:T-4:order-list:*"],
        {"order:O-55:version": 12},
    ]


def test_a_time_that_cannot_be_read_stops_nothing(read):
    assert read(REQUEST | {"occurredAt": "yesterday"})["at"] is None


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"affectedKeyPatterns": ["a:{orderId}"]}, "{orderId} names no field"),
        ({"tenantId": None}, "{tenantId} names no field"),
        ({"affectedKeyPatterns": ["a:{x}"], "x": 1.5}, "{x} must be an integer, or text"),
        ({"affectedKeyPatterns": ["a:{entityId"]}, "affectedKeyPatterns: unmatched"),
        ({"affectedKeyPatterns": ["{x}{X}"], "x": "x" * 600}, "longer than 1024 bytes"),
        ({"affectedKeyPatterns": ["{x}"] * 99, "x": "x" * 600}, "8 times its own size"),
        ({"affectedKeyPatterns": []}, "names nothing"),
        ({"eventType": "OrderShipped"}, "at /eventType"),
        ({"newVersion": "12"}, "at /newVersion"),
        ({"newVersion": 1e18}, "without a point"),
        ({"newVersion": 2**64}, "at most 64 bits"),
        ({"newVersion": None, "affectedEpochs": ["e:1"]}, "newVersion is missing"),
        ({"affectedEpochs": ["session:1"]}, "not declared"),
        ({"affectedEpochs": ["e:1:more"]}, "not declared"),
    ],
)
def test_a_bad_event_says_why(read, changes, reason):
    with pytest.raises(BadEventError, match=re.escape(reason)):
        read(REQUEST | changes, UNSTALE_EPOCHS="e:{id}")


def test_an_epoch_is_declared_by_a_setting_or_by_its_rule(read):
    event = {"v": 1, "epochs": {"e:1": 2**64 - 1}}
    assert read(event, UNSTALE_EPOCHS="x, e:{id}")["epochs"] == event["epochs"]
    assert read(event | {"epoch_shapes": ["e:*"]})["epochs"] == event["epochs"]
    with pytest.raises(BadEventError, match="not declared"):
        read(event)


def test_an_outbox_row_names_only_within_its_prefixes_and_cannot_speak_for_the_transform(read):
    assert read(outbox(REQUEST, "order:", "tenant:"))["entity_id"] == "O-55"
    with pytest.raises(BadEventError, match="outside the rule's prefixes"):
        read(outbox(REQUEST, "order:"))
    sweeps = [{"kind": "key", "shape": "**", "prefix": ""}]
    inner = {"v": 1, "patterns": ["*"], "sweeps": sweeps, "beat": {"seq": 1, "ms": 1}}
    event = read(outbox(inner, ""))
    assert (event["patterns"], event["sweeps"], "beat" in event) == (["*"], [], False)
    with pytest.raises(BadEventError, match=r"in the outbox row: .*not declared"):
        read(outbox({"v": 1, "epochs": {"k": 1}, "epoch_shapes": ["k"]}, ""))


@pytest.mark.parametrize(
    ("toml", "said"),
    [
        ("[entities.Order]\ntag = 'a'", "the nearest is tags under [entities.Order]"),
        ("[entities.Order]\npatterns = ['a:']", "entities.Order.patterns: 'a:' is not a prefix"),
        ("[entities.Order]\nkeys = ['a:{']", "entities.Order.keys: unmatched"),
    ],
)
def test_a_bad_mapping_names_its_place(read, toml, said):
    with pytest.raises(InputError, match=re.escape(said)):
        read(REQUEST, toml)
