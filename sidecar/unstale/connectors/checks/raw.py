"""A connector whose own topics the worker reads. Its rules get the checks of the transform's."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from unstale.connectors.checks import capture, delivery, names, placeholders
from unstale.connectors.checks.finding import Finding
from unstale.connectors.checks.subject import Database, Subject
from unstale.connectors.document import TRANSFORM
from unstale.events.raw import source
from unstale.events.raw.source import JSON, JSON_NAMES, KEEPS_NULL, PREFIX

_AS_TRANSFORM = "transforms.unstale.raw."
_PLACEHOLDER = "unavailable.value.placeholder"
_DECLARED_TYPES_UNDO = ("string", "base64", "base64-url-safe")


def check(subject: Subject) -> Iterator[Finding]:
    if subject.transforms or not source.own_settings(subject.config):
        return
    twin = Subject(subject.path, subject.name, as_transform(subject.config))
    yield from _converters(subject, needs_old_rows=not all(map(twin.is_only_an_outbox, twin.rules)))
    for alias in subject.items("transforms"):
        if (kind := subject.get(f"transforms.{alias}.type")) and not kind.endswith("Router"):
            unsure = f"'{alias}' may drop or change records that the rules need"
            yield subject.warning(
                "transforms", f"{unsure}; remove it unless it spares their tables"
            )
    has_types = not source.has_schemas(subject.config)
    for shared in (capture.check, delivery.losses, names.check, placeholders.check):
        for found in shared(twin):
            if not (has_types and subject.word(found.setting) in _DECLARED_TYPES_UNDO):
                yield replace(
                    found,
                    setting=found.setting.replace(_AS_TRANSFORM, PREFIX),
                    message=found.message.replace(_AS_TRANSFORM, PREFIX),
                )


def as_transform(config: Mapping[str, str]) -> dict[str, str]:
    """The same connector, with its raw rules written as the transform's."""
    settings = source.rule_settings(config) | {
        "type": TRANSFORM,
        _PLACEHOLDER: config.get(_PLACEHOLDER, ""),
        # There is no beat to check, and checks pass over what a provider fills in.
        "beat.table": "${none:none}",
    }
    theirs = {key: value for key, value in config.items() if not key.startswith(PREFIX)}
    return theirs | {_AS_TRANSFORM + key: value for key, value in settings.items()}


def _converters(subject: Subject, *, needs_old_rows: bool) -> Iterator[Finding]:
    if not subject.get("value.converter"):
        unknown = "is not written out, so nothing shows that the records are JSON"
        yield subject.warning("value.converter", f"{unknown}; write {JSON}")
    if subject.get("key.converter") not in (None, "", *JSON_NAMES) and needs_old_rows:
        unread = "the worker reads only JSON keys, so a change without its old row widens"
        yield subject.warning("key.converter", f"{unread}; write {JSON}")
    if source.has_schemas(subject.config):
        if subject.word(KEEPS_NULL) != "false":
            unsure = "a NULL arrives as its column's default, so that value widens a name"
            yield subject.warning(KEEPS_NULL, f"{unsure}; write false")
    elif (
        needs_old_rows
        and subject.database is Database.POSTGRES
        and subject.word(f"{PREFIX}before.image") != "full"
    ):
        yield subject.warning(
            f"{PREFIX}before.image",
            "without schemas any old value outside the key may be invented, and widens; "
            "give the tables REPLICA IDENTITY FULL and write full",
        )
