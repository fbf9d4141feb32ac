"""A release's connector files and settings load today. These tests need no service."""

import json
import re

import pytest

from tests.released.trees import FILES

NONSENSE = "{ \x01 * x"
"""Every setting refuses this text, unless it takes a path or a name of any form."""


@pytest.fixture
def check(release):
    """Runs `unstale check`, which reads every setting and asks no service."""
    connectors = release.root / "connect/connectors"
    return lambda tree, **variables: tree.unstale("check", connectors, **variables)


@pytest.fixture
def check_with_file(check, tmp_path):
    def run(tree, text):
        (tmp_path / "unstale.toml").write_text(text)
        return check(tree, UNSTALE_CONFIG=tmp_path / "unstale.toml")

    return run


def documented_keys(tree):
    """Returns the TOML keys from the second column of the manual's tables of variables."""
    keys = []
    for heading, rows in re.findall(r"^\| Variable \|(.*?)\|.*\n((?:\|.*\n)+)", tree.manual, re.M):
        if "file" not in heading and "Under" not in heading:
            continue
        section = "".join(re.findall(r"\[(\w+)\]", heading))
        for row in rows.splitlines():
            for key in re.findall(r"`([\w.]+)`", row.split("|")[2]):
                # A key without a section lies in that of the heading, or of the key before it.
                section = key.rpartition(".")[0] or section
                keys.append(f"{section}.{key.rpartition('.')[2]}")
    assert {"worker.settle", "kafka.sasl_username", "entities.NAME.epochs"} <= set(keys)
    return sorted(set(keys))


def test_connector_files_pass_the_check_with_all_of_their_examples(release, today):
    paths = [
        path for path in release.root.rglob("*.json") if "connector.class" in release.text(path)
    ]
    paths = [path for path in paths if path.parent.name == "connectors"]
    assert paths
    for path in paths:
        released, current = (tree.report("check", path) for tree in (release, today))
        assert released.keys() <= current.keys()
        for count in ("connectors", "examples", "errors"):
            assert current[count] == released[count], path


def test_settings_files_from_the_manual_load(release, today, check_with_file, tmp_path):
    examples = release.examples("toml")
    assert examples
    for text in [*examples, (FILES / "worker.toml").read_text()]:
        # The examples name secrets by absolute paths, which must not lead to this host's own.
        done = check_with_file(today, text.replace('= "/', f'= "{tmp_path}/'))
        assert done["status"] == 0, (text, done)


def test_every_key_of_the_settings_file_is_still_known(release, today, check_with_file):
    """An unknown key is an error even if its value is empty."""
    text = "\n".join(f'{key} = ""' for key in documented_keys(release))
    for tree in (release, today):
        done = check_with_file(tree, text)
        assert done["status"] == 0, done
    assert check_with_file(today, 'worker.no_such_key = ""')["status"] == 2


def test_every_key_of_the_settings_file_is_still_read(release, today, check_with_file):
    """A key that is read refuses a wrong value by name, where an ignored one would say nothing."""

    def refusing(tree):
        return {
            key
            for key in documented_keys(release)
            if key in check_with_file(tree, f"{key} = {json.dumps(NONSENSE)}")["stderr"]
        }

    released = refusing(release)
    assert "worker.settle" in released
    assert released - refusing(today) == set()


def test_every_variable_is_still_read(release, today, check):
    """This also reaches the passwords, which have no flag for `test_surface.py` to find."""
    variables = set(re.findall(r"\bUNSTALE_[A-Z_]*[A-Z]\b", release.manual))

    def refusing(tree):
        return {name for name in variables if name in check(tree, **{name: NONSENSE})["stderr"]}

    released = refusing(release)
    assert "UNSTALE_KAFKA_SASL_PASSWORD" in released
    assert released - refusing(today) == set()
