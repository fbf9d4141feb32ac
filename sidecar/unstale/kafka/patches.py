"""Takes the records out of a fetched batch, for kafka-python.

The client's own way builds two large objects for each record, and costs more than all else that a
worker does with it. The client still fetches, decompresses and keeps the position.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec
from kafka.consumer.fetcher import Fetcher
from kafka.errors import CorruptRecordError
from kafka.record.util import decode_varint

_NULL = 1  # A length of -1, as a varint.

Headers = list[tuple[str, bytes | None]]


class Record(msgspec.Struct, gc=False):
    topic: str
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None
    packed_headers: bytes = b"\0"
    """Only a dead letter needs them."""

    @property
    def headers(self) -> Headers:
        """As many as can be read."""
        headers = []
        with suppress(ValueError, IndexError):
            count, at = decode_varint(self.packed_headers, 0)
            for _ in range(count):
                name, at = _field(self.packed_headers, at)
                value, at = _field(self.packed_headers, at)
                headers.append(((name or b"").decode(errors="replace"), value))
        return headers


def install(consumer: Any) -> None:
    """The consumer must read uncommitted records, and have no deserializers."""
    consumer._fetcher.PartitionRecords = LeanRecords


class LeanRecords(Fetcher.PartitionRecords):  # type: ignore[misc]
    def _unpack_records(self, where: Any, batches: Any, *_: object) -> Iterator[Record]:
        self.bytes_read = batches.size_in_bytes()  # If any, the next fetch puts the others first.
        for batch in batches:
            if not batch.validate_crc():
                raise CorruptRecordError(f"a batch of {where} fails its checksum")
            if batch.magic < 2:  # As producers wrote before Kafka 0.11, without headers.
                for old in batch:
                    self.next_fetch_offset = old.offset + 1
                    yield Record(where.topic, where.partition, old.offset, old.key, old.value)
                continue
            self.leader_epoch = batch.leader_epoch
            for record in () if batch.is_control_batch else _records(batch, *where):
                self.next_fetch_offset = record.offset + 1
                yield record
            self.next_fetch_offset = batch.next_offset  # Compaction may have taken its last ones.
        self.drain()


def _records(batch: Any, topic: str, partition: int) -> Iterator[Record]:
    """See "Record" under "Message Format" in Kafka's manual."""
    iter(batch)  # It decompresses.
    data, at, base = bytes(batch._buffer), batch._pos, batch.base_offset
    last = len(data)
    try:
        for _ in range(batch.records_count):
            length, at = decode_varint(data, at)
            end = at + length
            at += 1  # The attributes, and then the timestamp.
            while data[at] & 0x80:
                at += 1
            delta, at = decode_varint(data, at + 1)
            key, at = (None, at + 1) if data[at] == _NULL else _field(data, at)
            size, at = decode_varint(data, at)
            value = None if size < 0 else data[at : (at := at + size)]
            if not at < end <= last:
                raise ValueError("its fields and its length disagree")
            yield Record(topic, partition, base + delta, key, value, data[at:end])
            at = end
        if at != last:
            raise ValueError("the batch holds more records than it counts")
    except (ValueError, IndexError) as error:
        raise CorruptRecordError(f"a record of {topic} is malformed: {error}") from None


def _field(data: bytes, at: int) -> tuple[bytes | None, int]:
    size, at = decode_varint(data, at)
    return (None, at) if size < 0 else (data[at : at + size], at + size)
