"""A deployment is a topic and a Redis database, which a worker of any tree can serve."""

import json
import secrets
from contextlib import closing, contextmanager

import redis
from kafka import KafkaProducer

from stack.daemons import Daemon, eventually
from stack.topics import Topic
from tests.released.trees import FILES

COVERS = [
    {"kind": "tag", "shape": "acct:*", "prefix": "acct:", "rule": "r"},
    {"kind": "key", "shape": "summary:*", "prefix": "summary:", "rule": "r"},
]


class Deployment:
    def __init__(self, settings, database, folder):
        self.redis_url = f"{settings['UNSTALE_REDIS_URL'].rpartition('/')[0]}/{database}"
        self.redis = redis.Redis.from_url(self.redis_url, decode_responses=True)
        self.redis.config_set("maxmemory", 0)  # An earlier test may have left Redis full.
        self.redis.flushdb()
        self.topic = Topic(settings["UNSTALE_KAFKA"])
        self.topic.create()
        self.variables = {
            "UNSTALE_KAFKA": self.topic.servers,
            "UNSTALE_TOPIC": self.topic.name,
            "UNSTALE_REDIS_URL": self.redis_url,
            "UNSTALE_CONNECT_URL": settings["UNSTALE_CONNECT_URL"],
            "UNSTALE_CONFIG": str(FILES / "worker.toml"),
        }
        self._folder, self._beats, self._last_offsets = folder, 0, {}
        self._producer = KafkaProducer(
            bootstrap_servers=self.topic.servers, enable_idempotence=False, linger_ms=0
        )

    def close(self):
        self._producer.close()
        self.redis.close()

    @contextmanager
    def served_by(self, tree, command="worker", **variables):
        """Starts a worker in a new group, so that only a checkpoint can tell it where to resume."""
        variables |= self.variables | tree.variables | {"UNSTALE_GROUP": secrets.token_hex(4)}
        daemon = Daemon(tree.command_line(command), variables, self._folder)
        try:
            yield daemon
        finally:
            daemon.kill()
            print(daemon.log.read_text()[-3000:])

    def publish(self, event, topic=None):
        topic = (topic or self.topic).name
        sent = self._producer.send(topic, json.dumps(event).encode(), partition=0)
        self._last_offsets[topic] = sent.get(30).offset

    def publish_beat(self):
        """Publishes the next beat of the source `bank`, and returns its time."""
        self._beats += 1
        beat = {"seq": self._beats, "ms": self.now_ms()}
        self.publish({"v": 1, "source": "bank", "tags": [], "beat": beat, "covers": COVERS})
        return beat["ms"]

    def await_checkpoints(self):
        """Waits until everything that was published has had its last pass."""

        def behind():
            return [
                topic
                for topic, last in self._last_offsets.items()
                if int(self.redis.hget(f"unstale:v1:checkpoint:{topic}:0", "offset") or 0) <= last
            ]

        eventually(lambda: not behind())

    def await_applied(self):
        """Waits for the checkpoints, and then for the sweeps that the events asked for."""
        self.await_checkpoints()
        eventually(lambda: not self.redis.exists("unstale:v1:sweeps", "unstale:v1:drains"))

    def now_ms(self):
        seconds, microseconds = self.redis.time()
        return seconds * 1000 + microseconds // 1000


def deployment(stack, settings, database, folder):
    stack.start("redis", "kafka")
    return closing(Deployment(settings, database, folder))
