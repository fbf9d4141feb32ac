"""Envelopes, DynamoDB's records and their file of rules."""

import json

import pytest
from structlog.testing import capture_logs

from unstale.errors import InputError
from unstale.events import BadEventError
from unstale.events.dynamodb import Tables
from unstale.events.envelopes import unwrap
from unstale.rules.rule import rules_in
from unstale.settings import dynamodb_rules

EVENT = {"v": 1, "keys": ["a"]}
RULE = {"rules": "r", "rules.r.table": "app.Orders", "rules.r.keys": "k:{id},x:{x}"}
ARN = "arn:aws:dynamodb:eu-west-1:123456789012:table/app.Orders/stream/2026-01-01T00:00:00.000"


def sns(inner):
    return {"Type": "Notification", "TopicArn": "arn", "Message": json.dumps(inner)}


def bridge(inner):
    return {"detail-type": "CacheInvalidationRequested", "source": "orders", "detail": inner}


@pytest.mark.parametrize(
    "body", [EVENT, sns(bridge(EVENT)), bridge(sns(EVENT)), sns(sns(bridge(bridge(EVENT))))]
)
def test_envelopes_nest(body):
    assert unwrap("\ufeff" + json.dumps(body)) == EVENT


@pytest.mark.parametrize("detail", [{}, {"eventType": "CacheInvalidationRequested"}])
def test_a_request_without_a_source_has_that_of_eventbridge(detail):
    assert unwrap(json.dumps(bridge(detail)))["source"] == "orders"
    assert unwrap(json.dumps(bridge(detail | {"source": "own"})))["source"] == "own"


def test_an_event_keeps_fields_that_look_like_an_envelope():
    event = EVENT | sns({}) | bridge({})
    assert unwrap(json.dumps(sns(event))) == event


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("", "not JSON"),
        ('{"v": "\ud800"}', "not JSON"),
        ("[1]", "fails the schema"),
        (json.dumps(sns({}) | {"Message": "hello"}), "in SNS's Message: not JSON"),
        (json.dumps(sns({}) | {"Message": None}), "no Notification with a Message"),
        (json.dumps(sns({}) | {"Type": "SubscriptionConfirmation"}), "open its SubscribeURL"),
        (json.dumps(bridge("text")), "detail is no object"),
        ('{"detail-type": "", "detail": ' * 40 + "{}" + "}" * 40, "nested deeper"),
    ],
    ids=range(8),
)
def test_a_bad_envelope_says_why(body, reason):
    with pytest.raises(BadEventError, match=reason):
        unwrap(body)


def mapped(name, old=None, new=None, **rule):
    key = {"id": {"S": "1"}}
    images = {"OldImage": old, "NewImage": new}
    data = {"Keys": key} | {k: key | v for k, v in images.items() if v is not None}
    tables = Tables("shop", rules_in(RULE | {f"rules.r.{k}": v for k, v in rule.items()}))
    return tables.event({"eventName": name, "eventSourceARN": ARN, "dynamodb": data})


def names(event):
    return " ".join(event.get("keys", []) + event.get("patterns", []))


@pytest.mark.parametrize(
    ("attribute", "spelled"),
    [
        ({"N": "12345678901234567890123456789012345678"}, "12345678901234567890123456789012345678"),
        ({"N": "-0.10"}, "-0.1"),
        ({"N": "1E+3"}, "1000"),
        ({"B": "AP8="}, "00ff"),
        ({"S": ""}, ""),
        ({"BOOL": False}, "0"),
        ({"NULL": True}, "null"),
        *((each, "*") for each in ({"SS": ["a"]}, {"M": {}}, {"L": []}, {"N": "sNaN"}, "bare")),
        *((each, "*") for each in ({"N": "one"}, {"N": 0.1}, {"B": "?"}, {"S": "\ud800"})),
    ],
)
def test_a_value_is_spelled_exactly_or_widens(attribute, spelled):
    assert names(mapped("INSERT", new={"x": attribute})) == f"k:1 x:{spelled}"


OLD, NEW = {"x": {"S": "old"}}, {"x": {"S": "new"}}


@pytest.mark.parametrize(
    ("name", "old", "new", "expected"),
    [
        ("INSERT", None, NEW, "k:1 x:new"),
        ("INSERT", None, None, "k:1 x:*"),
        ("MODIFY", OLD, NEW, "k:1 x:old x:new"),
        ("MODIFY", None, NEW, "k:1 x:new x:*"),
        ("MODIFY", OLD, None, "k:1 x:old x:*"),
        ("MODIFY", None, None, "k:1 x:*"),
        ("MODIFY", OLD, {}, "k:1 x:old x:null"),
        ("MODIFY", {"X": {"S": "old"}}, NEW, "k:1 x:old x:new"),
        ("REMOVE", OLD, None, "k:1 x:old"),
        ("REMOVE", None, None, "k:1 x:*"),
        ("UPSERT", OLD, NEW, "k:* x:*"),
    ],
)
def test_names_come_from_both_images_and_widen_without_one(name, old, new, expected):
    assert names(mapped(name, old, new)) == expected


