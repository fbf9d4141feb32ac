"""Steps the janitor's chores by hand, on a real Redis."""

import threading

import pytest

from stack.caches import plain_keys, put_many
from unstale.errors import UnavailableError
from unstale.rules.sweeps import Sweep
from unstale.store.client import Store
from unstale.store.layout import Layout
from unstale.store.names import Names
from unstale.worker.janitor import Chores, Janitor

SWEEP = Sweep("key", "row:*", "row:")


@pytest.fixture
def store(server, settings):
    """A sweep of several pages is pending."""
    put_many(server, "row", 1000)
    server.delete("tag:row")
    store = Store(settings["UNSTALE_REDIS_URL"], Layout())
    store.invalidate(Names(sweeps={SWEEP}))
    return store


def test_a_sweep_stays_on_record_until_its_scan_has_ended(server, store):
    chores = Chores(store)
    assert chores.begin_scan()
    assert store.pending_sweeps().keys() == {SWEEP}
    while chores.continue_scan():
        pass
    assert (store.pending_sweeps(), plain_keys(server)) == ({}, set())


def test_a_scan_starts_over_after_an_outage(server, store, monkeypatch):
    stop, turns = threading.Event(), iter(range(10_000))

    def fail_over_at_the_fourth_turn():
        if next(turns) == 3:
            put_many(server, "row", 1000)  # The new primary has what the scan had deleted.
            server.delete("tag:row")
            raise UnavailableError("Redis", "its address", "it failed over")
        if not store.pending_sweeps():
            stop.set()
            janitor.wake()
        return []

    monkeypatch.setattr(store, "some_drains", fail_over_at_the_fourth_turn)
    janitor = Janitor(store)
    janitor.run(stop)
    assert plain_keys(server) == set()
