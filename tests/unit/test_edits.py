"""Which edits of a connector a plan refuses, and what it shows of the others."""

import json
from pathlib import Path

import pytest

from stack.connectors import like_the_demo
from unstale.connectors import Connector
from unstale.connectors.checks.report import findings
from unstale.connectors.files import Declared
from unstale.connectors.plan import Deployed, decide

OURS = "transforms.unstale."
BANK = like_the_demo("bank", {})
PLAIN = {key: value for key, value in BANK.items() if not key.startswith("transforms")}
LOSSY = BANK | {"errors.tolerance": "all"}
UNCAPTURED = BANK | {"table.include.list": "public.customer_ref,public.limit_matrix"}
RENAMED = {key.replace(".balance.", ".money."): value for key, value in UNCAPTURED.items()} | {
    f"{OURS}rules": BANK[f"{OURS}rules"].replace("balance", "money")
}
SINK = {"name": "sink", "connector.class": "Sink"}


def steps(deployed, declared):
    running = {
        each["name"]: Deployed(each | {"unstale.owner": "us"}, "running", ["running"], [])
        for each in deployed
    }
    wanted = {each["name"]: Connector(Path("a.json"), each["name"], each) for each in declared}
    return decide(Declared(wanted), running, "us", prune=False)


def refused(step):
    return [problem.partition(": ")[0] for problem in step.problems]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (BANK, LOSSY, ["errors.tolerance"]),
        (BANK, UNCAPTURED, ["table.include.list"]),
        (BANK, LOSSY | {"unstale.accept": "errors.tolerance"}, []),
        (BANK, LOSSY | {"unstale.accept": "snapshot.mode"}, ["errors.tolerance"]),
        (BANK, BANK | {"producer.linger.ms": "0"}, []),
        (
            PLAIN | {"snapshot.mode": "no_data"},
            BANK | {"snapshot.mode": "no_data"},
            ["snapshot.mode"],
        ),
        # An error that Connect already runs with, or a connector that it lacks, is not refused.
        (None, LOSSY, []),
        (LOSSY, LOSSY | {"poll.interval.ms": "7"}, []),
        (LOSSY | {"unstale.accept": "errors.tolerance"}, LOSSY, []),
        (UNCAPTURED, RENAMED, []),
        (LOSSY, LOSSY | {"slot.drop.on.stop": "true"}, ["slot.drop.on.stop"]),
        (UNCAPTURED, BANK | {"table.include.list": "public.customer_ref"}, ["table.include.list"]),
    ],
    ids=range(12),
)
def test_only_an_error_that_the_edit_brings_is_refused(old, new, expected):
    assert old != new
    (step,) = steps([old] if old else [], [new])
    assert refused(step) == expected
    assert all(f"add {each} to unstale.accept" in str(step.problems) for each in expected)


def test_a_new_connector_may_not_take_the_source_of_one_that_runs():
    copy = like_the_demo("copy", {})
    assert [refused(step) for step in steps([BANK], [BANK, copy])] == [[], [f"{OURS}source"]]
    assert [refused(step) for step in steps([], [BANK, copy])] == [[], []]
    assert [refused(step) for step in steps([BANK], [copy])] == [[]]


def test_check_reports_an_accepted_error_as_a_warning_and_an_idle_acceptance_too():
    config = LOSSY | {"unstale.accept": "errors.tolerance, snapshot.mode"}
    accepted, idle = findings([Connector.without_file(config)])
    assert (accepted.setting, accepted.is_error) == ("errors.tolerance", False)
    assert (idle.setting, idle.is_error) == ("unstale.accept", False)
    assert "snapshot.mode has no error" in idle.message


def test_rules_that_cannot_be_read_cannot_be_accepted():
    config = BANK | {f"{OURS}rules.limit.tags": "{", "unstale.accept": f"{OURS}rules.limit.tags"}
    assert any(each.is_error for each in findings([Connector.without_file(config)]))


def test_adding_the_transform_stops_the_topics_that_others_read():
    sinks = [
        SINK | {"name": "lake", "topics": "other, bank.public.account_bal"},
        SINK | {"name": "search", "topics.regex": r"bank\.public\..*"},
        SINK | {"name": "unrelated", "topics": "bankers.public.x", "topics.regex": "("},
    ]
    (step,) = steps([PLAIN, *sinks], [BANK])
    assert "stops the topics `bank.*`" in step.effects[0]
    assert "such as lake and search," in step.effects[0]
    for deployed in ([], [BANK | {"poll.interval.ms": "7"}]):
        assert "stops" not in str(steps(deployed, [BANK])[0].effects)
    assert "whole rows to the topics `bank.*`" in steps([BANK], [PLAIN])[0].effects[0]


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("azure.eventhubs.sas.key", "hunter2"),
        ("connect.cosmos.master.key", "hunter2"),
        ("http.request.sensitive.headers", "X-Auth: hunter2"),
        ("slack.webhook.url", "https://hooks.example/hunter2"),
        ("transforms.add.static.value", "hunter2"),
        ("transforms.add.rules", "hunter2"),
        ("anything", "${env:NAME:-hunter2}"),
        ("anything", "${env:NAME} hunter2"),
        ("session.ms", "hunter2"),
        ("pin", "20000002"),
        ("column.mask.hash.SHA-256.with.salt.hunter2", "public.t.c"),
    ],
)
def test_a_value_is_hidden_unless_it_is_known_to_be_harmless(setting, value):
    for old, new in [(SINK, SINK | {setting: value}), (SINK | {setting: value}, SINK)]:
        (step,) = steps([old], [new])
        report = json.dumps(step.report())
        assert "***" in report
        assert "hunter2" not in report
        assert "20000002" not in report


def test_every_setting_of_the_demo_is_shown_even_in_a_rule_about_tokens():
    config = {key.replace(".limit.", ".token."): value for key, value in BANK.items()}
    (step,) = steps([], [config])
    assert {each.setting: each.new for each in step.changes} == config | {"unstale.owner": "us"}


def test_a_failure_does_not_repeat_a_value_that_a_plan_would_hide():
    config = SINK | {"sas.key": "hunter2=", "headers": "A: hunter3, B: hunter4", "topics": "orders"}
    trace = "Cannot send orders with hunter2= and [A: hunter3, B: hunter4]"
    status = {"connector": {"state": "FAILED", "trace": trace}, "tasks": []}
    assert Deployed.of(config, status).failures == ["Cannot send orders with *** and [***]"]
