"""One source's trouble stops neither the sidecar nor another source's beat."""

import threading
from contextlib import ExitStack
from functools import partial

import psycopg
import pytest
from structlog.testing import capture_logs

from stack import connectors
from stack.daemons import eventually
from unstale.beat.loop import Services, keep_beating
from unstale.beat.running import Running
from unstale.beat.table import BeatTable, Target
from unstale.connectors import Connector
from unstale.kafka.publisher import Publisher
from unstale.settings import loading
from unstale.store.client import Store
from unstale.store.layout import Layout


@pytest.fixture
def start(stack, database, server, settings):
    """Beats for every row of a table that has the sources `cards` and `loans`."""
    database.execute("""
        CREATE TABLE pulse (LIKE unstale_beat INCLUDING ALL);
        INSERT INTO pulse VALUES ('cards', 0, 0), ('loans', 0, 0)""")
    target = Target(stack.ports.settings["UNSTALE_DATABASE_URL"], "pulse", None)

    def start(streams):
        services = Services(
            lambda: {target},
            BeatTable,
            partial(Store, settings["UNSTALE_REDIS_URL"], Layout()),
            lambda source: Running(streams.get(source)),
            Publisher(loading.load({}, settings).kafka_access),
        )
        stop = threading.Event()
        thread = threading.Thread(target=keep_beating, args=(services, stop))
        thread.start()
        started.callback(thread.join)
        started.callback(stop.set)
        return target

    with ExitStack() as started:
        yield start
    database.execute("DROP TABLE pulse")


def await_beats(database, source, count):
    """Returns each source's number once this one has made so many more beats."""

    def numbers():
        return dict(database.execute("SELECT source_name, beat_seq FROM pulse"))

    wanted = numbers()[source] + count
    eventually(lambda: numbers()[source] >= wanted, 10)
    return numbers()


def test_a_row_that_is_locked_or_deleted_stops_only_its_own_beat(database, start):
    url = start({}).database_url
    with psycopg.connect(url) as forgotten:
        forgotten.execute("SELECT FROM pulse WHERE source_name = 'cards' FOR UPDATE")
        await_beats(database, "loans", 3)
    await_beats(database, "cards", 1)
    database.execute("DELETE FROM pulse WHERE source_name = 'cards'")
    assert "cards" not in await_beats(database, "loans", 3)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"transforms.unstale.partition": "3"}, "partition 3"),
        ({"transforms.unstale.topic": "no spaces"}, "no spaces"),
        ({"transforms.unstale.topic": "${env:TOPIC}"}, "config provider"),
    ],
)
def test_events_that_have_nowhere_to_go_cost_only_their_source_and_are_explained(
    database, topic, start, changes, cause
):
    """The connector has no publication, so none of its tables flows."""
    topic.create()
    (stream,) = Connector.without_file(connectors.like_the_demo(topic.name, changes)).transforms
    with capture_logs() as lines:
        start({"cards": stream})
        eventually(lambda: cause in str(lines), 10)
        assert await_beats(database, "loans", 4)["cards"] == 2
