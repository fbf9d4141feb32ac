"""Tests the promise against every interleaving that hypothesis can find.

The library, the partition's worker and Redis are real. The database and the topic are lists, so
that the machine decides when each event arrives, and whether it does.
"""

import time

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

from stack.redises import Cluster
from tests.worker.listed_topic import PARTITION, ListedTopic
from unstale import Cache, depends_on
from unstale.cache.entry import Entry
from unstale.events.intake import Intake
from unstale.store import stamps
from unstale.store.checkpoint import CheckpointMovedError
from unstale.store.client import Store
from unstale.store.layout import Layout, bucket_of
from unstale.worker.partition import PartitionWorker
from unstale.worker.passes import Passes

COVERS = [{"kind": "tag", "shape": "row:*", "prefix": "row:", "rule": "r"}]
rows = st.sampled_from("ab")
changes = st.tuples(
    st.just("commit"), rows, st.sampled_from(["exact"] * 3 + ["wide", "bad", "lost"])
)
parts = [slice(None), slice(0, 1), slice(1, 2), slice(2, 3)]
faults = (
    st.sampled_from([("dump",), ("restart",), ("expire_log",)])
    | st.sampled_from([("restore", part) for part in parts])
    | st.tuples(st.just("evict"), st.integers(0, 60))
)
progress = st.sampled_from([("catch_up",), ("catch_up",), ("beat",), ("receive",), ("settle",)])
# Chance alone seldom fits a commit and both of its passes within one load.
applied = rows.map(lambda row: [("commit", row, "exact"), ("catch_up",)])
steps = applied | st.lists(st.one_of(changes, progress, changes, progress, faults), max_size=4)
KINDS = ("declared", "late", "nested", "inherited", "snapshot")


class Pipeline:
    """Each public method is a step that may come between two reads, or in the middle of a load."""

    def __init__(self, server, url):
        self.server, self.store, self.log = server, Store(url, Layout()), ListedTopic()
        self.rows, self.seq, self.worker, self.saved = dict.fromkeys("ab", 0), 0, None, {}

    def commit(self, row, event):
        self.rows = self.rows | {row: self.rows[row] + 1}
        if event == "lost":
            self.seq += 1  # Changes are lost only together with a beat.
        else:
            names = {"exact": {"tags": [f"row:{row}"]}, "wide": {"patterns": ["row:*"]}}
            self.log.publish(names.get(event, {"tags": "not a list"}))

    def beat(self):
        self.seq += 1
        time.sleep(0.001)  # Beats are in milliseconds.
        beat = {"seq": self.seq, "ms": self.store.now_ms()}
        self.log.publish({"source": "bank", "tags": [], "beat": beat, "covers": COVERS})

    def receive(self):
        self.worker = self.worker or PartitionWorker(
            self.log, Passes(self.store, Intake(), 0), PARTITION, now=0
        )
        self.log.deliver(self.worker, now=0)

    def settle(self):
        try:
            if self.worker:
                self.worker.settle(now=1)
                self.log.committed = self.worker.offset
        except CheckpointMovedError:
            self.worker = None

    def catch_up(self):
        self.beat()
        self.receive()
        self.settle()

    def restart(self):
        self.worker = None

    def expire_log(self):
        self.log.oldest = len(self.log.values)

    def evict(self, choice):
        if keys := sorted(self.server.scan_iter(count=1000)):
            self.server.delete(keys[choice % len(keys)])

    def dump(self):
        self.saved = {key: self.server.dump(key) for key in self.server.scan_iter(count=1000)}

    def restore(self, which):
        """Restores some buckets, as when one primary of several fails over."""
        starts = tuple(each.start for each in self.store.buckets[which] or self.store.buckets)
        for key in list(self.server.scan_iter(count=1000)):
            if key.startswith(starts):
                self.server.delete(key)
        for key, dumped in self.saved.items():
            if dumped and key.startswith(starts):
                self.server.restore(key, 0, dumped)


