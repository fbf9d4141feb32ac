"""A deployment is a topic and a Redis database, which a worker of any tree can serve."""

import json
import secrets
from contextlib import closing, contextmanager, suppress

import redis
from kafka import KafkaProducer

from stack import ROOT
from stack.daemons import Daemon, eventually
from stack.topics import Topic
from tests.released.trees import FILES

JOIN_S, RESTARTS = 10, 4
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
        self.worker = self._relaunch = None
        self._producer = KafkaProducer(
            bootstrap_servers=self.topic.servers, enable_idempotence=False, linger_ms=0
        )

    def close(self):
        self._producer.close()
        self.redis.close()

    @contextmanager
    def served_by(self, tree, command="worker", **variables):
        """Starts a worker in a new group, so that only a checkpoint can tell it where to resume."""

        def launch():
            group = {"UNSTALE_GROUP": secrets.token_hex(4)}
            settings = variables | self.variables | tree.variables | group
            self.worker = Daemon(tree.command_line(command), settings, self._folder)

        launch()
        self._relaunch = launch if tree.root != ROOT else None
        try:
            yield
        finally:
            self._kill_worker()

    def await_ready(self):
        eventually(lambda: self.worker.status("/livez"), 60)
        self._await_worker(lambda: self.worker.status("/readyz") == 200)

    def _await_worker(self, check):
        """Restarts a released worker that takes long: it may never finish joining its group.

        Today's worker gets no such help, because a hang of its own must fail the test.
        """
        for _ in range(RESTARTS if self._relaunch else 0):
            with suppress(TimeoutError):
                eventually(check, JOIN_S)
                return
            self._kill_worker()
            self._relaunch()
            eventually(lambda: self.worker.status("/livez"), 60)
        eventually(check, 60)

    def _kill_worker(self):
        self.worker.kill()
        print(self.worker.log.read_text()[-3000:])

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

        self._await_worker(lambda: not behind())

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
