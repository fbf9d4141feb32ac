"""The Prometheus rules, and the runbooks that they lead to."""

import re
import subprocess

from stack import ROOT, programs
from tests.project import manual

FOLDER = ROOT / "deploy/prometheus"
RULES = (FOLDER / "alerts.yml").read_text()
ALERTS = re.findall(r"- alert: (\w+)", RULES)


def promtool(*arguments):
    command = [programs.folder_of(programs.PROMETHEUS) / "promtool", *arguments]
    return subprocess.run(command, cwd=FOLDER, capture_output=True, text=True)


def test_the_rules_pass_their_unit_tests(beyond_redis):
    done = promtool("test", "rules", "alerts.test.yml")
    assert done.returncode == 0, done.stdout + done.stderr


def test_every_alert_is_tested_both_firing_and_silent(beyond_redis):
    assert f"{len(ALERTS)} rules found" in promtool("check", "rules", "alerts.yml").stdout
    tests = (FOLDER / "alerts.test.yml").read_text()
    silent = re.findall(r"alertname: (\w+), eval_time: \w+, exp_alerts: \[\]", tests)
    firing = re.findall(r"alertname: (\w+)\s+eval_time: \w+\s+exp_alerts:\s+- ", tests)
    assert set(silent) == set(firing) == set(ALERTS)


def test_every_alert_links_to_its_own_runbook():
    links = re.findall(r"runbook_url: (.+)#(.+)", RULES)
    assert links == [("docs/runbooks.md", alert.lower()) for alert in ALERTS]
    assert {anchor for _, anchor in links} <= manual.anchors("docs/runbooks.md")
