"""moto's server on loopback. No process of these tests can find a real account or endpoint."""

import json
import os
import secrets
import subprocess
import sys
import time
from functools import cache
from itertools import count
from pathlib import Path

import boto3
import pytest

from stack.daemons import UNSTALE, Daemon, environment, eventually
from stack.ports import HOST, is_free, unused_ports
from stack.redises import Single
from unstale import Cache


@pytest.fixture(scope="session")
def moto_port():
    return unused_ports(1)[0]


@pytest.fixture(scope="session")
def aws_variables(moto_port):
    return {
        "AWS_ENDPOINT_URL": f"http://{HOST}:{moto_port}",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy-secret",
        "AWS_SESSION_TOKEN": "dummy-token",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "BOTO_CONFIG": os.devnull,
        "NO_PROXY": HOST,
        "no_proxy": HOST,
    }


@pytest.fixture(autouse=True)
def _isolated(monkeypatch, aws_variables):
    """Every process that a test starts inherits this."""
    for name in [each for each in os.environ if each.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in aws_variables.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(scope="session")
def aws(beyond_redis, moto_port, aws_variables, tmp_path_factory):
    """Gives a service's client."""
    inherited = {name: text for name, text in os.environ.items() if not name.startswith("AWS_")}
    command = [sys.executable, "-m", "moto.server", "--host", HOST, "--port", str(moto_port)]
    log = tmp_path_factory.mktemp("moto") / "moto.log"
    with log.open("wb") as file:
        moto = subprocess.Popen(command, env=inherited | aws_variables, stdout=file, stderr=file)
    try:
        eventually(lambda: moto.poll() is not None or "Running on" in log.read_text(), 60)
        assert not is_free(moto_port), log.read_text()
        endpoint = aws_variables["AWS_ENDPOINT_URL"]
        session = cache(boto3.Session)  # Not made until a test's variables are in place.
        yield cache(lambda service: session().client(service, endpoint_url=endpoint))
    finally:
        moto.kill()
        moto.wait()


class Queue:
    def __init__(self, sqs, suffix="", **attributes):
        self._sqs, self._is_fifo = sqs, bool(suffix)
        attributes |= {"FifoQueue": "true"} if suffix else {}
        name = secrets.token_hex(4) + suffix
        self.url = sqs.create_queue(QueueName=name, Attributes=attributes)["QueueUrl"]
        self.arn = self._get()["QueueArn"]

    def send(self, *bodies):
        for body in bodies:
            text = body if isinstance(body, str) else json.dumps(body)
            order = {"MessageGroupId": "g", "MessageDeduplicationId": secrets.token_hex(8)}
            self._sqs.send_message(
                QueueUrl=self.url, MessageBody=text, **(order if self._is_fifo else {})
            )

    def take(self):
        return self._sqs.receive_message(QueueUrl=self.url, MaxNumberOfMessages=10).get(
            "Messages", []
        )

    def records(self):
        """Takes messages as Lambda does."""
        return [
            {"eventSource": "aws:sqs", "messageId": each["MessageId"], "body": each["Body"]}
            for each in self.take()
        ]

    @property
    def counts(self):
        """Of waiting messages, and of hidden ones."""
        found, name = self._get(), "ApproximateNumberOfMessages"
        return int(found[name]), int(found[f"{name}NotVisible"])

    def await_empty(self):
        # Asking without a pause would take the processor from moto.
        eventually(lambda: self.counts == (0, 0) or time.sleep(0.1))

    def _get(self):
        return self._sqs.get_queue_attributes(QueueUrl=self.url, AttributeNames=["All"])[
            "Attributes"
        ]


@pytest.fixture
def make_queue(aws):
    def make(suffix="", tries=5, visibility_s=1):
        dead = Queue(aws("sqs"), suffix)
        policy = json.dumps({"deadLetterTargetArn": dead.arn, "maxReceiveCount": tries})
        queue = Queue(aws("sqs"), suffix, RedrivePolicy=policy, VisibilityTimeout=str(visibility_s))
        queue.dead = dead
        return queue

    return make


def _variables(changes):
    return {f"UNSTALE_{name.upper()}": str(value) for name, value in changes.items()}


@pytest.fixture
def start_sqs(settings, server, tmp_path):
    """Keywords are settings. A crash or a secret in the log fails the test."""
    started = []

    def start(queue, **changes):
        changed = _variables({"sqs_queue_url": queue.url} | changes)
        started.append(Daemon([*UNSTALE, "sqs"], settings | changed, tmp_path))
        return started[-1].await_ready()

    yield start
    for each in started:
        each.kill()
        print(each.log.read_text()[-5000:])
    assert not [each for each in started if each.logged("crashed")]
    assert not [each for each in started if "dummy" in each.log.read_text()]


class Function:
    """One warm instance, in a process of its own."""

    def __init__(self, variables, log):
        self._log = log
        command = [sys.executable, Path(__file__).with_name("runtime.py"), "unstale.aws.handler"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with log.open("w") as file:
            self._process = subprocess.Popen(
                command, env=environment(variables), stderr=file, **pipes
            )

    def begin(self, event, timeout_s=60):
        print(json.dumps([event, timeout_s]), file=self._process.stdin, flush=True)

    def reply(self):
        return json.loads(self._process.stdout.readline())

    def failures(self):
        return [each["itemIdentifier"] for each in self.reply()["batchItemFailures"]]

    def invoke(self, records, timeout_s=60):
        self.begin({"Records": records}, timeout_s)
        return self.failures()

    def logged(self, event):
        lines = map(json.loads, self._log.read_text().split("\n")[:-1])
        return [line for line in lines if line["event"].startswith(event)]

    def kill(self):
        self._process.kill()
        self._process.communicate()


@pytest.fixture
def start_function(settings, server, tmp_path):
    started = []

    def start(**changes):
        log = tmp_path / f"function-{len(started)}.log"
        started.append(Function(settings | _variables({"settle": 0.05} | changes), log))
        return started[-1]

    yield start
    for each in started:
        each.kill()


@pytest.fixture
def own_redis(tmp_path):
    """One that a test may kill."""
    with Single(tmp_path / "redis") as single:
        yield single


@pytest.fixture
def read(settings, server):
    """Reads guarded entries. Each load gives the next number, from 1."""
    guarded, loads = Cache(settings["UNSTALE_REDIS_URL"], budget=None), count(1)
    return lambda *keys, tags=(): [guarded.get(key, loads.__next__, tags=tags) for key in keys]


@pytest.fixture
def order():
    return lambda version, **changes: (
        {
            "eventType": "CacheInvalidationRequested",
            "eventId": f"e-{version}",
            "entityId": "O-55",
            "newVersion": version,
            "affectedKeyPatterns": ["order:{entityId}:*", "exact:{entityId}"],
            "affectedEpochs": ["epoch:{entityId}"],
        }
        | changes
    )
