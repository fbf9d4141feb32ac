"""The dashboard and the alerts, against a Prometheus that scrapes a running sidecar."""

import json
import math
import re
import subprocess
from contextlib import suppress

import httpx
import pytest

from stack import ROOT, programs
from stack.daemons import eventually
from stack.ports import HOST, unused_ports

ALERTS = ROOT / "deploy/prometheus/alerts.yml"
DASHBOARD = json.loads((ROOT / "deploy/grafana/unstale.json").read_text())
ACCOUNT = 7_300_001


@pytest.fixture
def start_prometheus(tmp_path):
    """Returns a function that gives a query's series."""
    program = programs.folder_of(programs.PROMETHEUS) / "prometheus"
    address = f"{HOST}:{unused_ports(1)[0]}"
    started = []

    def query(expression):
        assert started[-1].poll() is None, (tmp_path / "prometheus.log").read_text()
        with suppress(httpx.ConnectError):
            reply = client.get("/api/v1/query", params={"query": expression})
            if reply.status_code != 503:
                assert reply.is_success, f"{expression}: {reply.text}"
                return reply.json()["data"]["result"]
        return []

    def start(target):
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(ALERTS)],
            "scrape_configs": [{"job_name": "unstale", "static_configs": [{"targets": [target]}]}],
        }
        (tmp_path / "prometheus.yml").write_text(json.dumps(config))
        command = [program, "--config.file=prometheus.yml", "--storage.tsdb.path=series"]
        command.append(f"--web.listen-address={address}")
        with (tmp_path / "prometheus.log").open("wb") as log:
            started.append(subprocess.Popen(command, cwd=tmp_path, stdout=log, stderr=log))
        return query

    with httpx.Client(base_url=f"http://{address}", trust_env=False) as client:
        yield start
    for process in started:
        process.kill()
        process.wait()


def has_data(series, legend):
    """Numbers, and each label that the legend shows."""
    labels = set(re.findall(r"\{\{(\w+)\}\}", legend))
    return bool(series) and all(
        math.isfinite(float(each["value"][1])) and labels <= each["metric"].keys()
        for each in series
    )


def test_every_query_finds_data_and_a_healthy_pipeline_raises_no_alert(
    start_bank, start_prometheus, database, topic
):
    sidecar = start_bank().sidecar
    query = start_prometheus(sidecar.logged("started")[0]["listen"])
    waiting = {
        target["expr"].replace("$job", "unstale").replace("$__rate_interval", "1m"): target
        for panel in DASHBOARD["panels"]
        for target in panel["targets"]
    }
    assert len(waiting) >= len(DASHBOARD["panels"]) > 0

    def answered():
        database.execute(
            "INSERT INTO account_bal (account_id, currency, customer_id, available_balance) "
            "VALUES (%s, 'EUR', 1, 0)",
            [ACCOUNT],
        )
        database.execute("DELETE FROM account_bal WHERE account_id = %s", [ACCOUNT])
        for expression, target in list(waiting.items()):
            if has_data(query(expression), target["legendFormat"]):
                del waiting[expression]
        return not waiting

    with suppress(TimeoutError):
        eventually(answered, 40)
    assert list(waiting) == []

    assert eventually(lambda: not query("ALERTS or unstale_hop_up == 0"))

    database.execute(f"ALTER PUBLICATION {topic.name} DROP TABLE limit_matrix")
    eventually(lambda: query("unstale_table_stopped_seconds"))
    watched = set(re.findall(r"\bunstale_\w+", ALERTS.read_text()))
    assert {name for name in watched if not query(name)} == set()
