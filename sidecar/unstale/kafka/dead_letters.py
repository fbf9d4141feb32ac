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

from unstale.kafka.clients import Clients, create_topic, describe
from unstale.kafka.patches import Record

_log = structlog.get_logger()
_KEPT_BYTES = 4096
_LOOK_AGAIN_S = 1


class DeadLetters:
    """Sends dead letters, and opens its producer for the first one."""

    def __init__(self, clients: Clients, topic: str) -> None:
        self.topic = topic
        self._clients = clients
        self._producer: Any = None
        self._refusal: Exception | None = None
        self._look_at = 0.0

    def send(self, record: Record, reason: str) -> Callable[[], None]:
        """Starts sending. The function returned waits for the end, or raises UnavailableError."""
        facts = {
            "v": 1,
            "reason": reason,
            "topic": record.topic,
            "partition": record.partition,
            "offset": record.offset,
        }
        headers = [(f"unstale.{name}", str(fact).encode()) for name, fact in facts.items()]
        # The producer cannot send a header whose value is null.
        theirs = [(name, value or b"") for name, value in record.headers]
        cut = None, (record.value or b"")[:_KEPT_BYTES], [*headers, ("unstale.truncated", b"1")]
        with self._clients.translating():
            whole = record.key, record.value or b"", [*theirs, *headers]
            sent = self._start(*(cut if record.cut_from else whole))

        def wait() -> None:
            with self._clients.translating():
                refusal = sent()
                if isinstance(refusal, MessageSizeTooLargeError):
                    refusal = self._start(*cut)()
            if refusal:
                # Waiting for someone to mend an ACL would leave every later change stale.
                _log.error(
                    "dead letter refused; it stays in its topic", error=describe(refusal), **facts
                )

        return wait

    def close(self) -> None:
        # While letters are under way the producer refuses, and stays usable. They will expire.
        with suppress(KafkaError):
            if self._producer is not None:
                self._producer.close(timeout=0)
            self._producer = None

    def _start(self, key: bytes | None, value: bytes, headers: list[Any]) -> Callable[[], Any]:
        """Starts one send. The function returned gives None, or Kafka's final refusal."""
        if self._producer is None and (absence := self._ensure_topic()):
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

    def _ensure_topic(self) -> Exception | None:
        """Creates the topic if it is missing, and returns Kafka's refusal if that fails.

        A producer would wait for a topic that nobody creates, and the whole stream with it.
        """
        if time.monotonic() >= self._look_at:
            self._refusal = None
            with closing(self._clients.admin()) as admin, suppress(TopicAlreadyExistsError):
                (found,) = admin.describe_topics([self.topic])
                try:
                    if found["error_code"] == UnknownTopicOrPartitionError.errno:
                        create_topic(admin, self.topic)
                except (TopicAuthorizationFailedError, PolicyViolationError) as error:
                    self._refusal = error
            self._look_at = time.monotonic() + _LOOK_AGAIN_S
        return self._refusal


def origin(record: Record) -> str:
    """Returns the topic that a dead letter came from. Our headers follow the record's own."""
    return (dict(record.headers).get("unstale.topic") or b"").decode(errors="replace")


def _if_final(error: Exception) -> Exception:
    """Returns an error that is final, and raises one that another try may mend."""
    if isinstance(error, RetriableError):
        raise error
    return error
