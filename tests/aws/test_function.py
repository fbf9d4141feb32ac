"""The Lambda function, given what Lambda would make of moto's queues and streams."""

import base64
import json
import time
from datetime import datetime

import pytest

from stack import ROOT
from stack.caches import await_gone, plain_keys, put, put_many
from stack.daemons import eventually

RULES = ROOT / "deploy/aws/rules.json"


def messages(*bodies):
    return [
        {"eventSource": "aws:sqs", "messageId": f"m{number}", "body": json.dumps(body)}
        for number, body in enumerate(bodies)
    ]


def in_json(value):
    return value.timestamp() if isinstance(value, datetime) else base64.b64encode(value).decode()


@pytest.fixture
def changes(aws):
    """Makes order 1 for customer 3, moves it to customer 4, and gives the stream's records."""
    database, streams = aws("dynamodb"), aws("dynamodbstreams")

    def make(view):
        arn = database.create_table(
            TableName="Orders",
            KeySchema=[{"AttributeName": "id", "KeyType": "HASH"}],
            AttributeDefinitions=[{"AttributeName": "id", "AttributeType": "N"}],
            BillingMode="PAY_PER_REQUEST",
            StreamSpecification={"StreamEnabled": True, "StreamViewType": view},
        )["TableDescription"]["LatestStreamArn"]
        for customer in "34":
            database.put_item(
                TableName="Orders", Item={"id": {"N": "1"}, "customer_id": {"S": customer}}
            )
        (shard,) = streams.describe_stream(StreamArn=arn)["StreamDescription"]["Shards"]
        start = streams.get_shard_iterator(
            StreamArn=arn, ShardId=shard["ShardId"], ShardIteratorType="TRIM_HORIZON"
        )
        records = streams.get_records(ShardIterator=start["ShardIterator"])["Records"]
        database.delete_table(TableName="Orders")
        return [
            json.loads(json.dumps(r, default=in_json)) | {"eventSourceARN": arn} for r in records
        ]

    return make


def test_sqs_with_duplicates_reordering_and_a_kill(server, make_queue, start_function, read, order):
    queue, views = make_queue(visibility_s=0), ("order:O-55:view", "order:O-555:view")
    options = {"epochs": "epoch:{id}", "sweep_prefixes": "order:", "dead_letter": "park"}
    queue.send(order(12), order("twelve"), order(11), order(12))

    assert read(*views) == [1, 2]
    first = start_function(settle=50, **options)
    first.begin({"Records": queue.records()})
    eventually(lambda: len(first.logged("decision")) == 3)
    assert read(*views) == [3, 2]
    first.kill()
    put(server, "order:O-55:plain", "order:O-555:plain", "exact:O-55")

    records = queue.records()
    bad = [each["messageId"] for each in records if "twelve" in each["body"]]
    assert (len(records), start_function(**options).invoke(records)) == (4, bad)
    assert read(*views) == [4, 2]
    assert plain_keys(server) == {"order:O-555:plain", "epoch:O-55"}
    assert server.get("epoch:O-55") == "12"


def test_a_stream_with_duplicates_reordering_and_a_kill(server, changes, start_function, read):
    insert, modify = changes("NEW_AND_OLD_IMAGES")

    def reads():
        return [read(f"view:{each}", tags=[f"cust:{each}"])[0] for each in (3, 4, 5)]

    assert reads() == [1, 2, 3]
    first = start_function(settle=50, dynamodb_rules=RULES, decision_log=1)
    first.begin({"Records": [modify]})
    (decision,) = eventually(lambda: first.logged("decision"))
    assert (decision["source"], decision["table"], decision["op"]) == ("shop", "Orders", "u")
    assert reads() == [4, 5, 3]
    first.kill()
    put(server, "order:1", "order:2")
    put(server, "orders-of-3", tags=["cust:3"])

    assert start_function(dynamodb_rules=RULES).invoke([modify, insert, modify]) == []
    assert (reads(), plain_keys(server)) == ([6, 7, 3], {"order:2"})


def test_the_last_pass_waits_for_a_slow_reader(server, start_function):
    function = start_function(settle=2)
    put(server, "a")
    function.begin({"Records": messages({"v": 1, "keys": ["a"]})})
    await_gone(server, "a")
    time.sleep(0.2)  # A last pass that did not wait would be over by now.
    put(server, "a")
    assert (function.failures(), plain_keys(server)) == ([], set())


def test_a_view_that_lacks_an_image_widens_and_is_swept(server, changes, start_function, read):
    function = start_function(dynamodb_rules=RULES)
    for view in ("KEYS_ONLY", "NEW_IMAGE", "OLD_IMAGE"):
        put(server, "order:1", "order:2")
        put(server, "orders-of-5", tags=["cust:5"])
        before = read("view", tags=["cust:5"]), read("other")
        assert function.invoke(changes(view)[1:]) == []
        assert plain_keys(server) == {"order:2"}
        assert (read("view", tags=["cust:5"]) != before[0], read("other")) == (True, before[1])


