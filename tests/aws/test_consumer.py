"""The loops in this process, where boto3's hooks can make SQS do what moto never does."""

import json
import threading
import time
from itertools import count
from types import SimpleNamespace

import pytest

from stack.caches import await_gone, put
from stack.daemons import eventually
from unstale.errors import InputError
from unstale.settings import loading
from unstale.store.client import Store
from unstale.worker.messages import MessageReader
from unstale.worker.sqs.consumer import Consumer
from unstale.worker.sqs.queue import Queue, QueueError


def answer(status, **reply):
    return SimpleNamespace(status_code=status), reply


@pytest.fixture
def consume(settings, server):
    """A hook's answer, if it gives one, takes the place of SQS's."""
    stop, threads = threading.Event(), []

    def start(queue, settle, redis_url=None, **hooks):
        loaded = loading.load({"settle": str(settle), "redis_url": redis_url}, settings)
        client = Queue(queue.url)

        def poll(params, **_):
            if queue.counts[0] == 0:
                stop.wait()  # A long poll that never ends.
                return answer(200)
            return None

        for action, hook in ({"ReceiveMessage": poll} | hooks).items():
            client._client.meta.events.register(f"before-call.sqs.{action}", hook)
        store = Store(loaded.redis_url, loaded.layout)
        loops = Consumer(client, MessageReader(loaded.passes(store, lambda: None), None)).loops
        threads.extend(threading.Thread(target=each, args=[stop]) for each in loops.values())
        for thread in threads:
            thread.start()

    yield start
    stop.set()
    for thread in threads:
        thread.join()


def test_the_last_pass_comes_during_a_poll_and_before_the_delete(server, make_queue, consume):
    queue, left_at_delete = make_queue(), []
    put(server, "a")
    queue.send({"v": 1, "keys": ["a"]})
    consume(queue, 1, DeleteMessageBatch=lambda **_: left_at_delete.append(server.exists("a")))
    await_gone(server, "a")
    put(server, "a")
    queue.await_empty()
    assert left_at_delete == [0]


def test_a_last_pass_deletes_no_message_of_a_later_poll(server, make_queue, consume):
    queue, left_at_delete = make_queue(), []

    def note(params, **_):
        left_at_delete.extend([server.exists("b")] * params["body"].count(b'"Id"'))

    put(server, "a", "b")
    queue.send(*[{"v": 1, "keys": ["a"]}] * 10, {"v": 1, "keys": ["b"]})
    polls = count()
    consume(
        queue,
        1.5,
        DeleteMessageBatch=note,
        ReceiveMessage=lambda **_: time.sleep(0.5 if next(polls) else 0),
    )
    await_gone(server, "b")
    put(server, "b")
    queue.await_empty()
    assert left_at_delete[-1] == 0


def test_deletes_that_fail_are_tried_again_unless_they_never_can_succeed(make_queue, consume):
    queue = make_queue(visibility_s=600)
    queue.send(*({"v": 1, "keys": [key]} for key in "abc"))
    failed = [
        {"Id": "0", "SenderFault": True, "Code": "ReceiptHandleIsInvalid"},
        {"Id": "1", "SenderFault": False, "Code": "InternalError"},
    ]
    answers = iter(
        [
            answer(403, Error={"Code": "RequestThrottled"}),
            answer(200, Successful=[{"Id": "2"}], Failed=failed),
        ]
    )
    asked = []

    def delete(params, **_):
        asked.append([each["ReceiptHandle"] for each in json.loads(params["body"])["Entries"]])
        return next(answers, None)

    consume(queue, 0, DeleteMessageBatch=delete)
    eventually(lambda: queue.counts == (0, 2))
    assert [len(each) for each in asked] == [3, 3, 1]
    assert asked[2] == [asked[1][1]]


def test_a_backlog_goes_in_calls_of_at_most_ten(server, make_queue, consume):
    queue, keys = make_queue(), [f"k{number}" for number in range(12)]
    put(server, *keys)
    queue.send(*({"v": 1, "keys": [key]} for key in keys))
    sizes = []
    consume(
        queue,
        0.3,
        DeleteMessageBatch=lambda params, **_: sizes.append(params["body"].count(b'"Id"')),
    )
    queue.await_empty()
    assert (server.exists(*keys), sum(sizes), max(sizes)) == (0, 12, 10)


def test_nothing_is_received_while_too_much_is_held(monkeypatch, make_queue, consume):
    monkeypatch.setattr("unstale.worker.sqs.acknowledger._MAX_MESSAGES", 10)
    queue, at_delete = make_queue(), []
    queue.send(*[{"v": 1, "keys": ["a"]}] * 11)
    consume(queue, 0.2, DeleteMessageBatch=lambda **_: at_delete.append(queue.counts))
    queue.await_empty()
    assert at_delete == [(1, 10), (0, 1)]


def test_an_outage_longer_than_the_visibility_timeout_costs_no_receive(
    monkeypatch, make_queue, own_redis, consume
):
    monkeypatch.setattr("unstale.worker.sqs.consumer._MIN_VISIBILITY_S", 2)
    monkeypatch.setattr("unstale.worker.sqs.queue._WAIT_S", 1)
    queue, received = make_queue(tries=1), []
    queue.send({"v": 1, "keys": ["held"]})

    def receive(**_):
        if not received:
            own_redis.kill(own_redis.primary)
        received.append(True)

    consume(queue, 0, own_redis.url, ReceiveMessage=receive)
    eventually(lambda: queue.counts == (0, 1))
    time.sleep(2.5)  # Past the visibility timeout, and the poll that was open.
    queue.send({"v": 1, "keys": ["waiting"]})
    assert (queue.counts, len(received) <= 2) == ((1, 1), True)

    own_redis.revive(own_redis.primary)
    queue.await_empty()
    assert queue.dead.counts == (0, 0)


def test_a_missing_region_names_its_variable(monkeypatch, make_queue):
    url = make_queue().url
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    with pytest.raises(InputError, match="set AWS_DEFAULT_REGION"):
        Queue(url)


def test_an_error_does_not_repeat_what_aws_said(make_queue):
    queue = Queue(make_queue().url)
    said = {"Code": "SignatureDoesNotMatch", "Message": "x-amz-security-token:dummy-token"}
    queue._client.meta.events.register("before-call.sqs", lambda **_: answer(403, Error=said))
    with pytest.raises(QueueError, match="SignatureDoesNotMatch; if it lasts") as raised:
        queue.facts()
    assert "dummy" not in str(raised.value)
