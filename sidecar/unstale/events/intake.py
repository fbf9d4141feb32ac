"""Checks each event against what its sender may say, and unpacks the events of outbox rows."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from unstale import events
from unstale.events import BadEventError, Event, requests
from unstale.rules.matcher import Matcher
from unstale.rules.rule import Entity
from unstale.rules.sweeps import Sweep, everything_under, under
from unstale.rules.template import Template

_OF_THE_TRANSFORM = ("sweeps", "covers", "covers_digest", "beat", "epoch_shapes", "outbox")
_LOGGED = ("id", "correlation_id", "entity_type", "entity_id", "version")
_ANY_EPOCH = [Template("{key|any}")]


class Intake:
    """Each method raises BadEventError."""

    def __init__(
        self,
        sweep_prefixes: Iterable[str] = (),
        entities: Mapping[str, Entity] | None = None,
        epochs: Iterable[Template] = (),
    ) -> None:
        self.allowed = everything_under(sweep_prefixes)
        """Patterns that come from no rule may sweep only here."""
        self._entities = entities or {}
        declared = [
            *epochs,
            *(each for entity in self._entities.values() for each in entity.epochs),
        ]
        self._epoch_shapes = tuple(each.shape(lambda _: None) for each in declared)

    def read(self, value: bytes) -> Event:
        """Reads a record of the topic, to which both the transform and services write."""
        document = events.parse(value)
        if requests.is_request(document):
            return self.admit(document)
        return self.accept(events.check(document))

    def accept(self, event: Event) -> Event:
        """Takes an event that rules have made of a row."""
        if "epochs" in event:
            self._check_epochs(event, event.get("epoch_shapes") or ())
        failure = None
        for row in event.pop("outbox", None) or ():
            try:
                _merge(event, self._from_outbox(row["event"], row["prefixes"]))
            except BadEventError as error:
                failure = failure or error
        if failure:
            failure.rest = event
            raise failure
        return event

    def admit(self, document: Any) -> Event:
        """Takes an event from a service, and drops what only the transform may say."""
        if requests.is_request(document):
            event = requests.translate(document, self._entities)
        else:
            event = {k: v for k, v in events.check(document).items() if k not in _OF_THE_TRANSFORM}
        self._check_epochs(event, ())
        wildcards = [each[:-1] for each in event.get("patterns") or () if each.endswith("*")]
        event["sweeps"] = [
            each._asdict() for start in wildcards for each in under(start, self.allowed)
        ]
        return event

    def _from_outbox(self, text: str, prefixes: Sequence[str]) -> Event:
        try:
            event = self.admit(events.parse(text.encode()))
        except BadEventError as error:
            raise BadEventError(f"in the outbox row: {error}") from None
        for kind in events.NAMING:
            # After a loss, only these prefixes are widened.
            if not all(name.startswith(tuple(prefixes)) for name in event.get(kind) or ()):
                raise BadEventError(
                    f"in the outbox row: one of its {kind} lies outside the rule's prefixes; "
                    "add that prefix to the rule, and purge the name"
                )
        return event

    def _check_epochs(self, event: Event, shapes: Collection[str]) -> None:
        for key, version in (event.get("epochs") or {}).items():
            events.check_version(version, "an epoch's version")
            if not any(_matcher((*self._epoch_shapes, *shapes)).select([key.encode()])):
                raise BadEventError("an epoch's key is not declared; add it to UNSTALE_EPOCHS")


@lru_cache(maxsize=64)
def _matcher(shapes: tuple[str, ...]) -> Matcher:
    return Matcher([Sweep("key", shape, "") for shape in shapes], "")


def _merge(event: Event, inner: Event) -> None:
    for kind in ("tags", "keys", "patterns", "sweeps"):
        event[kind] = [*(event.get(kind) or ()), *(inner.get(kind) or ())]
    epochs = event["epochs"] = event.get("epochs") or {}
    for key, version in (inner.get("epochs") or {}).items():
        epochs[key] = max(version, epochs.get(key, version))
    event |= {name: inner[name] for name in _LOGGED if inner.get(name) is not None}


def preview(event: Event) -> Event:
    """Returns what a worker would make of the event, so far as that needs none of its settings.

    It acts as if every epoch were declared, and every `entityType` mapped to no further name. It
    raises BadEventError.
    """
    entities = {}
    for row in event.get("outbox") or ():
        with suppress(BadEventError):  # The intake says why.
            if isinstance(kind := events.parse(row["event"].encode()).get("entityType"), str):
                entities[kind] = Entity()
    return Intake(entities=entities, epochs=_ANY_EPOCH).accept(event)