def test_a_bad_record_holds_up_no_shard_and_a_piped_one_is_mapped(
    server, changes, start_function, read
):
    insert, modify = changes("NEW_AND_OLD_IMAGES")
    function = start_function(dynamodb_rules=RULES)
    put(server, "order:1")
    assert read("unrelated") == [1]
    assert function.invoke([insert | {"eventSourceARN": None}, modify]) == []
    assert (plain_keys(server), read("unrelated")) == (set(), [2])
    assert "eventSourceARN" in function.logged("dead letter")[0]["reason"]

    put(server, "order:1")
    assert (function.invoke(messages(modify)), plain_keys(server)) == ([], set())


def test_an_event_that_cites_a_stream_record_is_still_an_event(server, start_function):
    arn = "arn:aws:dynamodb:eu-west-1:123456789012:table/Other/stream/2026"
    event = {"v": 1, "keys": ["a"], "eventSource": "aws:dynamodb", "eventSourceARN": arn}
    put(server, "a")
    assert start_function(dynamodb_rules=RULES).invoke(messages(event)) == []
    assert plain_keys(server) == set()


def test_an_item_raises_its_epoch_and_a_bad_event_in_it_widens_its_table(
    server, changes, start_function, tmp_path
):
    rule = {"epochs": "epoch:{id}", "version": "n", "events": "event", "prefixes": "list:*"}
    rules = json.loads(RULES.read_text()) | {f"rules.order.{k}": v for k, v in rule.items()}
    (tmp_path / "rules.json").write_text(json.dumps(rules))
    function = start_function(dynamodb_rules=tmp_path / "rules.json", dead_letter="park")
    insert, _ = changes("NEW_AND_OLD_IMAGES")
    item = insert["dynamodb"]["NewImage"]

    put(server, "order:1", "list:1", "list:2", "kept")
    item |= {"n": {"N": "12"}, "event": {"S": '{"v": 1, "keys": ["list:1"]}'}}
    assert function.invoke([insert]) == []
    assert (plain_keys(server), server.get("epoch:1")) == ({"epoch:1", "list:2", "kept"}, "12")

    put(server, "order:1")
    item |= {"n": {"N": "13"}, "event": {"S": "no event"}}
    assert (function.invoke([insert]), plain_keys(server)) == ([], {"kept"})
    assert "in the outbox row: not JSON" in function.logged("dead letter")[0]["reason"]


def test_a_wrong_set_up_fails_the_invocation_and_loses_nothing(server, changes, start_function):
    function = start_function(settle=5)
    for event, remedy in [
        ({"Records": changes("KEYS_ONLY")}, "set UNSTALE_DYNAMODB_RULES"),
        ({"Records": [{"eventSource": "aws:s3"}]}, "check its trigger"),
        ({"v": 1, "keys": ["a"]}, "check its trigger"),
    ]:
        function.begin(event)
        assert remedy in function.reply()["errorMessage"]

    put(server, "a")
    assert function.invoke(messages({"v": 1, "keys": ["a"]}), timeout_s=3) == ["m0"]
    assert (plain_keys(server), len(function.logged("no time for the last pass"))) == (set(), 1)


def test_an_outage_is_waited_out_while_there_is_time(changes, start_function, own_redis):
    records = changes("NEW_AND_OLD_IMAGES")
    function = start_function(redis_url=own_redis.url, dynamodb_rules=RULES)
    own_redis.kill(own_redis.primary)
    numbers = [each["dynamodb"]["SequenceNumber"] for each in records]
    assert function.invoke(records, timeout_s=1) == numbers

    function.begin({"Records": records})
    own_redis.revive(own_redis.primary)
    assert function.failures() == []


def test_a_large_batch_keeps_the_part_that_had_both_passes(start_function, own_redis):
    node = own_redis.node(own_redis.primary)
    keys = [f"early:{number}" for number in range(100)]
    put(node, *keys, "late")
    node.execute_command("ACL", "SETUSER", "default", "-set")  # Only the epoch needs it.
    late = {"v": 1, "keys": ["late"], "epochs": {"epoch": 1}}
    records = messages(*({"v": 1, "keys": [key]} for key in keys), late)
    function = start_function(redis_url=own_redis.url, epochs="epoch")
    assert function.invoke([]) == []  # So that a slow start takes none of the time below.
    assert function.invoke(records, timeout_s=1.5) == ["m100"]
    assert plain_keys(node) == {"late"}


def test_large_sets_and_sweeps_end_in_time_or_in_the_next_invocation(server, start_function):
    function = start_function(sweep_prefixes="report:")
    event = {"v": 1, "tags": ["big"], "patterns": ["report:*"]}
    put_many(server, "big", 5000)
    put(server, "report:1", "kept")
    server.set("unstale:v1:sweeper", "a killed instance", px=500)
    assert (function.invoke(messages(event)), plain_keys(server)) == ([], {"kept"})

    put(server, "report:1")
    server.set("unstale:v1:sweeper", "a busy instance")
    assert function.invoke(messages(event), timeout_s=1) == []
    assert (plain_keys(server), len(function.logged("sweeps and"))) == ({"kept", "report:1"}, 1)
    server.delete("unstale:v1:sweeper")
    assert (function.invoke([]), plain_keys(server)) == ([], {"kept"})
