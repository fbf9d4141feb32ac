"""Reads SQS's messages and DynamoDB's records, for `unstale sqs` and the Lambda function alike."""

from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from unstale.events import BadEventError, Event, dynamodb, envelopes
from unstale.worker.batch import Batch
from unstale.worker.batching import Decoder
from unstale.worker.decisions import Place
from unstale.worker.passes import Passes

NO_RULES = "a DynamoDB record came, and there are no rules; set UNSTALE_DYNAMODB_RULES to a file"

StreamRecord = Mapping[str, Any]


class Message(NamedTuple):
    id: str
    body: str
    receipt: str = ""
    """SQS needs it to hide or delete the message. It is empty under Lambda, which does both."""


class MessageReader:
    """Only one thread may use an instance."""

    def __init__(self, passes: Passes, tables: dynamodb.Tables | None) -> None:
        self.passes, self.tables = passes, tables
        self._settled_bad: deque[str] = deque(maxlen=1000)

    def read_messages(self, messages: Iterable[Message]) -> tuple[Batch, list[Message]]:
        """Returns the batch, and those of the messages that are not valid events."""
        decoder = Decoder[Message](
            self._decode_message,
            locate=lambda message: {"message_id": message.id},
            is_repeat=lambda message: message.id in self._settled_bad,
        )
        decoded = self.passes.read(messages, decoder)
        return decoded.batch, [message for message, _ in decoded.rejected]

    def read_stream(self, records: Iterable[StreamRecord]) -> Batch:
        """A bad record widens its table, for no queue keeps it for another try."""
        decoded = self.passes.read(records, Decoder(self._decode_record, _locate_record))
        bad = [record for record, _ in decoded.rejected if dynamodb.names_its_table(record)]
        widening = Decoder(lambda record: self._tables().widened(record), _locate_record)
        decoded.batch.merge(self.passes.read(bad, widening).batch)
        return decoded.batch

    def note_settled(self, bad: Iterable[Message]) -> None:
        """A bad message comes back until it is redriven, and need empty the cache only once."""
        self._settled_bad.extend(each.id for each in bad if each.id not in self._settled_bad)

    def _decode_message(self, message: Message) -> Event:
        document = envelopes.unwrap(message.body)
        # An EventBridge pipe forwards DynamoDB's records as they are.
        if dynamodb.is_record(document) and not envelopes.is_event(document):
            return self._decode_record(document)
        return self.passes.intake.admit(document)

    def _decode_record(self, record: StreamRecord) -> Event:
        return self.passes.intake.accept(self._tables().event(record))

    def _tables(self) -> dynamodb.Tables:
        if not self.tables:
            raise BadEventError(NO_RULES)
        return self.tables


def _locate_record(record: StreamRecord) -> Place:
    return {"sequence_number": record["dynamodb"]["SequenceNumber"]}
