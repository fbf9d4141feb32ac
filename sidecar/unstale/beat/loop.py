"""Beats for each source, on a thread of its own, so that a database that hangs stops no other."""

import threading
import time
from collections.abc import Callable

import structlog
from prometheus_client import Counter

from unstale.beat.table import BeatTable, Target
from unstale.errors import UnavailableError
from unstale.store.client import Store
from unstale.vitals import Vitals

_log = structlog.get_logger()
_BEATS = Counter("unstale_beats", "Beats committed.")
_INTERVAL_S = 0.25
_RETRY_S = 1.0


def keep_beating(
    targets: Callable[[], set[Target]], store: Callable[[], Store], stop: threading.Event
) -> None:
    """Follows `targets` as they change. It raises if a beat's thread has crashed."""
    running: dict[Target, tuple[threading.Thread, threading.Event]] = {}
    while not stop.is_set():
        wanted = targets()
        for target in running.keys() - wanted:
            running.pop(target)[1].set()
        for target in wanted - running.keys():
            _log.info("beating", source=target.source, table=target.table)
            done = threading.Event()
            arguments = (BeatTable(target), store(), done)
            running[target] = threading.Thread(target=_beat, args=arguments, daemon=True), done
            running[target][0].start()
        if not all(thread.is_alive() for thread, _ in running.values()):
            raise RuntimeError("a beat has stopped")
        stop.wait(_RETRY_S)
    for _, done in running.values():
        done.set()


def _beat(table: BeatTable, store: Store, done: threading.Event) -> None:
    vitals = Vitals("beat")
    while not done.is_set():
        started, interval_s = time.monotonic(), _INTERVAL_S
        try:
            # The time first: every commit that finished before it precedes this one in the log.
            now_ms = store.now_ms()
            vitals.reached("Redis")
            table.beat(now_ms)
            vitals.reached("Database")
            _BEATS.inc()
        except UnavailableError as error:
            vitals.failed(error)
            interval_s = _RETRY_S
        done.wait(started + interval_s - time.monotonic())
    table.close()