def test_columns_ops_immutable_and_the_region():
    one, two = ({"y": {"L": [{"N": digit}]}} for digit in "12")
    assert names(mapped("MODIFY", one, one, columns="x,y,z")) == ""
    assert names(mapped("MODIFY", one, two, columns="y")) == "k:1 x:null"
    assert names(mapped("MODIFY", {}, two, columns="y")) == "k:1 x:null"
    assert names(mapped("MODIFY", None, NEW, immutable="x")) == "k:1 x:new"
    assert names(mapped("INSERT", None, NEW, ops="d")) == ""
    assert names(mapped("INSERT", None, NEW, keys="{@schema}:{id}")) == "eu-west-1:1"


def test_an_epoch_is_raised_to_its_version_or_else_deleted():
    rule = {"keys": "", "epochs": "e:{x}", "version": "n"}
    version = {"n": {"N": str(2**63 - 1)}}
    assert mapped("INSERT", new=NEW | version, **rule)["epochs"] == {"e:new": 2**63 - 1}
    without_x = mapped("INSERT", new=version, **rule)
    assert (list(without_x["epochs"]), names(without_x)) == (["e:null"], "")
    assert names(mapped("MODIFY", OLD, NEW | version, **rule)) == "e:old"
    assert names(mapped("INSERT", new=NEW, **rule)) == "e:new"
    assert names(mapped("INSERT", new=NEW | {"n": {"S": "7"}}, **rule)) == "e:new"
    assert names(mapped("REMOVE", OLD | version, **rule)) == "e:old"
    assert names(mapped("INSERT", **rule)) == "e:*"


def test_an_item_may_carry_an_event_and_a_doubt_widens_its_prefixes():
    rule, text = {"keys": "", "events": "event", "prefixes": "a*"}, json.dumps(EVENT)
    with capture_logs() as lines:
        carried = mapped("INSERT", new={"event": {"S": text}}, **rule)
    assert (carried["outbox"], lines) == ([{"event": text, "prefixes": ["a"]}], [])
    assert names(mapped("INSERT", new=NEW, **rule)) == ""
    assert names(mapped("REMOVE", {"event": {"S": text}}, **rule)) == ""
    assert names(mapped("INSERT", new={"event": {"M": {}}}, **rule)) == "a*"
    assert names(mapped("INSERT", **rule)) == "a*"
    assert names(mapped("UPSERT", new=NEW, ops="c", **rule)) == "a*"


def test_a_table_without_a_rule_is_dropped_with_one_warning():
    tables = Tables("shop", rules_in(RULE))
    record = {"eventSourceARN": ARN.replace("app.", "")}
    with capture_logs() as lines:
        assert [names(tables.event(record)) for _ in range(2)] == ["", ""]
    assert [line["table"] for line in lines] == ["Orders"]


def test_rules_may_have_a_byte_order_mark_comments_and_a_version(tmp_path):
    text = '// Orders\r\n{"v": 1, ' + json.dumps(RULE)[1:-1] + ",}"
    (tmp_path / "rules.json").write_text(text, encoding="utf-8-sig")
    tables = dynamodb_rules.read(tmp_path / "rules.json")
    source, (rule,) = tables.source, tables.rules
    assert (source, rule.table, len(rule.keys)) == ("dynamodb", "app.Orders", 2)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (None, "cannot be read"),
        ("", "is empty"),
        ("[]", "must hold one JSON object"),
        ('{"rules": "r"\n"v": 1}', "line 2"),
        ('{"rules": "r",\n' + json.dumps(RULE)[1:], "is set twice; keep one (see line 1 and 2)"),
        ({"rules.r.keys": ["a"]}, "rules.r.keys: write text"),
        ({"rules.r.keys": "a:{id"}, "rules.r.keys: unmatched"),
        ({"rules.r.tag": "a"}, "the nearest is rules.r.tags"),
        ({"transforms.unstale.rules": "r"}, "leave out transforms"),
        ({"topic": "t"}, "topic: unknown setting"),
        ({"v": 2}, "upgrade unstale"),
    ],
)
def test_a_bad_file_of_rules_is_named_with_its_remedy(tmp_path, text, problem):
    path = tmp_path / "rules.json"
    if text is not None:
        path.write_text(text if isinstance(text, str) else json.dumps(RULE | text))
    with pytest.raises(InputError) as raised:
        dynamodb_rules.read(path)
    assert str(raised.value).startswith(f"{path}: ")
    assert problem in str(raised.value)
