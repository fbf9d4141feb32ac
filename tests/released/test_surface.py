"""What a release offered to programs still exists. These tests need no service."""

import re

import pytest

from tests.released.surfaces import assert_compatible, metrics
from tests.released.trees import Tree, extract


def test_exports_keep_their_members_arguments_and_base_classes(release, today):
    assert_compatible(release.call("probe.python"), today.call("probe.python"))


def test_commands_keep_their_flags_arguments_variables_and_defaults(release, today):
    released = release.call("probe.commands")
    assert released["unstale worker --settle"]["variable's default"], "The help has a new form."
    assert_compatible(released, today.call("probe.commands"))


def test_the_librarys_metrics_keep_their_names_and_labels(release, today):
    released, current = (metrics(tree.call("probe.library_metrics")) for tree in (release, today))
    assert_compatible(released, current)


def test_documented_metrics_are_still_documented(release, today):
    """This reaches the metrics that need a database. `tests/project` holds the manual to code."""

    def documented(tree):
        return {name: {} for name in re.findall(r"(?<=\| `)unstale_\w+(?=`)", tree.manual)}

    assert_compatible(documented(release), documented(today))


def test_names_are_spelled_as_in_the_releases_vectors(release, today):
    for template, values, expected in release.vectors["names"]:
        if expected is not None:
            assert today.call("application.name", template, values) == expected


def transform(tree):
    """Describes the transform from its source text, which spares the tests a Java build."""
    parts = {}
    for path in (tree.root / "connect/src/main").rglob("*.java"):
        source = tree.text(path)
        package = re.search(r"^package (.+);", source, re.MULTILINE)[1]
        if re.search(r"^public ", source, re.MULTILINE):
            parts[f"{package}.{path.stem}"] = {}
            for start, parameters in re.findall(r"^    public ([^(){};]+)\((.*?)\)", source, re.M):
                types = re.sub(r" \w+(?=,|$)", "", parameters)
                parts[f"{package}.{path.stem}: {start}({types})"] = {}
        for name, kind, default in re.findall(r'\.define\("(.+?)", Type\.(\w+), (.+?),', source):
            parts[f"setting {name}"] = {"type": kind, "default": default}
        for field in re.findall(r'define\(definition, prefix \+ "(\w+)"', source):
            parts[f"setting rules.NAME.{field}"] = {}
    for path in (tree.root / "connect/src/main/resources/META-INF/services").iterdir():
        parts |= {f"{name} is a {path.name}": {} for name in tree.text(path).split()}
    return parts


def test_the_transform_keeps_its_settings_and_public_classes(release, today):
    released = transform(release)
    assert {"setting topic", "setting rules.NAME.tags", "unstale.connect.Template"} <= set(released)
    assert_compatible(released, transform(today))


def test_a_process_that_imports_another_trees_package_is_refused(release):
    without_import_paths = Tree(release.root)
    with without_import_paths.answering(), pytest.raises(pytest.fail.Exception, match="outside"):
        without_import_paths.call("application.name", "a", {})


def test_a_clone_without_the_release_is_told_the_remedy(tmp_path):
    with pytest.raises(pytest.fail.Exception, match="git fetch --unshallow"):
        extract("1" * 40, tmp_path)
