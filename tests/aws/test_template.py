"""The CloudFormation template. cfn-lint brings its own schemas, and asks no server."""

import json
import subprocess
import sys
from pathlib import Path
from pkgutil import resolve_name

from cfnlint.decode import cfn_yaml

from stack import ROOT
from unstale.aws import handler
from unstale.settings import OPTIONS, variable

TEMPLATE = ROOT / "deploy/aws/template.yaml"


def test_cfn_lint_finds_nothing():
    command = [Path(sys.executable).with_name("cfn-lint"), "--include-checks=I", "--", TEMPLATE]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout.strip(), done.stderr) == (0, "", "")


def test_it_fits_the_function():
    parts = {
        name: each["Properties"] for name, each in cfn_yaml.load(TEMPLATE)["Resources"].items()
    }
    function = parts["Function"]
    assert resolve_name(function["Handler"]) is handler
    assert set(function["Environment"]["Variables"]) <= set(map(variable, ["config", *OPTIONS]))
    assert parts["Queue"]["VisibilityTimeout"] >= 6 * function["Timeout"]
    assert json.loads(parts["Leftovers"]["Targets"][0]["Input"]) == {"Records": []}
    for mapping in ("FromQueue", "FromStream"):
        assert parts[mapping]["FunctionResponseTypes"] == ["ReportBatchItemFailures"]
