"""Applies a queue's messages. Polling has a thread of its own, so it never delays a pass."""

import threading
import time
from collections import deque
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import NamedTuple

import structlog

from unstale.errors import InputError, UnavailableError
from unstale.vitals import Loop, Vitals
from unstale.worker.batch import Batch
from unstale.worker.messages import Message, MessageReader
from unstale.worker.passes import Settling
from unstale.worker.sqs.acknowledger import Acknowledger
from unstale.worker.sqs.queue import Queue, QueueError

_log = structlog.get_logger()
_TURN_S = 0.2
_RETRY_S = 0.5
_FINISH_S = 1.0
_MIN_VISIBILITY_S = 5  # A shorter timeout would leave no time to extend it.


class _Delivery(NamedTuple):
    """Lists the messages of one poll. Its number stands in for an offset."""

    number: int
    good: list[Message]
    bad: list[Message]


class Consumer:
    def __init__(self, queue: Queue, reader: MessageReader) -> None:
        self._queue, self._reader, self._passes = queue, reader, reader.passes
        self._acknowledger = Acknowledger(queue)
        self._receiving, self._applying = Vitals("receiver"), Vitals("worker")
        self.vitals = [self._receiving, self._applying, self._acknowledger.vitals]
        self._visibility_s = 0

        self._inbox: SimpleQueue[tuple[list[Message], float]] = SimpleQueue()
        self._redis_works = threading.Event()
        self._received_all, self._applied_all = threading.Event(), threading.Event()

        self._settling = Settling(self._passes.settle_s)
        self._deliveries: deque[_Delivery] = deque()
        self._count = 0
        # Each of these two batches is kept until its pass has succeeded.
        self._fresh: tuple[Batch, float] | None = None
        self._due: Batch | None = None

    @property
    def loops(self) -> dict[str, Loop]:
        """At a signal the loops end in this order, each after it has the last message."""
        return {
            "receiver": self._receive,
            "worker": self._apply,
            "keeper": lambda _: self._acknowledger.run(self._applied_all),
        }

    def check(self) -> None:
        """Raises InputError if the queue cannot be the right one. An outage is left for later."""
        try:
            self._learn()
        except QueueError as error:
            if error.is_mistake:
                raise InputError(str(error)) from None

    def _learn(self) -> None:
        facts = self._queue.facts()
        self._visibility_s = max(facts.visibility_s, _MIN_VISIBILITY_S)
        if not facts.has_redrive:
            _log.warning(
                "the queue has no redrive policy, so a bad message returns until it expires; "
                "give it a dead-letter queue"
            )

    def _receive(self, stop: threading.Event) -> None:
        self._receiving.is_ready = True
        try:
            while not stop.is_set():
                self._receiving.turn()
                # Each receive counts towards the redrive policy, so none is made during an outage.
                if self._acknowledger.is_full:
                    stop.wait(_TURN_S)
                elif self._redis_works.wait(_TURN_S):
                    self._poll(stop)
        finally:
            self._received_all.set()

    def _poll(self, stop: threading.Event) -> None:
        try:
            if not self._visibility_s:
                self._learn()
            messages = self._queue.receive(self._visibility_s)
        except UnavailableError as error:
            self._receiving.failed(error)
            stop.wait(_RETRY_S)
            return
        self._receiving.reached("SQS")
        if messages:
            self._acknowledger.keep_hidden(messages, self._visibility_s)
            self._inbox.put((messages, time.monotonic()))

    def _apply(self, stop: threading.Event) -> None:
        try:
            while not self._received_all.is_set():
                self._applying.turn()
                try:
                    self._turn()
                except UnavailableError as error:
                    self._redis_works.clear()
                    self._applying.failed(error)
                    time.sleep(_RETRY_S)
                self._applying.is_ready = True
            # Whatever this leaves undone goes back to the queue.
            with suppress(UnavailableError):
                self._finish()
        finally:
            self._applied_all.set()

    def _finish(self) -> None:
        deadline = time.monotonic() + _FINISH_S
        while self._fresh or self._due or not self._inbox.empty():
            self._turn()
        while self._settling.next_due < deadline:
            self._turn()

    def _turn(self) -> None:
        if not self._redis_works.is_set():
            self._passes.store.now_ms()
        if self._fresh:
            self._passes.first(self._fresh[0])
            self._settling.add(*self._fresh)
            self._fresh = None
        self._settle()
        self._redis_works.set()
        self._applying.reached("Redis")
        wait_s = min(_TURN_S, max(0.0, self._settling.next_due - time.monotonic()))
        with suppress(Empty):
            messages, received = self._inbox.get(timeout=wait_s)
            self._fresh = self._read(messages), received

    def _read(self, messages: list[Message]) -> Batch:
        self._count += 1
        batch, bad = self._reader.read_messages(messages)
        batch.next_offset = self._count + 1
        good = [message for message in messages if message not in bad]
        self._deliveries.append(_Delivery(self._count, good, bad))
        return batch

    def _settle(self) -> None:
        self._due = self._due or self._settling.take_due(time.monotonic())
        if self._due:
            self._passes.last(self._due)
            while self._deliveries and self._deliveries[0].number < self._due.next_offset:
                delivery = self._deliveries.popleft()
                self._reader.note_settled(delivery.bad)
                self._acknowledger.finish(delivery.good, delivery.bad)
            self._due = None
