"""`unstale tail`."""

import json
import signal
import subprocess
from contextlib import ExitStack

import pytest
from click.testing import CliRunner

from stack.daemons import UNSTALE, environment
from unstale.commands import main

BEAT = {"v": 1, "source": "bank", "tags": [], "beat": {"seq": 5, "ms": 1}}
HEARTBEAT = {"v": 1, "source": "bank", "op": "h", "tags": []}


def run(*arguments):
    return CliRunner().invoke(main, ["tail", *arguments], catch_exceptions=False)


@pytest.fixture
def tail(topic):
    return lambda *arguments: run("--kafka", topic.servers, "--topic", topic.name, *arguments)


@pytest.fixture
def start_tail(settings, topic):
    with ExitStack() as started:

        def start(*arguments):
            command = [*UNSTALE, "tail", "--topic", topic.name, *arguments]
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            process = subprocess.Popen(command, env=environment(settings), **pipes)
            started.enter_context(process)
            started.callback(process.kill)
            return process

        yield start


def test_filters_match_names_patterns_and_tables_on_every_partition(topic, tail):
    topic.create(partitions=2)
    others = [{"tags": ["acct:70"]}, {"keys": ["acct:7"]}, {"tags": ["acct:*"]}, BEAT]
    wanted = [{"tags": ["acct:7"]}, {"patterns": ["acct:*"]}, {"patterns": ["summary:7"]}]
    topic.publish([{"v": 1} | each for each in others + wanted])
    tables = ["public.my_limits", "public.LIMITS"]
    topic.publish([{"v": 1, "table": table, "keys": ["x"]} for table in tables], partition=1)

    filters = ["--tag", "acct:7", "--key", "summary:7", "--table", "limits"]
    done = tail(*filters, "--since", "1h 30m", "--count", "4", "--json")
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    places = sorted((each["partition"], each["offset"]) for each in lines)
    assert (done.exit_code, places) == (0, [(0, 4), (0, 5), (0, 6), (1, 1)])
    with topic.admin() as admin:
        assert not [group for group in admin.list_groups() if topic.name in str(group)]


def test_each_record_is_one_line_and_beats_need_asking_for(topic, tail):
    topic.create()
    odd = {"v": 1, "at": 10**30, "keys": ["a\nb\x1b[2J"]}
    topic.publish([BEAT, HEARTBEAT, b"{", None, odd])

    def shown(*arguments):
        lines = tail("--since", "1969-01-01T00:00:00+01:00", *arguments).stdout.splitlines()
        return [line.split("  ", 1)[1] for line in lines]

    *bad, event = shown("--count", "1")
    assert [line[:27] for line in bad] == [f"0@{n}  not an event: not JSON" for n in (2, 3)]
    assert event == "0@4  keys a\\nb\\x1b[2J"
    assert shown("--all", "--count", "2") == ["0@0  bank  beat 5", "0@1  bank h  heartbeat"]


def test_it_starts_at_the_end_and_follows(topic, start_tail):
    topic.create()
    topic.publish([{"v": 1, "keys": ["old"]}])
    process = start_tail("--count", "1")
    while process.poll() is None:
        topic.publish([{"v": 1, "keys": ["new"]}], linger_ms=200)
    assert (process.returncode, process.stdout.read().split()[-1]) == (0, "new")


def test_signals_and_a_closed_pipe_end_it_quietly(topic, start_tail):
    topic.create()
    topic.publish([{"v": 1, "keys": ["a"]}])
    interrupted, terminated, cut_off = processes = [start_tail("--since", "1h") for _ in range(3)]
    assert all("keys a" in process.stdout.readline() for process in processes)
    interrupted.send_signal(signal.SIGINT)
    terminated.terminate()
    cut_off.stdout.close()
    assert [(process.wait(30), process.stderr.read()) for process in processes] == [(0, "")] * 3


def test_a_missing_topic_fails_and_is_not_created(topic, tail):
    done = tail()
    assert (done.exit_code, done.stderr.count("\n")) == (1, 1)
    assert f"{topic.servers}: there is no topic {topic.name}" in done.stderr
    with topic.admin() as admin:
        assert topic.name not in admin.list_topics()


@pytest.mark.parametrize(
    ("since", "message"),
    [
        ("2026-03-01 09:30", "no time zone"),
        ("15", "cannot read"),
        ("yesterday", "cannot read"),
        ("9999-01-01T00:00:00z", "in the future"),
    ],
)
def test_a_bad_time_is_wrong_usage(since, message):
    done = run("--since", since)
    assert done.exit_code == 2
    assert message in done.stderr
