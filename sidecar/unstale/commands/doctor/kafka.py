"""Checks the topics of events, of Connect's offsets and of Debezium's schema history."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from unstale.access import KafkaAccess
from unstale.commands.doctor.findings import Check, Finding, unreachable
from unstale.connectors import Stream
from unstale.errors import UnstaleError
from unstale.kafka.history import TopicFacts, read_topics

_CENTURY_MS = 100 * 365 * 24 * 3600 * 1000  # Debezium itself writes the largest number, not -1.


@dataclass(frozen=True)
class TopicsInUse:
    events: Mapping[str, int]
    """Maps each topic of events to the highest partition that a connector writes to."""
    offsets: Sequence[str]
    histories: Sequence[str]

    @property
    def names(self) -> set[str]:
        return {name for name in (*self.events, *self.offsets, *self.histories) if "${" not in name}


def examine(
    access: KafkaAccess, streams: Sequence[Stream], events_topic: str, offsets_topic: str
) -> Iterator[Finding]:
    uses = _topics_in_use(streams, events_topic, offsets_topic)
    try:
        topics = read_topics(access, uses.names)
    except UnstaleError as error:
        yield unreachable("kafka", error, "UNSTALE_KAFKA")
        return
    yield from check_topics(uses, topics)
    written = {stream.destination[0] for stream in streams if stream.destination}
    for name in sorted(written & topics.keys()):
        yield _write(Check("topic.write", name), topics[name])


def _topics_in_use(streams: Sequence[Stream], events_topic: str, offsets_topic: str) -> TopicsInUse:
    events = {} if streams else {events_topic: 0}
    for stream in streams:
        topic, partition = stream.topic, stream.settings.get("partition", "")
        events[topic] = max(events.get(topic, 0), int(partition) if partition.isdecimal() else 0)
    connectors = [stream.connector for stream in streams]
    offsets = {offsets_topic, *(each.text("offsets.storage.topic") for each in connectors)}
    histories = {each.text("schema.history.internal.kafka.topic") for each in connectors}
    return TopicsInUse(events, sorted(offsets - {""}), sorted(histories - {""}))


def check_topics(uses: TopicsInUse, topics: Mapping[str, TopicFacts]) -> Iterator[Finding]:
    for kind, names, if_absent in (
        ("events", list(uses.events), "start the worker, which creates it"),
        ("offsets", uses.offsets, "give --offsets-topic the workers' offset.storage.topic"),
        ("history", uses.histories, "start the connector, which creates it"),
    ):
        for name in names:
            check, topic = Check(f"topic.{kind}", name), topics.get(name)
            if "${" in name:
                yield check.skipped("only Connect can resolve it", "write the name itself")
            elif topic is None:
                yield check.warning("Kafka shows no such topic", if_absent)
            elif not topic.settings:
                yield check.skipped("Kafka hides its settings", "allow DescribeConfigs on it")
            elif kind == "events":
                yield from check.or_ok(_events(check, topic, uses.events[name]), "not compacted")
            elif kind == "offsets":
                yield _offsets(check, topic)
            else:
                yield from check.or_ok(_history(check, topic), "not compacted, and kept for ever")
    for name, topic in sorted(topics.items()):
        yield _replication(Check("topic.replication", name), topic)


def _policies(topic: TopicFacts) -> set[str]:
    return {word.strip() for word in topic.settings.get("cleanup.policy", "").split(",")}


def _events(check: Check, topic: TopicFacts, partition: int) -> Iterator[Finding]:
    if "compact" in _policies(topic):
        yield check.error(
            "is compacted, which refuses or drops events", "set cleanup.policy=delete"
        )
    if partition >= topic.partitions:
        yield check.error(
            f"has no partition {partition}, so a connector blocks while it reports RUNNING",
            f"raise it to {partition + 1} partitions, or change the transform's partition",
        )


def _write(check: Check, topic: TopicFacts) -> Finding:
    """The broker lists an account's rights with the topic, so nothing has to be written."""
    grant = f"grant the sidecar's account Write on the topic {check.subject}"
    if topic.may_write is None:
        return check.skipped("the broker does not list this account's rights", grant)
    if topic.may_write:
        return check.ok("this account may write to it")
    return check.warning(
        "this account lacks Write; if it is the sidecar's, a migration of one table invalidates "
        "its whole source, and a table that does not flow stops the source's watermark",
        grant,
    )


def _offsets(check: Check, topic: TopicFacts) -> Finding:
    if _policies(topic) == {"compact"}:
        return check.ok("compacted")
    problem = "is not only compacted, so retention can delete a connector's position"
    return check.error(problem, "set cleanup.policy=compact")


def _history(check: Check, topic: TopicFacts) -> Iterator[Finding]:
    cost = "the connector cannot restart without all of it"
    if "compact" in _policies(topic):
        yield check.error(f"is compacted, and {cost}", "set cleanup.policy=delete")
    keeps_ms, keeps_bytes = (int(topic.settings.get(f"retention.{u}", -1)) for u in ("ms", "bytes"))
    if 0 <= keeps_ms < _CENTURY_MS or keeps_bytes >= 0:
        yield check.error(f"expires, and {cost}", "set retention.ms=-1 and retention.bytes=-1")


def _replication(check: Check, topic: TopicFacts) -> Finding:
    if topic.replicas < 2:
        problem = "has one replica, so it is lost with its broker"
        return check.warning(problem, "in production, use a replication factor of 3")
    if topic.in_sync < topic.replicas:
        problem = f"has only {topic.in_sync} of {topic.replicas} replicas in sync"
        return check.warning(problem, "look for a broker that is down or behind")
    return check.ok(f"{topic.replicas} replicas")
