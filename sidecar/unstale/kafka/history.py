"""Reads a topic from outside any consumer group. It never creates a topic, and never commits."""

import gc
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, Protocol, Self

from kafka import TopicPartition, errors

from unstale.access import KafkaAccess
from unstale.errors import UnavailableError
from unstale.kafka.clients import Clients, poll_size

_POLL_MS, _QUIET_S, _STALLED_S = 200, 3, 30

Spans = Mapping[int, range]
"""Offsets, by partition."""


class Record(Protocol):
    topic: str
    partition: int
    offset: int
    timestamp: int
    headers: Sequence[tuple[str, bytes | None]]
    key: bytes | None
    value: bytes | None


class History:
    """A context manager that connects when first asked. Every method may raise UnavailableError."""

    def __init__(self, access: KafkaAccess, topic: str) -> None:
        self.topic = topic
        self.overtaken: set[int] = set()
        """Partitions that lost records while they were being read."""
        self.servers = access.servers
        self._clients = Clients(access)
        self._admin: Any = None
        self._consumer: Any = None
        self._max_records = 8

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """It connects again when next asked."""
        consumer, admin = self._consumer, self._admin
        self._consumer = self._admin = None
        with suppress(errors.KafkaError):
            if consumer is not None:
                consumer.close(autocommit=False, timeout_ms=1000)
        if admin is not None:
            admin.close()
        gc.collect()  # The client leaves the socket of each refused connection to the collector.

    def retained(self) -> Spans:
        """What each partition holds now."""
        with self._clients.translating():
            self._admin = self._admin or self._clients.admin()
            (found,) = self._admin.describe_topics([self.topic])
            error = errors.for_code(found["error_code"])
            if error is errors.UnknownTopicOrPartitionError:
                cause = f"there is no topic {self.topic}; check --topic, or start a worker"
                raise UnavailableError("Kafka", self.servers, cause)
            if error is not errors.NoError:
                raise error(self.topic)
            self._consumer = self._consumer or self._clients.consumer(
                None, fetch_max_wait_ms=_POLL_MS
            )
            places = sorted(self._place(each["partition_index"]) for each in found["partitions"])
            starts = self._consumer.beginning_offsets(places)
            ends = self._consumer.end_offsets(places)
        return {place.partition: range(starts[place], ends[place]) for place in places}

    def since(self, spans: Spans, at_ms: int) -> Spans:
        """Each span from its first record that Kafka dates at this time or later."""
        with self._clients.translating():
            asked = {self._place(partition): max(at_ms, 0) for partition in spans}
            firsts = self._consumer.offsets_for_times(asked)
        found = {place.partition: first.offset for place, first in firsts.items() if first}
        return {
            partition: range(min(found.get(partition, span.stop), span.stop), span.stop)
            for partition, span in spans.items()
        }

    def read(self, spans: Spans) -> Iterator[Sequence[Record]]:
        """Yields a few megabytes at a time, one partition after another."""
        for partition, span in spans.items():
            position, moved_at = span.start, time.monotonic()
            self._start({partition: position})
            while position < span.stop:
                if records := [record for record in self._poll() if record.offset < span.stop]:
                    yield records
                # Not the last record's offset: a transaction's marker takes one too.
                if (reached := self._position(partition)) != position:
                    position, moved_at = reached, time.monotonic()
                elif time.monotonic() - moved_at > _STALLED_S:
                    cause = f"partition {partition} gives nothing at offset {position}"
                    raise UnavailableError("Kafka", self.servers, cause)

    def follow(self, starts: Mapping[int, int]) -> Iterator[Sequence[Record]]:
        """Never ends. It yields several times a second, with no records if none came."""
        known, probed_at = set(starts), time.monotonic()
        self._start(starts)
        while True:
            yield self._poll()
            # The consumer reports neither a dead broker nor a new partition: it just stays quiet.
            if time.monotonic() - probed_at > _QUIET_S:
                retained, probed_at = self.retained(), time.monotonic()
                if added := retained.keys() - known:
                    positions = {partition: self._position(partition) for partition in known}
                    self._start(positions | {each: retained[each].start for each in added})
                    known |= added

    def _place(self, partition: int) -> Any:
        return TopicPartition(self.topic, partition)

    def _start(self, offsets: Mapping[int, int]) -> None:
        with self._clients.translating():
            self._consumer.assign(list(map(self._place, offsets)))
            for partition, offset in offsets.items():
                self._consumer.seek(self._place(partition), offset)

    def _position(self, partition: int) -> int:
        with self._clients.translating():
            position: int | None = self._consumer.position(self._place(partition), 10_000)
        if position is None:
            raise UnavailableError("Kafka", self.servers, f"partition {partition} has no leader")
        return position

    def _poll(self) -> list[Record]:
        with self._clients.translating():
            try:
                fetched = self._consumer.poll(_POLL_MS, self._max_records)
            except errors.OffsetOutOfRangeError as error:
                for place, oldest in self._consumer.beginning_offsets(list(error.args[0])).items():
                    self.overtaken.add(place.partition)
                    self._consumer.seek(place, oldest)
                return []
        records: list[Record] = [record for some in fetched.values() for record in some]
        if records:
            self._max_records = poll_size(self._max_records, records)
        return records
