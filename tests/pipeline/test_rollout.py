"""Two sidecars with different revisions, and files or services that fail under them."""

import threading
import time
from contextlib import closing

import pytest

from stack.connectors import write_sink
from stack.daemons import eventually
from stack.relay import Relay
from unstale.access import ConnectAccess
from unstale.connectors import loop
from unstale.connectors.rest import Connect
from unstale.store.client import Store
from unstale.store.layout import Layout

LEASE_S = 1


@pytest.fixture
def start(settings, server, folder, tmp_path, monkeypatch):
    """Starts a sidecar's two loops, with short times, on directories named for their revision."""
    monkeypatch.setattr(loop, "_LEASE_S", LEASE_S)
    monkeypatch.setattr(loop, "_RENEW_S", 0.1)
    monkeypatch.setattr(loop, "_PASS_S", 0.1)
    monkeypatch.setattr(loop, "_BACK_OFF_S", 0.1)
    monkeypatch.setitem(loop._FIRST_WAIT_S, "delete", 0.5)
    stop, threads = threading.Event(), []

    def start_with(*revisions, redis_url=settings["UNSTALE_REDIS_URL"]):
        for revision in revisions:
            (tmp_path / revision).mkdir()
            write_sink(tmp_path / revision, "sink", topics=revision, state="stopped")
        leases = loop.Leases(Store(redis_url, Layout(), 0.2), "unstale")
        connect = Connect(ConnectAccess(settings["UNSTALE_CONNECT_URL"]))
        directories = [tmp_path / each for each in revisions]
        for each in (leases, loop.Reconciler(connect, leases, directories, "unstale", prune=True)):
            threads.append(threading.Thread(target=each.run, args=[stop]))
            threads[-1].start()

    yield start_with
    stop.set()
    for thread in threads:
        thread.join()


@pytest.fixture
def revision(connect):
    return lambda: connect.get("/connectors/sink/config").json().get("topics")


def seen_for_a_while(revision):
    deadline, seen = time.monotonic() + 3 * LEASE_S, set()
    while time.monotonic() < deadline:
        seen.add(revision())
        time.sleep(0.05)
    return seen


def test_a_half_written_file_does_not_hand_its_connector_to_the_older_revision(
    start, revision, tmp_path
):
    start("new")
    eventually(lambda: revision() == "new")
    start("old")
    (tmp_path / "new/sink.json").write_text('{"na')
    assert seen_for_a_while(revision) == {"new"}


def test_a_writer_that_loses_redis_is_replaced_and_does_not_write_back(stack, start, revision):
    with closing(Relay(stack.ports.redis)) as relay:
        start("old", redis_url=f"redis://127.0.0.1:{relay.port}")
        eventually(lambda: revision() == "old")
        start("new")
        relay.flowing.clear()
        eventually(lambda: revision() == "new")
        assert seen_for_a_while(revision) == {"new"}


def test_the_base_waits_while_the_overrides_directory_is_empty(start, revision, tmp_path):
    start("base", "prod")
    eventually(lambda: revision() == "prod")
    assert seen_for_a_while(revision) == {"prod"}
    (tmp_path / "prod/sink.json").unlink()
    assert seen_for_a_while(revision) == {"prod"}
    write_sink(tmp_path / "prod", "other", "other.json", state="stopped")
    eventually(lambda: revision() == "base")


def test_drift_that_leaves_half_a_transform_is_put_back(start, revision, connect):
    start("only")
    eventually(lambda: revision() == "only")
    drift = {"transforms.unstale.type": "unstale.connect.Invalidate", "topics": "drift"}
    connect.patch("/connectors/sink/config", json=drift).raise_for_status()
    eventually(lambda: drift.keys() - connect.get("/connectors/sink/config").json().keys())
