"""Whether Connect runs our transform, on every record as Debezium made it."""

from collections.abc import Iterator
from difflib import SequenceMatcher, get_close_matches

from unstale.connectors.checks.finding import Finding
from unstale.connectors.checks.subject import Subject
from unstale.connectors.document import TRANSFORM
from unstale.events.raw.source import PREFIX as RAW
from unstale.events.raw.source import own_settings

_OWN_KEYS = ("unstale.owner",)
_TRANSFORM_SETTINGS = ("source", "topic", "partition", "before.image", "beat.table", "rules")
_KEEP_THE_VALUE = ("RegexRouter", "TimestampRouter", "InsertHeader", "DropHeaders")


def check(subject: Subject) -> Iterator[Finding]:
    yield from _classes(subject)
    yield from _strays(subject)
    chain = subject.items("transforms")
    for alias in subject.transforms:
        if alias in chain:
            yield from _neighbours(subject, alias, chain)
        if subject.config.get(f"transforms.{alias}.predicate"):
            yield subject.warning(
                f"transforms.{alias}.predicate",
                "a record that it turns away invalidates nothing and reaches Kafka with its row; "
                "remove it",
            )
    if subject.transforms and subject.database is None and subject.get("connector.class"):
        yield subject.warning(
            "connector.class",
            "is none of Debezium's relational connectors that unstale knows, so its settings go "
            "unchecked and each record may widen every rule; check the spelling",
        )


def _classes(subject: Subject) -> Iterator[Finding]:
    for alias in subject.items("transforms"):
        if not subject.config.get(setting := f"transforms.{alias}.type"):
            has_rules = f"transforms.{alias}.rules" in subject.config
            remedy = f"write {TRANSFORM}" if has_rules else "name its class, or unlist it"
            yield subject.error(setting, f"is missing, though transforms lists '{alias}'; {remedy}")
    for setting in subject.config:
        if setting.startswith("transforms.") and setting.endswith(".type"):
            written = subject.word(setting) or ""
            resembles = written == "invalidate" or written.startswith("unstale.")
            resembles = resembles or _is_near(written, TRANSFORM.lower())
            if resembles and subject.config[setting] != TRANSFORM:
                yield subject.error(setting, f"unknown class; the nearest is {TRANSFORM}")


def _strays(subject: Subject) -> Iterator[Finding]:
    """Settings meant for us that Connect would hand to nobody."""
    prefixes = [f"transforms.{alias}." for alias in subject.transforms]
    typed = tuple(key.removesuffix("type") for key in subject.config if key.endswith(".type"))
    for key in subject.config:
        if key in _OWN_KEYS or key.startswith((RAW, *typed)):
            continue
        head, _, rest = key.partition(".")
        alias, _, setting = rest.partition(".")
        if _is_meant_for_us(head.lower(), rest.lower()):
            usual = RAW if own_settings(subject.config) else "transforms.unstale."
            prefix = prefixes[0] if prefixes else usual
            known = {"owner": _OWN_KEYS[0]} | {each: prefix + each for each in _TRANSFORM_SETTINGS}
            nearest = known[get_close_matches(rest.lower(), known, 1, 0)[0]]
            meant = prefix + rest if rest.startswith("rules.") else nearest
            yield subject.error(key, f"unknown setting; the nearest is {meant}")
        elif setting and _is_near(head.lower(), "transforms"):
            for ours in get_close_matches(alias.lower(), subject.transforms, 1, 0.75):
                meant = f"transforms.{ours}.{setting}"
                yield subject.error(key, f"unknown setting; the nearest is {meant}")


def _is_meant_for_us(head: str, rest: str) -> bool:
    """Another plugin's `stale.timeout` starts much like a setting of ours, and is none."""
    if head == "unstale":
        return True
    words = ("owner", *_TRANSFORM_SETTINGS)
    return _is_near(head, "unstale") and (rest.startswith("rules.") or rest in words)


def _neighbours(subject: Subject, ours: str, chain: list[str]) -> Iterator[Finding]:
    place = chain.index(ours)
    for alias in chain[:place]:
        kind = subject.get(f"transforms.{alias}.type")
        if not kind:
            continue
        early = f"'{alias}' runs before '{ours}', which needs each record as Debezium made it"
        is_unsure = kind.endswith(_KEEP_THE_VALUE) or f"transforms.{alias}.predicate" in (
            subject.config
        )
        report = subject.warning if is_unsure else subject.error
        yield report("transforms", f"{early}; remove it, or give it a connector of its own")
    for alias in chain[place + 1 :]:
        if alias not in subject.transforms:
            late = (
                f"'{alias}' runs after '{ours}', so it sees events and may change or misroute them"
            )
            yield subject.warning("transforms", f"{late}; remove it unless that is meant")


def _is_near(written: str, word: str) -> bool:
    matcher = SequenceMatcher(None, written, word)
    return matcher.real_quick_ratio() >= 0.8 and matcher.ratio() >= 0.8
