"""`handler` is the Lambda function for SQS and DynamoDB Streams. It calls no AWS API."""

import os
import time
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple, Protocol

import structlog

from unstale.daemon import process
from unstale.errors import InputError, UnavailableError
from unstale.events import dynamodb
from unstale.settings import Settings, dynamodb_rules, loading
from unstale.store.client import Store
from unstale.vitals import Vitals
from unstale.worker.batch import Batch
from unstale.worker.janitor import LambdaJanitor
from unstale.worker.messages import NO_RULES, Message, MessageReader

__all__ = ["handler"]

_log = structlog.get_logger()
_REDIS_TIMEOUT_S = 2
_RESERVE_S = _REDIS_TIMEOUT_S + 0.5
_RETRY_S = 0.25
_RECORDS_PER_PART = 100
_WRONG_TRIGGER = "the function takes records of SQS or DynamoDB Streams; check its trigger"


class _Context(Protocol):
    def get_remaining_time_in_millis(self) -> int: ...


def handler(event: object, context: _Context) -> dict[str, list[dict[str, str]]]:
    """Its event source mappings need `ReportBatchItemFailures`. Settings come from `UNSTALE_*`.

    `{"Records": []}` only finishes sweeps and drains. A wrong setting or trigger raises
    InputError, so that Lambda keeps the whole batch.
    """
    remaining_s = context.get_remaining_time_in_millis() / 1000
    deadline = time.monotonic() + remaining_s - min(_RESERVE_S, remaining_s / 4)
    if not isinstance(event, dict) or not isinstance(event.get("Records"), list):
        raise InputError(_WRONG_TRIGGER)
    failed = _function().invoke(event["Records"], deadline)
    return {"batchItemFailures": [{"itemIdentifier": each} for each in failed]}


@cache
def _function() -> "_Function":
    process.configure_log()
    return _Function(loading.load({}, os.environ, ["redis_url"]))


class _Part(NamedTuple):
    """These records share their passes. Parts let a large batch keep what it had time for."""

    batch: Batch
    ids: list[str]
    bad: list[Message]


class _Function:
    def __init__(self, settings: Settings) -> None:
        store = partial(Store, settings.redis_url, settings.layout, _REDIS_TIMEOUT_S)
        self._janitor = LambdaJanitor(store())
        self._reader = MessageReader(
            settings.passes(store(), self._janitor.wake),
            dynamodb_rules.read(settings.dynamodb_rules),
        )
        self._vitals = Vitals("function")

    def invoke(self, records: Sequence[Any], deadline: float) -> list[str]:
        """Returns the ids of the records that must come again."""
        passes = self._reader.passes
        due = time.monotonic() + passes.settle_s
        starts = range(0, len(records), _RECORDS_PER_PART)
        parts = [self._read(records[first : first + _RECORDS_PER_PART]) for first in starts]
        # Once the last pass is due, the first would only take its time.
        self._count_passed(passes.first, parts, min(due, deadline))
        done = 0
        if parts and due >= deadline:
            _log.error("no time for the last pass; raise the timeout, or lower UNSTALE_SETTLE")
        elif parts:
            time.sleep(max(0.0, due - time.monotonic()))
            done = self._count_passed(passes.last, parts, deadline)
        bad = [each for part in parts[:done] for each in part.bad]
        self._reader.note_settled(bad)
        if unfinished := [each for part in parts[done:] for each in part.ids]:
            _log.warning("out of time; these records will come again", count=len(unfinished))
        else:
            self._janitor.work_until(deadline)
        return [each.id for each in bad] + unfinished

    def _read(self, records: Sequence[Any]) -> _Part:
        ids, messages, changes = [], [], []
        for record in records:
            match record:
                case {"eventSource": "aws:sqs", "messageId": str(name)}:
                    messages.append(Message(name, str(record.get("body"))))
                case {"dynamodb": {"SequenceNumber": str(name)}} if dynamodb.is_record(record):
                    if not self._reader.tables:
                        raise InputError(NO_RULES)
                    changes.append(record)
                case _:
                    raise InputError(_WRONG_TRIGGER)
            ids.append(name)
        batch, bad = self._reader.read_messages(messages)
        # A bad change is not reported: Lambda would stop its whole shard there, for up to a day.
        batch.merge(self._reader.read_stream(changes))
        return _Part(batch, ids, bad)

    def _count_passed(
        self, make_pass: Callable[[Batch], None], parts: Sequence[_Part], deadline: float
    ) -> int:
        """Waits an outage out here, since each return to SQS counts towards its redrive policy."""
        passed = failures = 0
        while passed < len(parts) and time.monotonic() < deadline:
            try:
                make_pass(parts[passed].batch)
            except UnavailableError as error:
                self._vitals.failed(error)
                # The first failure is often a connection that closed while the function was frozen.
                time.sleep(_RETRY_S if failures else 0)
                failures += 1
            else:
                self._vitals.reached("Redis")
                passed += 1
        return passed
