import json
from types import SimpleNamespace

import pytest

from stack import connectors
from stack.caches import await_watermark
from stack.daemons import UNSTALE, eventually


@pytest.fixture
def start_bank(stack, database, connect, server, topic, start_worker, tmp_path):
    """The demo as `make up` runs it, under the topic's name. Returns when it is fresh."""
    database_url = stack.ports.settings["UNSTALE_DATABASE_URL"]
    path = tmp_path / "bank.json"

    def start(changes=None):
        config = connectors.like_the_demo(topic.name, changes or {})
        path.write_text(json.dumps(config))
        sidecar = start_worker([*UNSTALE, "run"], connectors=path, database_url=database_url)
        eventually(lambda: sidecar.status("/freshz") == 200, 90)
        await_watermark(server)  # The tables have just begun to flow, which invalidates them once.
        started.append(sidecar)
        return SimpleNamespace(sidecar=sidecar, path=path, config=config, database_url=database_url)

    started = []
    yield start
    for sidecar in started:
        sidecar.kill()
    connectors.remove(stack.ports.settings, topic.name)


@pytest.fixture
def folder(tmp_path, stack, connect, topic):
    """For connector files. Connect is left without connectors."""
    (tmp_path / "connectors").mkdir()
    yield tmp_path / "connectors"
    for name, parts in connect.get("/connectors?expand=info").json().items():
        if "slot.name" in parts["info"]["config"]:
            connectors.remove(stack.ports.settings, name)
        else:
            connectors.delete(connect, name)
