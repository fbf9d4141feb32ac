"""The sidecar's side of the beat."""

import pytest

from stack.daemons import UNSTALE, eventually
from stack.ports import HOST


@pytest.fixture
def run(stack, database, start_worker, tmp_path):
    """As an account that may only read and update the beat table, in a schema of its own."""
    database.execute("""
        CREATE SCHEMA ops;
        CREATE TABLE ops.pulse (LIKE unstale_beat INCLUDING ALL);
        INSERT INTO ops.pulse VALUES ('Cards', NULL, NULL), ('other', 0, 0);
        CREATE USER beater PASSWORD 'hunter2';
        GRANT USAGE ON SCHEMA ops TO beater;
        GRANT SELECT, UPDATE ON ops.pulse TO beater""")
    started = []

    def start(source="Cards", table="OPS.Pulse", password="hunter2"):
        url = f"postgres://beater:{password}@127.0.0.1:{stack.ports.postgres}/bank"
        settings = f"[sources.{source}]\ndatabase_url = '{url}'\nbeat_table = '{table}'"
        (tmp_path / "unstale.toml").write_text(settings)
        started.append(start_worker([*UNSTALE, "run"], config=tmp_path / "unstale.toml"))
        return started[-1]

    yield start
    for sidecar in started:
        assert sidecar.stop() == 0
        assert "hunter" not in sidecar.log.read_text()
    database.execute("DROP SCHEMA ops CASCADE; DROP USER beater")


def test_it_commits_rediss_time_to_its_own_row_and_outlasts_a_disconnection(server, database, run):
    def row(name):
        return database.execute(
            "SELECT beat_seq, beat_ms FROM ops.pulse WHERE source_name = %s", [name]
        ).fetchone()

    before_ms = server.time()[0] * 1000
    sidecar = run()
    eventually(lambda: sidecar.metric("unstale_beats_total") >= 2)
    database.execute(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'beater'"
    )
    eventually(lambda: sidecar.logged("available again"))
    seq, at_ms = row("Cards")
    assert seq >= 3
    assert before_ms <= at_ms <= (server.time()[0] + 1) * 1000
    assert row("other") == (0, 0)


@pytest.mark.parametrize(
    ("mistake", "remedy"),
    [
        ({"source": "absent"}, "no row for absent; insert a row"),
        ({"table": "absent"}, "no table absent, so no watermark; create it"),
        ({"password": "hunter3"}, "password authentication failed"),
    ],
)
def test_a_beat_that_cannot_be_written_is_explained_and_fails_no_probe(run, mistake, remedy):
    sidecar = run(**mistake)
    assert remedy in eventually(lambda: sidecar.logged("unavailable"))[0]["error"]
    assert [sidecar.status(path) for path in ("/livez", "/readyz", "/freshz")] == [200, 200, 503]


@pytest.mark.parametrize(
    ("url", "remedy"),
    [
        (f"mysql+mysqldb://u:hunter2@{HOST}:1/d", "pip install"),
        ("nosuch://u:hunter2@h", "unknown kind"),
    ],
)
def test_a_url_that_cannot_work_is_refused_at_the_start(unstale, url, remedy):
    done = unstale("run", UNSTALE_DATABASE_URL=url)
    assert (done.returncode, remedy in done.stderr, "hunter2" in done.stderr) == (2, True, False)


def test_fifty_sources_share_a_few_connections(stack, database, start_worker, tmp_path):
    url = stack.ports.settings["UNSTALE_DATABASE_URL"]
    (tmp_path / "many.toml").write_text("".join(f"[sources.many{n}]\n" for n in range(50)))
    sidecar = start_worker([*UNSTALE, "run"], config=tmp_path / "many.toml", database_url=url)
    beating = "SELECT FROM unstale_beat WHERE source_name LIKE 'many%' AND beat_seq > 2"
    eventually(lambda: database.execute(beating).rowcount == 50, 60)
    ours = database.execute("SELECT FROM pg_stat_activity WHERE application_name = 'unstale'")
    sidecar.stop()
    database.execute("DELETE FROM unstale_beat WHERE source_name LIKE 'many%'")
    assert 1 <= ours.rowcount <= 4
