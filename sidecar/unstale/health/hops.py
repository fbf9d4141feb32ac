"""Tells the hop that is broken from those that only wait for it. Pure."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Any

from unstale.health.monitor import Answer, RedisFacts, feeds

# A worker says twice a second that it has caught up, and a sidecar beats four times.
_SILENT_S = 1.5


@dataclass
class Hop:
    hop: str
    state: str = "ok"
    """`ok`, `broken`, `waiting` for another hop, or `unwatched`."""
    detail: str = ""
    lag_seconds: float | None = None
    since: str | None = None

    def fail(
        self, detail: str, since_s: float | None, *, waits_for: tuple["Hop", ...] = ()
    ) -> None:
        cause = next((hop for hop in waits_for if hop.state == "broken"), None)
        self.state, self.detail = "waiting" if cause else "broken", detail
        if since_s is not None and not cause and 0 < since_s < 2**35:
            self.since = datetime.fromtimestamp(since_s, UTC).isoformat(timespec="seconds")


def report(answers: Mapping[str, Answer], topic: str, budget_s: float) -> dict[str, Any]:
    hops = {name: Hop(name) for name in ("database", "connector", "topic", "worker", "redis")}
    database, connector, kafka, worker, redis = hops.values()
    held: RedisFacts | None = None if answers["redis"].error else answers["redis"].facts
    ages = dict(held.watermark_ages) if held else {}
    known = [age for age in ages.values() if age is not None]
    is_fresh = bool(ages) and len(known) == len(ages) and max(known) <= budget_s
    beats = answers["database"].facts
    last_beat_s = min(beats.beats_ms.values()) / 1000 if beats and beats.beats_ms else None
    # Whatever broke, it did so soon after the last time that is known to have got through.
    good_s = held.now_ms / 1000 - max(known) if held and known else last_beat_s

    for hop in (redis, kafka, database, connector):
        answer = answers[hop.hop]
        if answer.error:
            since = good_s if good_s and not is_fresh else answer.failing_since
            hop.fail(answer.error, since, waits_for=(kafka,) * (hop is connector))
        elif answer.facts is None:
            hop.state = "unwatched"
    if connector.state == "ok":
        _judge_connectors(connector, answers["connector"].facts, topic, good_s, (database, kafka))
    if held is None:
        worker.state, worker.detail = "waiting", "it is seen only through Redis"
    else:
        redis.detail = f"{held.gauges['memory_bytes'] / 1e6:,.0f} MB in use"
        _judge_worker(worker, held, lags(answers), is_fresh, kafka)
    if kafka.state == "ok":
        kafka.detail = f"{topic}, {len(answers['topic'].facts)} partition(s)"

    if held and last_beat_s is not None and database.state == "ok":
        age = max(held.age_s(int(last_beat_s * 1000), beats.asked_at), 0)
        database.lag_seconds, database.detail = round(age, 3) if last_beat_s else None, "beating"
        if age > _SILENT_S and not is_fresh:
            database.fail(
                "no beat is being written; see the sidecar's log", last_beat_s, waits_for=(worker,)
            )
    if known:
        redis.lag_seconds = round(max(known), 3)
        upstream = (database.lag_seconds or 0) + (worker.lag_seconds or 0)
        connector.lag_seconds = round(max(max(known) - upstream, 0), 3)
    if held and not is_fresh and all(hop.state != "broken" for hop in hops.values()):
        silent = ", ".join(name for name, age in ages.items() if age is None or age > budget_s)
        detail = f"no beat of {silent or 'any source'} is getting through"
        causes = "it is stuck or behind, or captures no beat table"
        if database.state == "unwatched":
            causes += "; or the database is down, or nothing beats"
        connector.fail(f"{detail}: {causes}", good_s)
    return {
        "v": 1,
        "fresh": is_fresh,
        "budget": budget_s,
        "broken": [hop.hop for hop in hops.values() if hop.state == "broken"],
        "sources": {source: {"watermark_age": age} for source, age in ages.items()},
        "hops": [asdict(hop) for hop in hops.values()],
    }


def lags(answers: Mapping[str, Answer]) -> dict[int, int]:
    """Events without their last pass, by partition. With Redis down, by its last checkpoints."""
    ends, held = answers["topic"].facts or {}, answers["redis"].facts
    return {
        partition: max(ends[partition] - int(fields["offset"]), 0)
        for partition, fields in (held.checkpoints.items() if held else ())
        if partition in ends and "offset" in fields
    }


def _judge_connectors(
    hop: Hop,
    connectors: Mapping[str, Any],
    topic: str,
    good_s: float | None,
    causes: tuple[Hop, ...],
) -> None:
    ours = {name: held for name, held in connectors.items() if feeds(held, topic)}
    troubles = [
        f"{name} {held.trouble or 'is ' + other[0]}"
        for name, held in ours.items()
        if (other := [each for each in (held.state, *held.tasks) if each != "running"])
        or held.trouble
    ]
    hop.detail = f"{', '.join(ours)} running"
    others = [f"{name} {held.trouble}" for name, held in connectors.items() if held.trouble]
    hop.detail = "; ".join([hop.detail, *others])
    if troubles or not ours:
        hop.fail("; ".join(troubles) or f"no connector writes to {topic}", good_s, waits_for=causes)


def _judge_worker(
    hop: Hop, held: RedisFacts, behind: Mapping[int, int], is_fresh: bool, kafka: Hop
) -> None:
    oldest_ms = min(int(fields.get("caught_up_ms", 0)) for fields in held.checkpoints.values())
    hop.detail = f"{sum(behind.values()):,} events to go"
    if not oldest_ms:
        hop.fail("no worker has caught up with the topic in this Redis", None, waits_for=(kafka,))
        return
    hop.lag_seconds = round(max(held.age_s(oldest_ms, held.asked_at), 0), 3)
    if hop.lag_seconds > _SILENT_S and (not is_fresh or hop.lag_seconds > 3 * _SILENT_S):
        hop.fail(f"stopped or behind, with {hop.detail}", oldest_ms / 1000, waits_for=(kafka,))
