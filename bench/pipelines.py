"""The ways from a changed customer to its deleted key: the usual ones, and ours."""

import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Literal, NamedTuple

from bench.rig import Rig
from stack import StackError, connectors
from stack.caches import await_applied
from stack.daemons import Daemon, eventually
from stack.topics import Topic

KEY, TAG = "cust:dashboard:", "cust:"

_RULES = "transforms.unstale.rules"
_TUNING = ("poll.interval.ms", "max.batch.size", "max.queue.size", "producer.override.")
_FILL = """
for id = tonumber(ARGV[1]), tonumber(ARGV[2]) do
  redis.call('SET', ARGV[3] .. id, 'cached')
  if ARGV[4] then redis.call('SADD', ARGV[4] .. id, ARGV[3] .. id) end
end"""


class Pipeline(NamedTuple):
    title: str
    form: Literal["tag", "key"]
    """Whether it finds a key through its tag set, or knows its name."""
    is_ours: bool = False
    is_tuned: bool = True
    changes: Mapping[str, str] = {}
    """These replace settings of its connector."""

    @contextmanager
    def running(self, rig: Rig, **settings: str) -> Iterator[Daemon | None]:
        """Gives the sidecar, if it has one. `settings` are the sidecar's."""
        with self.connector(rig) as topic:
            if self.is_ours:
                with rig.daemon(topic, "run", **settings) as sidecar:
                    await_vouching(rig, topic)
                    yield sidecar
            else:
                rig.usual.read(topic.name, self.form)
                yield None
                rig.usual.rest()

    @contextmanager
    def connector(self, rig: Rig) -> Iterator[Topic]:
        """A new one, with a topic of its own."""
        rig.database.execute("VACUUM customer_ref")
        rig.stack.start("kafka", "connect")
        name = rig.new_topic().name
        topic = Topic(rig.settings["UNSTALE_KAFKA"], name)
        if not self.is_ours:
            topic.name += ".public.customer_ref"
        topic.create()
        with self._connector(rig, name):
            yield topic

    def fill(self, server: Any, customers: range) -> None:
        names = [KEY, f"tag:{TAG}"] if self.form == "tag" else [KEY]
        for first in customers[::20_000]:
            server.eval(_FILL, 0, first, min(first + 19_999, customers[-1]), *names)

    def _connector(self, rig: Rig, name: str) -> AbstractContextManager[None]:
        template = {"tag": TAG, "key": KEY}[self.form] + "{customer_id}"
        rule = {"table": "public.customer_ref", f"{self.form}s": template}
        changes = {_RULES: "customer"} | {f"{_RULES}.customer.{k}": v for k, v in rule.items()}
        tables = {"table.include.list": "public.customer_ref,public.unstale_beat"}
        config = connectors.like_the_demo(name, {**changes, **tables, **self.changes})
        if not self.is_ours:
            config = {k: v for k, v in config.items() if not k.startswith("transforms")}
            config |= {"table.include.list": rule["table"], "snapshot.mode": "no_data"}
        if not self.is_tuned:
            config = {k: v for k, v in config.items() if not k.startswith(_TUNING)}
            config["poll.interval.ms"] = "100"
        return connectors.running(rig.settings, config)


USUAL_TAG = Pipeline("Usual, a tag script for each event", "tag", is_tuned=False)
USUAL_KEY = Pipeline("Usual, 500 keys for each DEL", "key", is_tuned=False)
TUNED_KEY = Pipeline("Usual DEL, with our connector settings", "key")
OURS_TAG = Pipeline("unstale, by tag", "tag", is_ours=True)
OURS_KEY = Pipeline("unstale, by key", "key", is_ours=True)
OURS_BULK = OURS_KEY._replace(
    title="unstale, by key, with bulk", changes={f"{_RULES}.customer.bulk": "1000"}
)


def await_vouching(rig: Rig, topic: Topic) -> None:
    """Until the sweep with which a new source starts is over, and its beats arrive."""
    eventually(lambda: rig.redis.exists("unstale:v1:covers", "unstale:v1:w:bank") == 2, 60)
    await_applied(rig.redis, topic)


def seconds_until(server: Any, keys_left: int) -> float:
    """Not counting leases, which unlike what the benchmarks cache have a TTL."""

    def lasting() -> int:
        counts = server.info("keyspace").get("db0", {})
        return int(counts.get("keys", 0) - counts.get("expires", 0))

    started = time.perf_counter()
    while lasting() > keys_left:
        if time.perf_counter() - started > 300:
            raise StackError(f"{lasting() - keys_left:,} keys were left after five minutes.")
        time.sleep(0.01)
    return time.perf_counter() - started


def lasting_keys(server: Any) -> list[bytes]:
    """All but the leases, which come and go."""
    return [key for key in server.scan_iter() if server.ttl(key) == -1]