def machine(server, url, seen, kinds):
    cache = Cache(
        url, source="bank", clock_skew=0, lock_ttl=0, observer=lambda each: seen.update([each.kind])
    )

    class Promise(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            server.flushall()
            self.pipeline, self.moments = Pipeline(server, url), []
            self.play([("catch_up",)])

        def play(self, script):
            for name, *arguments in script:
                getattr(self.pipeline, name)(*arguments)
                # By this moment these rows had been committed.
                self.moments.append((self.pipeline.rows, time.monotonic(), cache.token()))

        def get(self, kind, row, during, seen_rows=None, **options):
            def load():
                if kind == "nested":
                    value = self.get("late" if row == "a" else "declared", row, during, budget=600)
                else:
                    value = (seen_rows or self.pipeline.rows)[row]
                    self.play(during)
                if kind == "late":
                    depends_on(f"row:{row}")
                elif kind == "inherited":  # The inner read's tag is all that covers the row.
                    self.get("declared", row, [], budget=600)
                return value

            tags = [f"row:{row}"] if kind in ("declared", "snapshot") else []
            return cache.get(f"{kind}:{row}", load, tags=tags, **options)

        @rule(
            kind=kinds,
            row=rows,
            during=steps,
            after=steps,
            back=st.integers(0, 3),
            by_token=st.booleans(),
        )
        def read_around(self, kind, row, during, after, back, by_token):
            if kind == "snapshot":
                with cache.snapshot():
                    at_start = self.pipeline.rows
                    self.play(during)
                    self.get(kind, row, [], at_start, budget=600)
            else:
                self.get(kind, row, during, budget=600)
            self.play(after)
            self.check(kind, row, back, by_token)

        @rule(kind=kinds, row=rows, back=st.integers(0, 3), by_token=st.booleans())
        def check(self, kind, row, back, by_token):
            # The oldest first, since the first miss mends the entry.
            for committed, moment, token in self.moments[-6 : -back or None]:
                terms = (
                    {"after": token, "budget": 600}
                    if by_token
                    else {"budget": time.monotonic() - moment}
                )
                assert self.get(kind, row, [], **terms) >= committed[row], "stale read"

    return Promise


def run(server, url, seen, phases, kinds=KINDS):
    chosen = settings(
        max_examples=settings().max_examples * 6 // 5,
        stateful_step_count=12,
        phases=phases,
        suppress_health_check=HealthCheck,
    )
    run_state_machine_as_test(machine(server, url, seen, st.sampled_from(kinds)), settings=chosen)


def test_no_read_misses_a_commit_older_than_its_budget_or_its_token(server, url, seen):
    run(server, url, seen, list(Phase))
    assert seen["hit"] > 300


def test_nor_with_several_buckets(tmp_path, seen):
    with Cluster(tmp_path) as cluster:
        url = f"{cluster.url}?buckets=3"
        buckets = Store(url, Layout()).buckets
        assert bucket_of("nested:b", buckets) != bucket_of("declared:b", buckets)
        run(cluster.client(), url, seen, list(Phase))
    assert seen["hit"] > 300


@pytest.mark.parametrize(
    ("check", "replacement"), [("is_live", lambda *_: True), ("vouched_to", lambda *_: 10**17)]
)
def test_the_machine_catches_a_cache_without_its(
    server, url, seen, monkeypatch, check, replacement
):
    monkeypatch.setattr(Entry, check, replacement)
    with pytest.raises(Exception) as raised:  # noqa: PT011
        run(server, url, seen, [Phase.generate])
    assert "stale read" in repr(raised.value)


@pytest.mark.parametrize("kind", ["late", "inherited", "snapshot"])
def test_the_machine_catches_a_cache_that_trusts_a_late_stamp(server, url, seen, monkeypatch, kind):
    monkeypatch.setattr(stamps, "created_us", lambda _: 0)
    with pytest.raises(Exception) as raised:  # noqa: PT011
        run(server, url, seen, [Phase.generate], [kind])
    assert "stale read" in repr(raised.value)
