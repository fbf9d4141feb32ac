import json
import threading
from decimal import Decimal

import pytest

from stack.caches import put, put_many
from stack.ports import HOST, unused_ports
from unstale.commands import audit as auditing
from unstale.commands.audit import Audit, LoaderError, is_same
from unstale.store.client import Store
from unstale.store.layout import Layout

CACHED = "def load(key):\n    return 'cached'\n"


@pytest.fixture
def audit(server, settings):
    def run(load, pattern="acct:*", size=100, budget_s=0.3):
        store = Store(settings["UNSTALE_REDIS_URL"], Layout())
        return Audit(store, load, budget_s).run(pattern, size)

    return run


@pytest.fixture
def command(server, unstale, tmp_path):
    def run(source, *flags, loader="team:load", **variables):
        (tmp_path / "team.py").write_text(source)
        flags = ["--loader", loader, "--pattern=acct:*", "--budget=0.2", *flags]
        # The installed command, unlike `python -m`, does not have the directory on its path.
        return unstale("audit", *flags, PYTHONSAFEPATH="1", **variables)

    return run


@pytest.mark.parametrize("ttl_s", [None, 300])
def test_under_constant_writes_only_the_table_without_a_rule_is_reported(server, audit, ttl_s):
    rows = {f"acct:{table}:{n}": 0 for table in ("count", "flag", "unruled") for n in range(5)}
    for key in rows:
        server.set(key, 0, ex=ttl_s)
    stop = threading.Event()

    def write():
        while not stop.wait(0.001):
            for key in rows:
                rows[key] = 1 - rows[key] if "flag" in key else rows[key] + 1
            for key in [key for key in rows if "unruled" not in key]:
                server.pipeline().delete(key).set(key, rows[key], ex=ttl_s).execute()

    rows.update({key: 1 for key in rows if "unruled" in key})
    writer = threading.Thread(target=write)
    writer.start()
    try:
        report = audit(rows.get, budget_s=1)
    finally:
        stop.set()
        writer.join()
    assert report.mismatches == [f"acct:unruled:{n}" for n in range(5)]
    assert report.compared == 15


@pytest.mark.parametrize("change", [("DEL",), ("SET", "new"), ("SET", "newer")])
def test_an_invalidation_that_is_on_its_way_is_no_mismatch(server, audit, change):
    put(server, "acct:1")
    late = threading.Timer(0.2, server.execute_command, [change[0], "acct:1", *change[1:]])

    def load(key):
        if late.ident is None:
            late.start()
        return "new"

    report = audit(load, budget_s=60)
    assert (report.ok, report.caught_up) == (True, 1)


def test_a_source_that_changes_and_changes_back_is_no_mismatch(server, audit):
    put(server, "acct:1")
    values = iter(["new", "new", "new", "cached"])
    report = audit(lambda key: next(values, "new"))
    assert (report.ok, report.caught_up) == (True, 1)


def test_a_refill_with_the_same_value_between_two_looks_starts_the_budget_again(server, audit):
    server.set("acct:1", "old", ex=100)
    loads = []

    def load(key):
        loads.append(key)
        if len(loads) == 9:
            server.pipeline().delete(key).set(key, "old", ex=200).execute()
        return "new" if len(loads) <= 12 else "old"

    report = audit(load)
    assert (report.ok, report.caught_up) == (True, 1)


def test_a_key_renewed_once_is_caught_and_one_renewed_always_is_undecided(server, audit):
    put(server, "acct:once", "acct:always")
    ttls_s = iter(range(100, 1000))

    def load(key):
        server.expire(key, next(ttls_s), nx=key == "acct:once")
        return "new"

    report = audit(load)
    assert (report.mismatches, report.undecided) == (["acct:once"], ["acct:always"])


def test_a_cached_row_that_no_longer_exists_is_a_mismatch(server, audit):
    server.mset({"acct:deleted": "7", "acct:known-absent": "null"})
    assert audit(lambda key: None).mismatches == ["acct:deleted"]


def test_more_suspects_than_are_watched_at_once_are_all_decided(server, audit):
    put_many(server, "acct", 450)
    assert len(audit(lambda key: "new", size=1000, budget_s=0.05).mismatches) == 450


def test_each_run_takes_another_sample_from_a_bounded_scan(server, audit, monkeypatch):
    monkeypatch.setattr(auditing, "MAX_CANDIDATES", 1000)
    put_many(server, "acct", 5000)
    seen = set()
    reports = [audit(lambda key: seen.add(key) or "cached", size=20) for _ in range(2)]
    assert [(each.matched, each.found_is_all) for each in reports] == [(20, False)] * 2
    assert len(seen) > 20


def test_only_plain_strings_under_the_pattern_reach_the_loader(server, audit):
    put(server, "acct:1", "acct:10", "unstale:v1:x", tags=["acct:1"])
    server.hset("acct:hash", "a", 1)
    server.set(b"acct:\xff", "cached")
    seen = set()
    assert audit(lambda key: seen.add(key) or "cached", "*").not_strings == 1
    assert seen == {"acct:1", "acct:10", "acct:\udcff"}
    assert audit(lambda key: "cached", "acct:1").compared == 1


