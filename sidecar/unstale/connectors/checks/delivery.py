"""Whether every change leaves the connector, in order, as an event that the worker can read."""

import re
from collections.abc import Iterator

from unstale.connectors.checks.finding import Finding
from unstale.connectors.checks.subject import Database, Subject
from unstale.events.raw.source import JSON, JSON_NAMES

_OPERATIONS = {"c": "inserts", "u": "updates", "d": "deletes"}
_WITHOUT_TRUNCATES = (Database.DB2, Database.SQL_SERVER)
_PRODUCER = "producer.override."
_SLOT = re.compile("[a-z0-9_]{1,63}")


def check(subject: Subject) -> Iterator[Finding]:
    if not subject.transforms:
        return
    yield from _converter(subject)
    if (subject.get("tasks.max") or "").lstrip("+0") not in ("", "1"):
        yield subject.error(
            "tasks.max", "a source is one ordered stream; write 1, and add connectors to scale"
        )
    yield from _order(subject)
    yield from losses(subject)


def losses(subject: Subject) -> Iterator[Finding]:
    """Ways in which a change never reaches Kafka, in whichever form it would."""
    if subject.word("errors.tolerance") == "all":
        lost = "drops a change that cannot be sent, and its keys stay stale"
        yield subject.error("errors.tolerance", f"{lost}; write none")
    if subject.get(setting := f"{_PRODUCER}acks") in ("0", "1"):
        yield subject.error(setting, "a broker's failure can lose events unnoticed; write all")
    if subject.database:
        yield from _operations(subject)
        yield from _debezium(subject)
    if subject.database is Database.POSTGRES:
        yield from _postgres(subject)


def _order(subject: Subject) -> Iterator[Finding]:
    setting = f"{_PRODUCER}max.in.flight.requests.per.connection"
    is_idempotent = subject.word(f"{_PRODUCER}enable.idempotence") in (None, "true")
    if (subject.number(setting, 1) or 1) > 1 and not is_idempotent:
        # Only a warning: the worker's own properties may turn idempotence on.
        remedy = f"write 1, or set {_PRODUCER}enable.idempotence=true"
        yield subject.warning(setting, f"a retry can let a beat overtake a change; {remedy}")


def _converter(subject: Subject) -> Iterator[Finding]:
    converter, schemas = subject.get("value.converter"), "value.converter.schemas.enable"
    remedy = f"write {JSON}, with {schemas}=false"
    if converter == "":
        # Connect hands a converter the connector's settings only if the connector names its class.
        unknown = "is not set, so Connect's worker decides how events are written"
        yield subject.warning("value.converter", f"{unknown}; {remedy}")
    elif converter not in (None, *JSON_NAMES):
        yield subject.error("value.converter", f"events must be plain JSON; {remedy}")
    if subject.word(schemas, "true" if converter and "Json" in converter else "false") not in (
        None,
        "false",
    ):
        wrapped = "each event would be wrapped in a schema and become a dead letter"
        yield subject.error(schemas, f"{wrapped}; write false")


def _operations(subject: Subject) -> Iterator[Finding]:
    setting = "skipped.operations"
    skipped = [each.lower() for each in subject.items(setting, "t")]
    templated = [named for named in subject.rules if not subject.is_only_an_outbox(named)]
    needs_truncates = bool(templated) or not subject.rules
    if "t" in skipped and needs_truncates and subject.database not in _WITHOUT_TRUNCATES:
        how = "" if subject.config.get(setting) else " by default"
        yield subject.error(
            setting, f"truncates are skipped{how}, and would leave every key stale; write none"
        )
    for code, changes in _OPERATIONS.items():
        rules = templated if code == "d" else subject.rules
        if code in skipped and any(code in named.rule.ops for named in rules):
            yield subject.error(setting, f"skips {changes}, which a rule needs; write none")
        elif code in skipped and code == "u":
            yield subject.warning(setting, "skips updates, and so every beat; write none")


def _debezium(subject: Subject) -> Iterator[Finding]:
    setting = "event.processing.failure.handling.mode"
    if subject.word(setting) in ("warn", "skip", "ignore"):
        lost = "drops a change that cannot be read, and its keys stay stale"
        yield subject.error(setting, f"{lost}; write fail")
    setting = "inconsistent.schema.handling.mode"
    if subject.word(setting) in ("warn", "skip"):
        lost = "drops the changes of a table whose schema is unknown"
        yield subject.error(setting, f"{lost}; write fail")
    if subject.word("snapshot.mode") == "initial_only":
        yield subject.error("snapshot.mode", "no change is ever streamed; write when_needed")
    batch, queue = subject.number("max.batch.size", 2048), subject.number("max.queue.size", 8192)
    if batch and queue and queue <= batch:
        yield subject.error("max.queue.size", f"is {queue}; raise it above max.batch.size, {batch}")


def _postgres(subject: Subject) -> Iterator[Finding]:
    if (slot := subject.get("slot.name")) and not _SLOT.fullmatch(slot):
        remedy = "write at most 63 lower-case letters, digits and underscores"
        yield subject.error("slot.name", f"Postgres refuses this name; {remedy}")
    if subject.word("slot.drop.on.stop") == "true":
        lost = "loses the changes made while the connector restarts"
        yield subject.error("slot.drop.on.stop", f"{lost}; write false")
    if subject.word("plugin.name", "decoderbufs") == "decoderbufs":
        yield subject.warning(
            "plugin.name",
            "decoderbufs, the default, must be installed on the server and sends no truncates; "
            "write pgoutput",
        )
