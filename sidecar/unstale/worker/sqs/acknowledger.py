"""Keeps received messages hidden until they have had their last pass, and then deletes them.

Every receive counts towards the redrive policy, so a message must not come back merely because
`settle` is long or Redis is down.
"""

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import structlog

from unstale.errors import UnavailableError
from unstale.vitals import Vitals
from unstale.worker.messages import Message
from unstale.worker.sqs.queue import PER_CALL, Queue, Refused

_log = structlog.get_logger()
_TURN_S = 0.25
_RETRY_S = 1.0
_MAX_MESSAGES = 5000
_MAX_CHARACTERS = 32 * 1024 * 1024

_Fate = Literal["hide", "delete", "return"]


@dataclass
class _Pending:
    size: int
    visibility_s: int
    due: float
    """SQS must next hear of the message at this time."""
    fate: _Fate = "hide"


class Acknowledger:
    """Other threads tell it which messages they work on. Only its own loop waits for SQS."""

    def __init__(self, queue: Queue) -> None:
        self.vitals = Vitals("keeper")
        self.vitals.is_ready = True
        self._queue = queue
        self._pending: dict[str, _Pending] = {}
        self._lock, self._woken = threading.Lock(), threading.Event()

    @property
    def is_full(self) -> bool:
        with self._lock:
            sizes = [each.size for each in self._pending.values()]
        return len(sizes) >= _MAX_MESSAGES or sum(sizes) >= _MAX_CHARACTERS

    def keep_hidden(self, messages: Iterable[Message], visibility_s: int) -> None:
        due = time.monotonic() + visibility_s / 2
        with self._lock:
            self._pending |= {m.receipt: _Pending(len(m.body), visibility_s, due) for m in messages}

    def finish(self, good: Iterable[Message], bad: Iterable[Message]) -> None:
        """Takes messages that have had their last pass, and deletes the good ones."""
        self._decide([each.receipt for each in good], "delete")
        receipts = [each.receipt for each in bad]
        if self._queue.is_fifo:
            # Its whole group waits behind a bad message, so we hurry it to its redrive.
            self._decide(receipts, "return")
        else:
            self._forget(receipts)
        self._woken.set()

    def run(self, done: threading.Event) -> None:
        """`done` says that no message will get another pass."""
        while not done.is_set():
            self._woken.clear()
            self._turn()
            self._woken.wait(_TURN_S)
        self._decide([key for key, each in self._copy() if each.fate == "hide"], "return")
        self._turn()

    def _turn(self) -> None:
        self.vitals.turn()
        self._serve("hide", self._renew)
        self._serve("delete", self._delete)
        self._serve("return", self._return)

    def _serve(self, fate: _Fate, act: Callable[[Sequence[str]], None]) -> None:
        now = time.monotonic()
        due = [key for key, each in self._copy() if each.fate == fate and each.due <= now]
        for first in range(0, len(due), PER_CALL):
            self.vitals.turn()
            try:
                act(due[first : first + PER_CALL])
            except UnavailableError as error:
                self.vitals.failed(error)
                self._postpone(due[first:], fate, _RETRY_S)
                return
            self.vitals.reached("SQS")

    def _renew(self, receipts: Sequence[str]) -> None:
        seconds = max((each.visibility_s for _, each in self._copy(receipts)), default=0)
        if seconds:
            again = _to_retry(self._queue.hide(receipts, seconds), "keep hidden")
            self._postpone(receipts, "hide", seconds / 2)
            self._postpone(again, "hide", _RETRY_S)

    def _delete(self, receipts: Sequence[str]) -> None:
        again = _to_retry(self._queue.delete(receipts), "delete")
        self._forget(set(receipts) - again)
        self._postpone(again, "delete", _RETRY_S)

    def _return(self, receipts: Sequence[str]) -> None:
        # It waits a second: without a redrive policy a bad message would go round at full speed.
        _to_retry(self._queue.hide(receipts, 1), "return")
        self._forget(receipts)

    def _copy(self, receipts: Iterable[str] | None = None) -> list[tuple[str, _Pending]]:
        with self._lock:
            keys = self._pending if receipts is None else receipts
            return [(key, self._pending[key]) for key in keys if key in self._pending]

    def _decide(self, receipts: Iterable[str], fate: _Fate) -> None:
        with self._lock:
            for pending in filter(None, map(self._pending.get, receipts)):
                pending.fate, pending.due = fate, 0.0

    def _postpone(self, receipts: Iterable[str], fate: _Fate, seconds: float) -> None:
        """Passes over those whose fate changed while SQS was being asked."""
        with self._lock:
            for pending in filter(None, map(self._pending.get, receipts)):
                if pending.fate == fate:
                    pending.due = time.monotonic() + seconds

    def _forget(self, receipts: Iterable[str]) -> None:
        with self._lock:
            for receipt in receipts:
                self._pending.pop(receipt, None)


def _to_retry(refused: dict[str, Refused], action: str) -> set[str]:
    """Returns the receipts to try again. The others are at worst redelivered, which is harmless."""
    if refused:
        codes = sorted({each.code for each in refused.values()})
        _log.warning("SQS refused some messages", action=action, count=len(refused), codes=codes)
    return {receipt for receipt, each in refused.items() if not each.is_final}