@pytest.mark.parametrize(
    ("cached", "loaded", "expected"),
    [
        (b"\xff\x00", b"\xff\x00", True),
        ("é".encode(), "é", True),
        (b'"a"', "a", True),
        (b"7.90", "7.9", False),
        (b"7.90", Decimal("7.9"), True),
        (b"0.1", 0.1, True),
        (b"NaN", float("nan"), True),
        (b'{"b":[1,2], "1":null}', {1: None, "b": (1, 2.0)}, True),
        (b"[2,1]", [1, 2], False),
        (b'{"a":1}', {"a": True}, False),
        (b"9007199254740993", 9007199254740992, False),
        (b"", None, False),
        (b"\xff", {}, False),
        (b"[" * 100_000, [], False),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_text_and_bytes_compare_exactly_and_json_by_meaning(cached, loaded, expected):
    assert is_same(cached, loaded) is expected


def test_a_value_that_json_cannot_hold_is_the_loaders_fault():
    with pytest.raises(LoaderError, match="returned a set"):
        is_same(b"not json", {"a": {1}})


def test_a_mismatch_exits_1_names_the_key_shows_no_value_and_writes_nothing(server, command):
    server.mset({"acct:1": "same-value", "acct:\x1b2": "old-value"})
    writes = server.info("persistence")["rdb_changes_since_last_save"]
    source = "def load(key):\n    print('hello')\n    return 'same-value'\n"
    text, as_json = command(source), command(source, "--json")
    assert (text.returncode, as_json.returncode) == (1, 1)
    assert text.stdout.startswith(
        "Compared 2 of 2 keys: 1 matched, 0 caught up, 1 differed for over 0.2 s.\n  acct:\\x1b2\n"
    )
    assert json.loads(as_json.stdout)["mismatches"] == ["acct:\x1b2"]
    assert "-value" not in text.stdout + text.stderr + as_json.stdout
    assert server.info("persistence")["rdb_changes_since_last_save"] == writes


@pytest.mark.parametrize("source", [CACHED, f"async {CACHED}"])
def test_a_true_cache_exits_0(server, command, source):
    put(server, "acct:1", "acct:2", "acct:3")
    done = command(source, "--sample=2", "--json")
    report = json.loads(done.stdout)
    assert (done.returncode, done.stderr, report["ok"], report["compared"]) == (0, "", True, 2)


@pytest.mark.parametrize("key", ["other", "acct:1"])
def test_an_audit_that_compared_nothing_fails(server, command, key):
    server.hset(key, "a", 1)
    done = command(CACHED, "--json")
    assert (done.returncode, json.loads(done.stdout)["ok"]) == (1, False)
    assert "nothing was compared" in done.stderr


@pytest.mark.parametrize("error", ["ValueError", "SystemExit"])
def test_a_loader_that_raises_fails_the_audit_without_its_message(server, command, error):
    put(server, "acct:1", "acct:2")
    done = command(f"def load(key):\n if '2' in key: raise {error}('hunter2')\n return 'cached'")
    assert done.returncode == 1
    assert f"acct:2: raised {error} at team.py, line 2" in done.stderr
    assert "1 matched" in done.stdout
    assert "hunter2" not in done.stdout + done.stderr


def test_a_loader_that_never_works_is_not_called_for_the_whole_sample(server, audit):
    put_many(server, "acct", 100)
    report = audit(lambda key: object())
    assert (report.ok, len(report.loader_failures)) == (False, 10)


@pytest.mark.parametrize(
    ("source", "loader", "flags", "message"),
    [
        (CACHED, "team", [], "write module:function"),
        (CACHED, "team.py:load", [], "without .py"),
        (CACHED, "absent:load", [], "there is no module absent"),
        (CACHED, "team:lode", [], "team has no lode"),
        ("import absent_driver", "team:load", [], "there is no module absent_driver"),
        ("\ndef load(", "team:load", [], "raised SyntaxError at team.py, line 2"),
        ("raise OSError('hunter2')", "team:load", [], "raised OSError at team.py, line 1"),
        ("load = 3", "team:load", [], "a function of one argument"),
        ("def load(): ...", "team:load", [], "a function of one argument"),
        (CACHED, "team:load", ["--pattern=a*b*"], "one * at its end"),
        (CACHED, "team:load", ["--sample=0"], "--sample"),
        (CACHED, "team:load", ["--budget=soon"], "--budget"),
    ],
)
def test_wrong_usage_exits_2_and_says_what_is_wrong(command, source, loader, flags, message):
    done = command(source, *flags, loader=loader)
    assert done.returncode == 2
    assert message in done.stderr
    assert "hunter2" not in done.stderr


def test_an_unreachable_redis_is_one_line_without_its_password(command):
    address = f"{HOST}:{unused_ports(1)[0]}"
    done = command(CACHED, UNSTALE_REDIS_URL=f"redis://app:hunter2@{address}")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert done.stderr.startswith(f"error: Redis at {address}")
    assert "hunter2" not in done.stderr
