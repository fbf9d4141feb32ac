"""Connect's own validation names a bad setting of the transform."""

import tomllib

import pytest

from stack import ROOT, connectors

UNSTALE = "transforms.unstale"


def errors(connect, config):
    path = f"/connector-plugins/{config['connector.class']}/config/validate"
    values = [each["value"] for each in connect.put(path, json=config).json()["configs"]]
    return {value["name"]: value["errors"] for value in values if value and value["errors"]}


def test_the_demo_is_valid(connect):
    assert errors(connect, connectors.like_the_demo("valid", {})) == {}


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("rules.balance.tags", "acct:{account_id"),
        ("rules.balance.keys", "acct:{account_id|shout}"),
        ("rules.balance.patterns", "acct:*:x"),
        ("rules.balance.ops", "c,x"),
        ("rules.balance.table", None),
        ("rules.balance.tagz", "acct:{account_id}"),
        ("before.image", "sometimes"),
        ("partition", "-1"),
        ("source", None),
    ],
)
def test_a_bad_setting_is_named_and_creates_nothing(connect, setting, value):
    config = connectors.like_the_demo("invalid", {f"{UNSTALE}.{setting}": value})
    # A problem between settings is reported for `rules`, and its message names the setting.
    blamed = "rules" if setting == "rules.balance.table" else setting
    assert list(errors(connect, config)) == [f"{UNSTALE}.{blamed}"]
    put = connect.put("/connectors/invalid/config", json=config)
    post = connect.post("/connectors", json={"name": "invalid", "config": config})
    assert (put.status_code, post.status_code) == (400, 400)
    assert setting in put.json()["message"]
    assert "invalid" not in connect.get("/connectors").json()


def test_connect_lists_the_transform_with_its_own_version(connect):
    plugins = connect.get("/connector-plugins?connectorsOnly=false").json()
    versions = {plugin["class"]: plugin.get("version") for plugin in plugins}
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert versions["unstale.connect.Invalidate"] == project["version"]
