"""Redis's clock steps back. The tests leave in a real Redis what a clock that was ahead leaves."""

import threading
import time

import msgspec
import pytest

from stack.daemons import eventually
from stack.redises import Cluster, Single
from unstale import Cache
from unstale.cache import stored as entries
from unstale.store.client import Store
from unstale.store.layout import Layout, bucket_of
from unstale.worker import clock_watch
from unstale.worker.clock_watch import ClockWatch
from unstale.worker.janitor import Janitor

HOUR_MS = 3_600_000


class Site:
    """It has a watermark and the entry `key`, whose bucket the methods use."""

    def __init__(self, url):
        self.store, self._cache = Store(url, Layout()), Cache(url, budget=None)
        self.bucket = bucket_of("key", self.store.buckets)
        for bucket in self.store.buckets:
            self.store.each([("HSET", bucket.key("covers"), "bank", "[]")])
        self.ask("SET", "w:bank", f"{self.store.now_ms()} 250")
        self.read("old")

    def read(self, loaded):
        return self._cache.get("key", lambda: loaded)

    def ask(self, verb, name, *arguments):
        return self.store.each([(verb, self.bucket.key(name), *arguments)])[0]

    def was_ahead(self, by_ms):
        self.ask("HSET", "clock", "seen_ms", self.store.now_ms() + by_ms)

    def add_entry(self, name, ahead_ms):
        began_us = (self.store.now_ms() + ahead_ms) * 1000
        entry = msgspec.structs.replace(
            entries.decode(self.ask("GET", "e::key"), "key"), began_us=began_us
        )
        self.ask("SET", f"e::{name}", entries.encode(entry, name))


@pytest.fixture(scope="module", params=[Single, Cluster])
def servers(request, tmp_path_factory):
    with request.param(tmp_path_factory.mktemp("clock")) as servers:
        yield servers


@pytest.fixture
def site(servers):
    for port in servers.data_ports:
        servers.node(port).flushall()
    return Site(servers.url)


@pytest.fixture
def pass_time(monkeypatch):
    """Moves the watch's monotonic clock on, while Redis's stays where it is."""
    skipped = [0.0]

    class Time:
        monotonic = staticmethod(lambda: time.monotonic() + skipped[0])

    monkeypatch.setattr(clock_watch, "time", Time)
    return lambda seconds: skipped.__setitem__(0, skipped[0] + seconds)


def finish(watch):
    while watch.step():
        pass


@pytest.mark.parametrize("ahead_ms", [0, 200])
def test_a_clock_that_is_nearly_steady_costs_nothing(site, ahead_ms):
    site.was_ahead(ahead_ms)
    assert not ClockWatch(site.store).step()
    assert (site.read("new"), site.ask("EXISTS", "w:bank")) == ("old", 1)


def test_a_step_back_takes_watermarks_stamps_and_entries_from_the_future(site):
    site.add_entry("future", HOUR_MS)
    site.add_entry("past", 0)
    site.ask("SADD", "e::not an entry", "member")
    site.was_ahead(HOUR_MS)
    finish(ClockWatch(site.store))
    left = [site.ask("EXISTS", name) for name in ("w:bank", "e::future", "e::past")]
    assert (left, site.read("new")) == ([0, 0, 1], "new")
    finish(ClockWatch(site.store))
    assert site.read("newer") == "new"


def test_a_step_that_is_shorter_than_the_time_between_two_checks_is_noticed(site, pass_time):
    watch = ClockWatch(site.store)
    finish(watch)
    pass_time(0.6)
    finish(watch)
    assert site.read("new") == "new"


def test_an_entry_that_a_slow_load_stores_after_the_scan_goes_too(site, monkeypatch):
    monkeypatch.setattr(clock_watch, "_FIRST_PAUSE_S", 0)
    site.was_ahead(HOUR_MS)
    finish(watch := ClockWatch(site.store))
    site.add_entry("late", HOUR_MS)
    finish(watch)
    assert not site.ask("EXISTS", "e::late")


def test_another_worker_finishes_the_scan_of_one_that_died(site):
    site.add_entry("future", HOUR_MS)
    site.was_ahead(HOUR_MS)
    site.store.check_clocks([0] * len(site.store.buckets))
    finish(ClockWatch(site.store))
    assert not site.ask("EXISTS", "e::future")


def test_the_janitor_deletes_a_watermark_in_the_future_though_no_event_comes(servers, site):
    site.ask("SET", "w:bank", f"{site.store.now_ms() + HOUR_MS} 250")
    janitor, stop = Janitor(Store(servers.url, Layout())), threading.Event()
    thread = threading.Thread(target=janitor.run, args=[stop])
    thread.start()
    try:
        eventually(lambda: not site.ask("EXISTS", "w:bank"), 10)
    finally:
        stop.set()
        janitor.wake()
        thread.join()
    assert site.read("new") == "old"
