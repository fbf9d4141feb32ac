"""What tests and benchmarks put in Redis, and wait for there."""

import secrets
from collections.abc import Iterable
from typing import Any

from stack.daemons import eventually
from stack.topics import Topic

_FILL_TAG = """
for i = tonumber(ARGV[2]), tonumber(ARGV[3]) do
  redis.call('SET', ARGV[1] .. i, 'cached')
  redis.call('SADD', KEYS[1], ARGV[1] .. i)
end"""


def put(server: Any, *keys: str, tags: Iterable[str] = ()) -> None:
    """Caches plain keys as an application that knows nothing of unstale would."""
    for key in keys:
        server.set(key, "cached")
        for tag in tags:
            server.sadd(f"tag:{tag}", key)


def put_many(server: Any, tag: str, count: int) -> None:
    for first in range(0, count, 20_000):
        server.eval(_FILL_TAG, 1, f"tag:{tag}", f"{tag}:", first, min(count, first + 20_000) - 1)


def plain_keys(server: Any) -> set[str]:
    return {key for key in server.scan_iter(count=10_000) if not key.startswith("unstale:")}


def await_gone(server: Any, *keys: str, timeout_s: float = 30) -> None:
    eventually(lambda: not server.exists(*keys), timeout_s)


def checkpoint(server: Any, topic: Topic, partition: int = 0) -> int:
    return int(server.hget(f"unstale:v1:checkpoint:{topic.name}:{partition}", "offset") or -1)


def await_applied(server: Any, topic: Topic, partition: int = 0, timeout_s: float = 60) -> None:
    """Until all that the topic holds has had its last pass, and no sweep or drain is left."""
    end = topic.end(partition)
    eventually(lambda: checkpoint(server, topic, partition) >= end, timeout_s)
    eventually(lambda: not server.exists("unstale:v1:sweeps", "unstale:v1:drains"), timeout_s)


def await_watermark(server: Any, source: str = "bank") -> None:
    """Waits until every commit so far has had its last pass."""
    seconds, microseconds = server.time()
    now_ms = seconds * 1000 + microseconds // 1000
    eventually(lambda: int((server.get(f"unstale:v1:w:{source}") or "0").split()[0]) > now_ms, 90)


def assert_flowing(server: Any, topic: Topic, partition: int = 0) -> None:
    key = f"canary:{secrets.token_hex(4)}"
    put(server, key)
    topic.publish([{"v": 1, "keys": [key]}], partition)
    await_gone(server, key, timeout_s=60)


def calls(server: Any, command: str) -> int:
    return int(server.info("commandstats").get(f"cmdstat_{command}", {}).get("calls", 0))
