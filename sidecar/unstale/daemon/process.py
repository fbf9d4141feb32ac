"""Sets up the log, and runs loops side by side until a signal comes or one of them crashes."""

import gc
import logging
import signal
import sys
import threading
import time
from collections.abc import Mapping

import structlog

from unstale.vitals import Loop
from unstale.worker import log_limits

_log = structlog.get_logger()
# Every loop can be cut off at any point without loss, so none may delay a pod's shutdown.
_GRACE_S = 8


def run(loops: Mapping[str, Loop]) -> bool:
    """Runs each loop on its own thread. Returns True after a signal, and False after a crash."""
    stop, crashed = threading.Event(), threading.Event()
    # A backlog makes short-lived objects and no cycles; by default every 700th starts a collection.
    gc.freeze()
    gc.set_threshold(20_000)

    def run_one(name: str, loop: Loop) -> None:
        try:
            loop(stop)
        except Exception:
            _log.exception("crashed", loop=name)
            crashed.set()
            stop.set()

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    threads = [threading.Thread(target=run_one, args=each, daemon=True) for each in loops.items()]
    for thread in threads:
        thread.start()
    # stop.wait() could deadlock: the signal handler runs on this thread, and needs the same lock.
    while not stop.is_set():
        time.sleep(0.05)
    deadline = time.monotonic() + _GRACE_S
    for thread in threads:
        thread.join(max(0.0, deadline - time.monotonic()))
    _log.info("stopped")
    return not crashed.is_set()


def configure_log() -> None:
    """Makes the log write one JSON object a line, to standard error."""
    # kafka-python logs every failed attempt of an outage; the worker reports the outage itself.
    logging.getLogger("kafka").addHandler(logging.NullHandler())
    structlog.configure(
        processors=[
            log_limits.Throttle(),
            log_limits.shorten,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso", key="time"),
            structlog.processors.format_exc_info,
            structlog.processors.JSONRenderer(),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
