import json

import pytest

from stack import ROOT
from unstale.connectors import files
from unstale.redaction import redact, shown

DEMO = (ROOT / "connect/connectors/bank.json").read_text()
CONFIG = json.loads(DEMO)["config"]


@pytest.fixture
def load(tmp_path):
    def load_tree(contents):
        for name, content in contents.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(
                content if isinstance(content, bytes) else content.encode()
            )
        return files.load(dict.fromkeys((tmp_path / name).parent for name in contents))

    return load_tree


def changed(**settings):
    return json.dumps({"name": "bank", "config": CONFIG | settings})


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + DEMO.replace("\n", "\r\n").replace("  ", "\t"),
        "// The bank.\n"
        + DEMO.replace('"config": {', '"config": { /* why */').replace('"\n  }', '",}'),
        DEMO.replace('"name"', '"Name"').replace('"bank",', '" bank ",', 1),
        DEMO.replace('"tasks.max": "1"', '" tasks.max ": 1').replace('"false"', "false"),
        json.dumps({"name": "bank", "v": 1, "$schema": "connector.schema.json"} | CONFIG),
        changed(name="bank"),
    ],
    ids=range(6),
)
def test_a_file_as_people_save_it_reads_the_same(load, content):
    wanted = load({"Bank.JSON": content})
    assert wanted.problems == []
    assert wanted.connectors["bank"].config == CONFIG | {"name": "bank"}


def test_a_fraction_keeps_its_spelling_and_a_placeholder_is_left_to_connect(load):
    content = changed(**{"ratio": 0.5, "transforms.unstale.topic": "${env:TOPIC}"})
    assert (
        load({"a.json": content.replace("0.5", "0.50")}).connectors["bank"].config["ratio"]
        == "0.50"
    )


def test_escapes_spell_any_character(load):
    assert load({"a.json": changed(x="é😀")}).connectors["bank"].config["x"] == "é😀"


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("", "is empty"),
        (DEMO[:200], "line 7"),
        ("[]", "must hold one JSON object"),
        ("[" * 5000, "nested too deeply"),
        (DEMO.encode("utf-16"), "not UTF-8"),
        (
            DEMO.replace('"topic.prefix"', '"tasks.max"'),
            "tasks.max: is set twice; keep one (see line 5 and 11)",
        ),
        ('{"config": {"connector.class": "X"}}', '"name" is a required property'),
        ('{"name": "x", "password": "hunter2"}', '"connector.class" is a required property'),
        (DEMO.replace('"bank"', '"a/b"', 1), "name: write a name"),
        (DEMO.replace('"bank"', r'"bank\u0000"', 1), "name: write a name"),
        (DEMO.replace('"name"', '"state": "on", "name"'), "state: write running, paused"),
        (DEMO.replace('"name"', '"v": 2, "name"'), "v: this release reads version 1"),
        (DEMO.replace('"name"', '"tasks.max": 1, "name"'), "move settings into config"),
        (changed(name="other"), "config.name: differs"),
        (changed(password=["hunter2"]), "password: write text, a number or a boolean"),
        (changed(password=None), "password: write text, a number or a boolean"),
        (changed(password="hunter2\ud800"), "password: holds half of a \\u escape pair"),
        (changed(transforms="other"), "transforms: does not list 'unstale'"),
        (changed(**{"transforms.unstale.rules.limit.tag": "a"}), "the nearest is rules.limit.tags"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_mistake_names_the_file_the_place_and_the_remedy(load, content, expected):
    wanted = load({"a.json": content})
    (problem,) = wanted.problems
    assert not wanted.connectors
    assert "a.json" in problem
    assert expected in problem
    assert "hunter2" not in problem


def test_a_later_directory_overrides_by_name_and_strays_are_ignored(load):
    tree = {
        "base/a.json": DEMO,
        "prod/b.jsonc": changed(x="prod"),
        "prod/.b.json": "",
        "prod/README": "",
    }
    wanted = load(tree)
    assert (wanted.connectors["bank"].config["x"], wanted.problems) == ("prod", [])


def test_a_broken_override_does_not_let_the_base_through(load):
    override = {"prod/b.json": changed(name="x")}
    other = DEMO.replace('"bank"', '"other"', 1)
    assert list(load({"base/a.json": DEMO, "base/z.json": other} | override).connectors) == [
        "other"
    ]


def test_two_files_with_one_name_apply_neither(load):
    wanted = load({"a.json": DEMO, "b.json": DEMO})
    assert not wanted.connectors
    assert "a.json has the same name" in wanted.problems[0]


@pytest.mark.parametrize(
    "text",
    [
        "login hunter2 refused",
        "jdbc:postgresql://db/x?user=a&password=other2&ssl=true",
        "mongodb://app:oth@er2@db:27017/x",
        "jdbc:oracle:thin:scott/other2@//db:1521/x",
        "jdbc:sqlserver://db;password={ab;other2};x=1",
        "https://db/x?password=ab,other2",
        "Endpoint=sb://x/;SharedAccessKey=other2",
        '{"type": "x", "private_key": "a\\"other2"}',
        "Authorization: Bearer other2",
        "login inner2 refused",
        'LoginModule required username="a" password="other2 too";',
    ],
)
def test_secrets_are_masked_in_what_connect_says(text):
    config = {"database.password": "hunter2", "database.user": "login", "url": "x?password=inner2"}
    masked = redact(text, config)
    assert "er2" not in masked
    assert masked[:5] == text[:5]


def test_a_setting_shows_no_secret_of_its_own_and_gives_none_away():
    config = {"name": "postgresql", "database.password": "postgres", "azblob.account.key": "k"}
    assert [shown(name, config) for name in config] == ["postgresql", "***", "***"]


def test_a_broken_override_that_names_no_connector_holds_back_every_base(load):
    other = DEMO.replace('"name": "bank"', '"name": "other"')
    assert not load({"base/a.json": DEMO, "base/b.json": other, "prod/a.json": "{"}).connectors
