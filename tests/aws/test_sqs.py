"""`unstale sqs`, from a queue to Redis."""

import json
import subprocess
import sys

from cfnlint.decode import cfn_yaml

from stack import ROOT
from stack.caches import await_gone, plain_keys, put
from stack.daemons import environment, eventually
from stack.ports import HOST, unused_ports

SERVICES = {"epochs": "epoch:{id}", "sweep_prefixes": "order:"}


def test_duplicates_reordering_and_a_kill_are_harmless(server, make_queue, start_sqs, read, order):
    # Longer than the poll that the kill leaves open, which would take the messages again.
    queue, views = make_queue(visibility_s=6), ("order:O-55:view", "order:O-555:view")
    assert read(*views) == [1, 2]
    queue.send(order(12), order(11), order(12))
    first = start_sqs(queue, settle=60, **SERVICES)
    eventually(lambda: len(first.logged("decision")) == 3)
    assert (read(*views), queue.counts) == ([3, 2], (0, 3))
    first.kill()  # Before the last pass, which is for what a slow reader puts back.
    put(server, "order:O-55:plain", "order:O-555:plain", "exact:O-55")

    second = start_sqs(queue, **SERVICES)
    queue.await_empty()
    await_gone(server, "order:O-55:plain")
    assert read(*views) == [4, 2]
    assert plain_keys(server) == {"order:O-555:plain", "epoch:O-55"}
    assert (server.get("epoch:O-55"), second.metric("unstale_events_total")) == ("12", 3)


def test_it_starts_by_naming_its_queue_and_no_kafka(make_queue, start_sqs):
    queue = make_queue()
    (started,) = start_sqs(queue).logged("started")
    assert (started["queue"], started.keys() & {"kafka", "topic"}) == (queue.url, set())


def test_envelopes_as_sns_and_eventbridge_make_them(aws, server, make_queue, start_sqs):
    queue, sns, bus = make_queue(), aws("sns"), aws("events")
    wrapping, raw = (sns.create_topic(Name=name)["TopicArn"] for name in ("wrapping", "raw"))
    for topic, is_raw in ((wrapping, "false"), (raw, "true")):
        attributes = {"RawMessageDelivery": is_raw}
        sns.subscribe(TopicArn=topic, Protocol="sqs", Endpoint=queue.arn, Attributes=attributes)
    rule = cfn_yaml.load(ROOT / "deploy/aws/template.yaml")["Resources"]["Events"]["Properties"]
    bus.put_rule(Name="events", EventPattern=json.dumps(rule["EventPattern"]))
    bus.put_targets(Rule="events", Targets=[{"Id": "queue", "Arn": queue.arn}])
    put(server, "sns", "raw", "bus:orders", "nested", "spared")

    request = {"Source": "orders", "DetailType": "CacheInvalidationRequested"}
    bus.put_events(Entries=[request | {"Detail": '{"affectedKeyPatterns": ["bus:{source}"]}'}])
    (message,) = queue.take()  # It returns after a second.
    nested = json.loads(message["Body"]) | {"detail": {"v": 1, "keys": ["nested"]}}
    sns.publish(TopicArn=wrapping, Message=json.dumps(nested))
    sns.publish(TopicArn=wrapping, Message='{"v": 1, "keys": ["sns"]}')
    sns.publish(TopicArn=raw, Message='{"v": 1, "keys": ["raw"]}')
    start_sqs(queue)
    queue.await_empty()
    assert (plain_keys(server), queue.dead.counts) == ({"spared"}, (0, 0))


def test_a_bad_message_spares_its_batch_and_its_group_and_is_taken_once_mended(
    server, make_queue, start_sqs, start_function, read, order
):
    # Were the bad one hidden for its ten minutes, its group would wait as long.
    queue = make_queue(".fifo", tries=2, visibility_s=600)
    put(server, "a", "b", "c", "exact:O-55")
    queue.send({"v": 1, "keys": ["a"]}, order(7), {"v": 1, "keys": ["b"]})
    assert read("unrelated") == [1]
    first = start_sqs(queue, settle=0)
    eventually(lambda: sum(queue.counts) == 1)
    assert (plain_keys(server), read("unrelated")) == ({"c", "exact:O-55"}, [2])

    queue.send({"v": 1, "keys": ["c"]})
    queue.await_empty()
    assert (plain_keys(server), read("unrelated")) == ({"exact:O-55"}, [2])
    reasons = [line["reason"] for line in first.logged("dead letter")]
    assert reasons == ["an epoch's key is not declared; add it to UNSTALE_EPOCHS"] * 2

    assert start_function(**SERVICES).invoke(queue.dead.records()) == []
    assert (plain_keys(server), server.get("epoch:O-55")) == ({"epoch:O-55"}, "7")


def test_sigterm_returns_what_has_not_settled(server, make_queue, start_sqs):
    queue = make_queue(visibility_s=600)
    put(server, "a")
    queue.send({"v": 1, "keys": ["a"]})
    daemon = start_sqs(queue, settle=60)
    await_gone(server, "a")
    daemon.process.terminate()

    def has_exited():
        queue.send({"v": 1, "keys": ["b"]})  # Ends the open poll.
        return daemon.process.poll() is not None

    eventually(has_exited)
    assert daemon.process.returncode == 0
    eventually(lambda: queue.counts[1] == 0)
    assert json.loads(queue.take()[0]["Body"])["keys"] == ["a"]


def test_it_is_ready_in_an_outage_and_says_what_is_down(
    monkeypatch, make_queue, start_sqs, own_redis
):
    queue = make_queue()
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{HOST}:{unused_ports(1)[0]}")
    own_redis.kill(own_redis.primary)
    daemon = start_sqs(queue, redis_url=own_redis.url)
    assert daemon.metric("unstale_errors_total", service="redis") > 0
    assert daemon.status("/livez") == 200
    own_redis.revive(own_redis.primary)
    expected = f"SQS at {queue.url}: EndpointConnectionError; if it lasts"
    eventually(lambda: any(expected in line["error"] for line in daemon.logged("unavailable")))


def test_a_queue_that_does_not_exist_is_wrong_usage(aws, aws_variables, unstale):
    done = unstale("sqs", "--sqs-queue-url", aws_variables["AWS_ENDPOINT_URL"] + "/123456789012/no")
    assert done.returncode == 2
    assert "QueueDoesNotExist; check UNSTALE_SQS_QUEUE_URL" in done.stderr


def test_without_boto3_everything_else_imports_and_the_command_says_how_to_install_it():
    program = """
import importlib, pkgutil, sys
sys.modules["boto3"] = sys.modules["botocore"] = None
import unstale
own = {"__main__",
    "worker.sqs.queue", "worker.sqs.acknowledger", "worker.sqs.consumer"}
for each in pkgutil.walk_packages(unstale.__path__, "unstale."):
    if each.name.removeprefix("unstale.") not in own:
        importlib.import_module(each.name)
unstale.commands.main(["sqs"])
"""
    command = [sys.executable, "-c", program]
    done = subprocess.run(command, env=environment({}), capture_output=True, text=True)
    assert done.stderr == "error: SQS needs boto3; pip install 'unstale[aws]'\n"
    assert done.returncode == 2
