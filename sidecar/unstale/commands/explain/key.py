"""Gathers all that Redis, the rules and the topic say about one key. Never its value."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from unstale.cache.link import KeyRequest
from unstale.cache.policy import Policy
from unstale.commands.explain import guarded, rules
from unstale.commands.explain.guarded import Stored, Verdict
from unstale.commands.explain.inspection import Inspection
from unstale.commands.explain.past import Past, look_back
from unstale.commands.explain.rules import Reach, Transform
from unstale.commands.tail.work import Interest
from unstale.errors import UnavailableError
from unstale.events.intake import Intake
from unstale.kafka.history import History


@dataclass(frozen=True)
class Question:
    key: str
    tags: Sequence[str]
    """That the asker knows of. An invalidation empties the sets that would have told."""
    budget_s: float
    version: str
    look_back: int


@dataclass(frozen=True)
class Plain:
    cached: bool
    type: str | None
    ttl_s: float | None
    tags: list[str]
    """Whose sets hold the key, whether or not it exists."""
    tags_are_complete: bool


@dataclass
class Explanation:
    key: str
    plain: Plain
    entry: Stored | None
    other_versions: list[str]
    holds: dict[str, int]
    read: Verdict
    rules_from: str | None
    """`files`, `redis`, or None if neither has any."""
    rules: list[Reach]
    unreached_tags: list[str]
    past: Past | None = None
    kafka_error: str | None = None

    def report(self) -> dict[str, Any]:
        report = {"v": 1, **asdict(self)}
        if self.past:
            report["past"]["last"] = [
                seen.report() | {"applied": is_applied} for seen, is_applied in self.past.last
            ]
        return report


def explain(
    question: Question,
    redis: Inspection,
    history: History,
    intake: Intake,
    transforms: Collection[Transform],
) -> Explanation:
    """Raises UnavailableError for Redis. Without Kafka, only `past` is missing."""
    key = question.key
    spellings = list(rules.in_files(transforms) if transforms else rules.announced(redis.covers()))
    want = KeyRequest(key, question.tags, Policy().changed({"version": question.version}).version)
    seen = redis.snapshot(key, want.entry, want.stamps)
    entry = guarded.describe(key, seen)
    keys = {key, *(entry.inner_keys if entry else ())}
    tags = {*question.tags, *(entry.tags if entry else ())}

    kind, ttl_ms = redis.plain(key)
    holding, is_complete = redis.tags_holding(key, [*tags, *rules.likely_tags(spellings, key)])
    ttl_s = None if ttl_ms is None else ttl_ms / 1000
    tags.update(holding)
    reaches = rules.reaching(spellings, keys, tags)
    found = Explanation(
        key=key,
        plain=Plain(kind is not None, kind, ttl_s, holding, is_complete),
        entry=entry,
        other_versions=[] if seen.is_stored else redis.versions(key),
        holds=seen.holds,
        read=guarded.judge(seen, want.stamps, question.budget_s),
        rules_from="files" if transforms else "redis" if spellings else None,
        rules=reaches,
        unreached_tags=sorted(tags - {each.name for each in reaches if each.kind == "tag"}),
    )
    try:
        its_stamps = entry.stamps if entry else {}
        found.past = look_back(
            history, intake, redis, Interest(tags, keys), its_stamps, question.look_back
        )
    except UnavailableError as error:
        if error.service != "Kafka":
            raise
        found.kafka_error = str(error)
    return found
