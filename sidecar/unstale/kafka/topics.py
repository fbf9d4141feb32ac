"""How topics are set up. It creates none."""

from collections.abc import Collection, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from kafka import errors
from kafka.admin import ConfigResource

from unstale.access import KafkaAccess
from unstale.kafka.clients import Clients

_SETTINGS = ("cleanup.policy", "retention.ms", "retention.bytes")


@dataclass(frozen=True)
class TopicFacts:
    partitions: int
    replicas: int
    """Of the partition that has fewest, as is `in_sync`."""
    in_sync: int
    settings: Mapping[str, str]
    """Empty if Kafka does not show them to this client."""


def read_topics(access: KafkaAccess, names: Collection[str]) -> dict[str, TopicFacts]:
    """Leaves out those that do not exist or may not be seen. Raises UnavailableError."""
    clients = Clients(access)
    with clients.translating(), closing(clients.admin()) as admin:
        return {
            topic["name"]: TopicFacts(
                partitions=len(partitions),
                replicas=min(len(each["replica_nodes"]) for each in partitions),
                in_sync=min(len(each["isr_nodes"]) for each in partitions),
                settings=_settings(admin, topic["name"]),
            )
            for topic in admin.describe_topics(sorted(names))
            if (partitions := topic["partitions"])
        }


def _settings(admin: Any, topic: str) -> dict[str, str]:
    resource = ConfigResource("topic", topic, list(_SETTINGS))
    try:
        reply = admin.describe_configs([resource], config_filter="all")
    except errors.TopicAuthorizationFailedError:
        return {}
    found = reply.get("topic", {}).get(topic, {})
    return {name: str(each["value"]) for name, each in found.items()}
