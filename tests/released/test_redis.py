"""What one version leaves in Redis, the other one understands. These tests need only Redis."""

import pytest

from stack.redises import Cluster


def test_a_releases_entries_of_every_kind_are_hits_with_the_same_values(release, today, redis_url):
    stored = release.call("application.read_every_kind", redis_url)
    found = today.call("application.read_every_kind", redis_url)
    assert stored["loaded"]
    assert found == {"values": stored["values"], "loaded": []}


def test_a_release_loads_todays_entries_once_and_then_both_hit(release, today, redis_url):
    first, second, *later = (
        tree.call("application.read_every_kind", redis_url) for tree in [today, release] * 2
    )
    assert first == second
    assert later == [{"values": first["values"], "loaded": []}] * 2


def test_on_a_cluster_entries_and_stamps_lie_in_the_same_buckets(release, today, tmp_path):
    with Cluster(tmp_path) as cluster:
        stored = release.call("application.read_every_kind", cluster.url)
        assert today.call("application.read_every_kind", cluster.url)["loaded"] == []
        today.call("application.invalidate", cluster.url, patterns=["*"])
        assert release.call("application.read_every_kind", cluster.url) == stored


@pytest.mark.parametrize(
    "names", [{"tags": ["acct:7"]}, {"keys": ["balance:7"]}, {"patterns": ["acct:*"]}], ids=min
)
def test_an_invalidation_reaches_the_other_versions_entry(writer, reader, redis_url, names):
    def read():
        entries = {"balance:7": ["acct:7"], "bystander": ["cust:3"]}
        return [reader.call("application.read", redis_url, *entry) for entry in entries.items()]

    read()
    writer.call("application.invalidate", redis_url, **names)
    assert read() == ["invalidated", "hit"]


def test_a_token_refuses_an_older_entry_and_accepts_a_newer_one(writer, reader, redis_url):
    def read(token):
        return reader.call("application.read", redis_url, "k", after=token, clock_skew=0)

    read(None)
    token = writer.call("application.token", redis_url)
    assert [read(token), read(token)] == ["unvouched", "hit"]


def test_a_hold_is_obeyed_listed_and_lifted(writer, reader, redis_url):
    def hold(tree, *arguments):
        holds = tree.report("hold", *arguments, UNSTALE_REDIS_URL=redis_url)["holds"]
        return {each["prefix"]: round(each["seconds"], -2) for each in holds}

    def read_twice():
        return [reader.call("application.read", redis_url, "acct:7") for _ in range(2)][-1]

    hold(writer, "acct:*", "--for", "600")
    assert (hold(reader), read_twice()) == ({"acct:*": 600}, "held")
    assert (hold(reader, "acct:*", "--lift"), read_twice()) == ({}, "hit")


@pytest.mark.parametrize("value", ["a value", None])
def test_an_entry_lives_as_long_by_default(release, today, redis_url, server, value):
    """A signature does not show the defaults of `ttl` and `negative_ttl`, but Redis does."""

    def life_ms(tree):
        server.flushall()
        before_s, before_us = server.time()
        tree.call("application.read", redis_url, "k", value=value, jitter=0)
        return server.pexpiretime("unstale:v1:e::k") - before_s * 1000 - before_us / 1000

    released = life_ms(release)
    assert released > 0
    assert life_ms(today) == pytest.approx(released, abs=2000)


SCRIPT_CALLS = {
    "fill": [(["k", "tag:a", "tag:b"], ["v", 600_000]), (["other", "tag:a"], ["w", 300_000])],
    "join": [(["tag:a"], ["k", 600_000]), (["tag:a"], ["other", 300_000])],
    "raise": [(["epoch"], [version]) for version in (-3, 2**63 + 1, 2**63)],
}


@pytest.mark.parametrize("script", SCRIPT_CALLS)
def test_a_public_script_takes_the_same_arguments_and_does_the_same(release, today, server, script):
    def outcome(tree):
        server.flushall()
        run = server.register_script(tree.text(f"lua/{script}.lua"))
        replies = [run(keys, arguments) for keys, arguments in SCRIPT_CALLS[script]]
        read = {"string": server.get, "set": server.smembers}
        return replies, {
            key: (read[server.type(key)](key), round(server.ttl(key), -2))
            for key in server.keys("*")
        }

    assert outcome(today) == outcome(release)


def test_the_lambda_function_applies_the_releases_rules(release, today, redis_url, server):
    row = {"id": {"N": "7"}, "customer_id": {"S": "c3"}}
    record = {
        "eventSource": "aws:dynamodb",
        "eventSourceARN": "arn:aws:dynamodb:eu-west-1:123456789012:table/Orders/stream/1",
        "awsRegion": "eu-west-1",
        "eventName": "INSERT",
        "dynamodb": {
            "Keys": {"id": row["id"]},
            "NewImage": row,
            "SequenceNumber": "1",
            "StreamViewType": "NEW_AND_OLD_IMAGES",
        },
    }
    variables = {
        "UNSTALE_REDIS_URL": redis_url,
        "UNSTALE_DYNAMODB_RULES": release.root / "deploy/aws/rules.json",
        "UNSTALE_SETTLE": "0",
    }
    server.mset({"order:7": "cached", "order:8": "cached"})
    reply = today.call("application.invoke_lambda", {"Records": [record]}, variables)
    assert (reply, server.keys("order:*")) == ({"batchItemFailures": []}, ["order:8"])
