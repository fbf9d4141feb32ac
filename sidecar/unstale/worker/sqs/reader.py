"""Adds SQS messages and DynamoDB records to a batch, for the command and the function alike."""

from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from unstale.events import BadEventError, Event, dynamodb, envelopes
from unstale.worker import metrics
from unstale.worker.batch import Batch
from unstale.worker.passes import Passes, Place

NO_RULES = "a DynamoDB record came, and there are no rules; set UNSTALE_DYNAMODB_RULES to a file"


class Reader:
    """For one thread."""

    def __init__(self, passes: Passes, tables: dynamodb.Tables | None) -> None:
        self.passes, self.tables = passes, tables
        self._settled_bad: deque[str] = deque(maxlen=1000)

    def add_message(self, batch: Batch, message_id: str, body: str) -> bool:
        """Says whether it is valid."""
        place = {"message_id": message_id}
        try:
            document = envelopes.unwrap(body)
            # An EventBridge pipe forwards records as they are.
            is_record = dynamodb.is_record(document) and not envelopes.is_event(document)
            event = self._mapped(document) if is_record else self.passes.intake.admit(document)
        except BadEventError as error:
            is_repeat = message_id in self._settled_bad
            self.passes.add_bad(Batch() if is_repeat else batch, error, place)
            return False
        self._add(batch, event, place)
        return True

    def add_record(self, batch: Batch, sequence_number: str, record: Mapping[str, Any]) -> None:
        place = {"sequence_number": sequence_number}
        try:
            self._add(batch, self._mapped(record), place)
        except BadEventError as error:
            self.passes.add_bad(batch, error, place)
            # No queue keeps it for another try, so this is its plain keys' only chance.
            if self.tables:
                with suppress(BadEventError):
                    self._add(batch, self.tables.widened(record), place)

    def note_settled(self, bad_ids: Iterable[str]) -> None:
        """A bad message comes back until it is redriven, and need empty the cache only once."""
        self._settled_bad.extend(each for each in bad_ids if each not in self._settled_bad)

    def _mapped(self, record: Mapping[str, Any]) -> Event:
        if not self.tables:
            raise BadEventError(NO_RULES)
        return self.passes.intake.accept(self.tables.event(record))

    def _add(self, batch: Batch, event: Event, place: Place) -> None:
        self.passes.add(batch, event, place)
        metrics.EVENTS.inc()
