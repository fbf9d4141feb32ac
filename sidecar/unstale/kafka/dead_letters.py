"""Copies records that are not events to `<topic>.dead`, with the reason in their headers."""

import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

import structlog
from kafka.errors import (
    KafkaError,
    MessageSizeTooLargeError,
    PolicyViolationError,
    RetriableError,
    TopicAlreadyExistsError,
    TopicAuthorizationFailedError,
    UnknownTopicOrPartitionError,
)

from unstale.kafka.clients import Clients, describe

_log = structlog.get_logger()
_KEPT_BYTES = 4096
_LOOK_AGAIN_S = 1


class DeadLetters:
    def __init__(self, clients: Clients, topic: str) -> None:
        self.topic = topic
        self._clients = clients
        self._producer: Any = None
        self._absence: Exception | None = None
        self._look_at = 0.0

    def send(self, record: Any, reason: str) -> Callable[[], None]:
        """Starts sending. The function returned waits for the end, or raises UnavailableError."""
        facts = {
            "v": 1,
            "reason": reason,
            "topic": record.topic,
            "partition": record.partition,
            "offset": record.offset,
        }
        headers = [(f"unstale.{name}", str(fact).encode()) for name, fact in facts.items()]
        theirs = [(name, value or b"") for name, value in record.headers]  # It sends no null.
        with self._clients.translating():
            sent = self._start(record.key, record.value or b"", [*theirs, *headers])

        def wait() -> None:
            with self._clients.translating():
                refusal = sent()
                if isinstance(refusal, MessageSizeTooLargeError):
                    start = (record.value or b"")[:_KEPT_BYTES]
                    refusal = self._start(None, start, [*headers, ("unstale.truncated", b"1")])()
            if refusal:
                # Waiting for someone to mend an ACL would leave every later change stale.
                _log.error(
                    "dead letter refused; it stays in its topic", error=describe(refusal), **facts
                )

        return wait

    def close(self) -> None:
        # It refuses while letters are under way, and stays usable. They expire by themselves.
        with suppress(KafkaError):
            if self._producer is not None:
                self._producer.close(timeout=0)
            self._producer = None

    def _start(self, key: bytes | None, value: bytes, headers: list[Any]) -> Callable[[], Any]:
        """The function returned gives None, or Kafka's refusal if that is final."""
        if self._producer is None and (absence := self._why_absent()):
            return lambda: absence
        self._producer = self._producer or self._clients.producer()
        try:
            future = self._producer.send(self.topic, value, key, headers)
        except KafkaError as error:
            refusal = _if_final(error)
            return lambda: refusal

        def outcome() -> Any:
            try:
                future.get()
            except KafkaError as error:
                return _if_final(error)
            return None

        return outcome

    def _why_absent(self) -> Exception | None:
        """A producer would wait for a topic that nobody creates, and the whole stream with it."""
        if time.monotonic() >= self._look_at:
            self._absence = None
            with closing(self._clients.admin()) as admin, suppress(TopicAlreadyExistsError):
                (found,) = admin.describe_topics([self.topic])
                try:
                    if found["error_code"] == UnknownTopicOrPartitionError.errno:
                        admin.create_topics({self.topic: {"configs": {"cleanup.policy": "delete"}}})
                except (TopicAuthorizationFailedError, PolicyViolationError) as error:
                    self._absence = error
            self._look_at = time.monotonic() + _LOOK_AGAIN_S
        return self._absence


def origin(record: Any) -> str:
    """The topic that a dead letter came from. Our headers follow the record's own."""
    return (dict(record.headers).get("unstale.topic") or b"").decode(errors="replace")


def _if_final(error: Exception) -> Exception:
    if isinstance(error, RetriableError):
        raise error
    return error
