"""The beat under the ACLs of the first release, which let it write nothing to the topic."""

import json
from contextlib import closing

import pytest

from stack import connectors
from unstale.beat.loop import Services, SourceBeat
from unstale.beat.running import Running
from unstale.beat.table import BeatTable, Target
from unstale.connectors import Connector
from unstale.kafka.publisher import Publisher
from unstale.settings import loading
from unstale.store.client import Store
from unstale.store.layout import Layout


@pytest.fixture
def beat(stack, database, server, settings, topic, sasl, variables):
    """Makes one beat, and returns by how much that raised the beat's number."""
    topic.create()
    config = connectors.like_the_demo(topic.name, {})
    database.execute(f"CREATE PUBLICATION {topic.name} FOR ALL TABLES")
    running = Running(*Connector.without_file(config).transforms)
    publisher = Publisher(loading.load({}, variables(sasl)).kafka_access)
    target = Target(stack.ports.settings["UNSTALE_DATABASE_URL"], "unstale_beat", "bank")
    with (
        closing(BeatTable(target)) as table,
        closing(Store(settings["UNSTALE_REDIS_URL"], Layout())) as store,
    ):
        services = Services(set, BeatTable, lambda: store, lambda _: running, publisher)
        source = SourceBeat(table, store, services, "bank")

        def step():
            before = table.sequence("bank")
            source.beat()
            return table.sequence("bank") - before

        yield step
    database.execute(f"DROP PUBLICATION IF EXISTS {topic.name}")


def test_without_write_a_change_skips_a_number_and_a_stopped_table_withholds_beats(
    database, topic, grant, beat
):
    grant(topic.name, "worker")
    assert [beat(), beat()] == [2, 1]
    database.execute(f"DROP PUBLICATION {topic.name}")
    assert [beat(), beat(), beat()] == [2, 0, 0]
    database.execute(f"CREATE PUBLICATION {topic.name} FOR ALL TABLES")
    assert [beat(), beat(), topic.end()] == [2, 1, 0]


def test_with_the_documented_acls_each_beat_sends_its_invalidations_first(
    database, topic, grant, beat
):
    grant(topic.name, "run")
    assert beat() == 1
    database.execute(f"DROP PUBLICATION {topic.name}")
    start = topic.end()
    assert [beat(), beat(), topic.end() - start] == [1, 1, 2]
    events = [json.loads(each.value) for each in topic.records()][-2:]
    assert [(each["widened"], bool(each["sweeps"])) for each in events] == [
        ("stopped-table", True),
        ("stopped-table", False),
    ]
