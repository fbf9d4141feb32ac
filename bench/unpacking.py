"""Times our unpacking of Kafka's batches and kafka-python's own, on the same bytes in memory."""

import json
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

from kafka import TopicPartition
from kafka.consumer.fetcher import Fetcher
from kafka.record import MemoryRecords, MemoryRecordsBuilder

from bench.pipelines import KEY
from bench.results import Result, Target, alternate, chart
from bench.rig import Rig
from unstale.kafka.patches import LeanRecords

_BATCHES, _RECORDS_IN_BATCH = 40, 500
_OURS, _THEIRS = "unstale", "kafka-python"


def measure(_: Rig) -> Iterator[Result]:
    fetched = _batch() * _BATCHES
    ways = {
        _OURS: partial(_seconds, LeanRecords, fetched),
        _THEIRS: partial(_seconds, Fetcher.PartitionRecords, fetched),
    }
    runs, count = alternate(ways, 15, is_quiet=True), _BATCHES * _RECORDS_IN_BATCH
    yield (found := chart("Unpacking a record", "µs", runs, lambda s: s / count * 1e6))
    yield Target("kafka-python's unpacking, against ours", found.ratio(_THEIRS, _OURS), at_least=2)


def _batch() -> bytes:
    builder = MemoryRecordsBuilder(magic=2, compression_type=0, batch_size=2**20)
    for number in range(_RECORDS_IN_BATCH):
        event = {"v": 1, "source": "bank", "op": "u", "at": 2**40, "keys": [f"{KEY}{number}"]}
        builder.append(2**40, None, json.dumps(event).encode())
    builder.close()
    return bytes(builder.buffer())


def _seconds(kind: Any, fetched: bytes) -> float:
    started = time.process_time()
    records = kind(0, TopicPartition("events", 0), MemoryRecords(fetched))
    while records:
        records.take(2000)
    return time.process_time() - started
