import json

from stack.connectors import write_sink as sink
from stack.connectors import write_source as source
from stack.ports import HOST, unused_ports
from stack.topics import Topic


def test_it_creates_then_writes_nothing_then_updates(unstale, connect, topic, folder):
    sink(folder, "a sink é?", **{"errors.log.enable": True})
    assert unstale("apply", folder, "--owner=team").stdout == "a sink é?: created, running\n"
    config = connect.get("/connectors/a%20sink%20é%3F/config").json()
    assert (config["unstale.owner"], config["errors.log.enable"]) == ("team", "true")

    writes = Topic(topic.servers, "connect-configs").end()
    done = unstale("apply", UNSTALE_CONNECTORS=str(folder), UNSTALE_OWNER="team")
    assert (done.returncode, done.stdout) == (0, "a sink é?: unchanged, running\n")
    assert Topic(topic.servers, "connect-configs").end() == writes

    sink(folder, "a sink é?", topics="others")
    (outcome,) = json.loads(unstale("apply", folder, "--owner=team", "--json").stdout)["connectors"]
    assert outcome["actions"] == ["update"]
    assert [change["setting"] for change in outcome["changes"]] == ["errors.log.enable", "topics"]


def test_only_a_declared_state_undoes_an_operators(unstale, folder):
    for declared, state in [
        ("Stopped", "stopped"),
        ("paused",) * 2,
        (None, "paused"),
        ("running",) * 2,
    ]:
        sink(folder, "sink", **({"state": declared} if declared else {}))
        assert unstale("apply", folder).stdout.splitlines()[0].endswith(f", {state}")


def test_bad_files_do_not_stop_a_good_one_and_show_no_secret(unstale, connect, topic, folder):
    (folder / "broken.json").write_text('{"name": "broken",\n "password": hunter2}')
    sink(folder, "unknown", "class.json", **{"connector.class": "Nothing", "secret": "hunter2"})
    source(folder, topic.name, {"database.password": "hunter2"})
    sink(folder, "good", "z.json")
    done = unstale("apply", folder)
    assert done.returncode == 1
    assert connect.get("/connectors").json() == ["good"]
    for expected in (
        "broken.json: line 2",
        "class.json: Connect answered",
        "source.json: database.",
    ):
        assert expected in done.stderr
    assert "hunter2" not in done.stdout + done.stderr


def test_it_fails_when_a_task_does(unstale, folder):
    sink(folder, "sink", file="/no/such/folder/out")
    done = unstale("apply", folder)
    assert (done.returncode, done.stdout) == (1, "sink: created, failed\n")
    assert "/no/such/folder/out" in done.stderr


def test_an_unreachable_connect_is_one_line(unstale, tmp_path):
    sink(tmp_path, "sink")
    address = f"{HOST}:{unused_ports(1)[0]}"
    done = unstale("apply", tmp_path, f"--connect-url=http://admin:hunter2@{address}")
    assert done.returncode == 1
    assert done.stderr.startswith(f"error: Connect at http://{address}")
    assert done.stderr.count("\n") == 1


def test_a_plan_shows_the_change_and_its_effect_and_makes_none(unstale, connect, topic, folder):
    source(folder, topic.name, {"database.password": "teller"})
    assert unstale("plan", folder).returncode == 3
    assert connect.get("/connectors").json() == []
    assert unstale("apply", folder).returncode == unstale("plan", folder).returncode == 0

    url = "jdbc:postgresql://db/bank?password=hunter2"
    source(folder, topic.name, {"transforms.unstale.rules.customer.ops": "u,d", "backup.url": url})
    done = unstale("plan", folder)
    assert done.returncode == 3
    assert done.stdout.splitlines() == [
        f"{topic.name}: to update",
        "  + backup.url: ***",
        "  ~ database.password: *** -> ${env:BANK_PASSWORD}",
        "  + transforms.unstale.rules.customer.ops: u,d",
        "  invalidates `cust:*`, `cust:dashboard:*` once",
    ]
    assert "teller" not in unstale("plan", folder, "--json").stdout


def test_an_unsound_edit_is_refused_until_its_file_accepts_it(unstale, connect, topic, folder):
    def held():
        return connect.get(f"/connectors/{topic.name}/config").json()

    lossy = {"errors.tolerance": "all"}
    source(folder, topic.name, lossy)
    created = unstale("apply", folder)
    assert (created.returncode, created.stderr.startswith("warning: ")) == (0, True)

    source(folder, topic.name, lossy | {"snapshot.mode": "no_data"})
    for command in ("plan", "apply"):
        done = unstale(command, folder)
        warning, error = done.stderr.splitlines()
        assert (done.returncode, "errors.tolerance" in warning) == (1, True)
        assert error.startswith(f"error: {folder}/source.json: snapshot.mode: ")
    assert held()["snapshot.mode"] == "when_needed"

    accepted = {"snapshot.mode": "no_data", "unstale.accept": "snapshot.mode"}
    source(folder, topic.name, lossy | accepted)
    assert unstale("apply", folder).returncode == 0
    assert held()["snapshot.mode"] == "no_data"


def test_prune_deletes_only_its_own_and_only_when_every_file_is_good(unstale, connect, folder):
    for name in ("kept", "dropped"):
        sink(folder, name, f"{name}.json")
    (theirs := folder / "theirs").mkdir()
    sink(theirs, "theirs")
    unstale("apply", folder)
    unstale("apply", theirs, "--owner=others")
    assert "from the owner 'others'" in unstale("apply", theirs).stderr

    (empty := folder / "empty").mkdir()
    (folder / "dropped.json").write_text('{"name": "drop')
    for directories in ([empty], [folder]):
        assert unstale("apply", "--prune", *directories).returncode == 1
    (folder / "dropped.json").unlink()
    for arguments in ([folder], ["--prune", folder, empty]):
        assert unstale("apply", *arguments).stdout == "kept: unchanged, running\n"
    assert unstale("apply", "--prune", folder).stdout.endswith("dropped: deleted\n")
    assert sorted(connect.get("/connectors").json()) == ["kept", "theirs"]


def test_restart_picks_up_a_secret_that_changed_under_the_same_json(
    unstale, topic, folder, tmp_path
):
    topic.create()
    secrets = tmp_path / "secrets.properties"
    sink(folder, "sink", topics=topic.name, file=f"${{file:{secrets}:path}}")
    for name, command in (("first", ["apply", folder]), ("second", ["restart", "sink"])):
        secrets.write_text(f"path={tmp_path / name}")
        assert unstale(*command).returncode == 0
        assert (tmp_path / name).exists()
    assert unstale("restart", "absent").returncode == 1
