"""Reads what a sentinel or a cluster's node says of the primaries.

A ValueError means that the router should ask another.
"""

import re
from typing import Any

from unstale.transport.wire import Command

SlotMap = tuple[list[int], list[str]]
"""A slot map lists the first slot of each range, and each range's primary."""

OF_CLUSTER: list[Command] = [("CLUSTER", "INFO"), ("CLUSTER", "SLOTS")]


def from_sentinel(reply: Any, service: str, told_by: str) -> SlotMap:
    if isinstance(reply, Exception):
        is_unknown = "No such master" in str(reply)
        raise ValueError(f"this sentinel knows no service {service}" if is_unknown else reply)
    facts = reply if isinstance(reply, dict) else dict(zip(reply[::2], reply[1::2], strict=True))
    primary = address(facts[b"ip"].decode(), int(facts[b"port"]), told_by=told_by)
    if b"_down" in facts[b"flags"] or not primary:
        raise ValueError(f"this sentinel cannot reach the primary of {service}")
    return [0], [primary]


def from_cluster(info: Any, slots: Any, *, told_by: str) -> tuple[SlotMap, list[str]]:
    """Returns the slot map and every node, since a replica may be the only one left to ask."""
    for reply in (info, slots):
        if isinstance(reply, Exception):
            raise ValueError(reply)
    if b"cluster_state:ok" not in info or not slots:
        raise ValueError("this node says that the cluster is down")
    shards = {
        first: [address((node[0] or b"").decode(), node[1], told_by=told_by) for node in nodes]
        for first, _, *nodes in sorted(slots, key=lambda each: each[0])
    }
    primaries = [nodes[0] for nodes in shards.values()]
    if not all(primaries):
        raise ValueError("a primary announces no host; set its cluster-announce-hostname")
    return (list(shards), primaries), [node for nodes in shards.values() for node in nodes if node]


def address(host: str, port: int, *, told_by: str) -> str:
    """Returns `host:port`, or nothing for the unknown host `?`. No host means `told_by`'s own."""
    if not re.fullmatch(r"[\w.:-]*", host):
        return ""
    host = f"[{host}]" if ":" in host else host or told_by.rpartition(":")[0]
    return f"{host}:{port}"
