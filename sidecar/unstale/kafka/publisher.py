"""Writes the sidecar's own events to the topic."""

import threading
from collections.abc import Iterable
from typing import Any

from kafka.errors import TopicAuthorizationFailedError

from unstale.access import KafkaAccess
from unstale.kafka.clients import Clients
from unstale.kafka.patches import ExplainedError


class Publisher:
    """Threads may share it. It opens its producer for the first event."""

    def __init__(self, access: KafkaAccess) -> None:
        self._clients = Clients(access)
        self._producer: Any = None
        self._lock = threading.Lock()

    def send(self, topic: str, partition: int, values: Iterable[bytes]) -> None:
        """Returns when every in-sync replica has the values, or raises UnavailableError."""
        with self._clients.translating():
            with self._lock:
                self._producer = producer = self._producer or self._clients.producer()
            try:
                for sent in [producer.send(topic, each, partition=partition) for each in values]:
                    sent.get()
            except TopicAuthorizationFailedError:
                raise ExplainedError(
                    f"this account may not write to {topic}, so one table's trouble costs its "
                    "whole source; grant it Write on that topic"
                ) from None
            except ValueError as error:  # The partition is missing, or the name is illegal.
                remedy = "correct the topic or the partition of the connector's transform"
                raise ExplainedError(f"{error}; {remedy}") from None
