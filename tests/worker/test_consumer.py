"""Polls a consumer by hand, to put it through rebalances and to make it stall."""

import threading
from contextlib import ExitStack, closing

import pytest
from kafka import KafkaProducer, TopicPartition
from prometheus_client import REGISTRY
from structlog.testing import capture_logs

from stack.caches import assert_flowing
from stack.daemons import eventually
from unstale.access import KafkaAccess
from unstale.events.intake import Intake
from unstale.kafka import watchdog
from unstale.kafka.consumer import KafkaSource, Partition
from unstale.store.client import Store
from unstale.store.layout import Layout
from unstale.worker.loop import Worker
from unstale.worker.passes import Passes

LOOK_S = 0.2


@pytest.fixture
def join(topic):
    """Returns a new member of the group, once it has its share."""

    def polled_until_assigned(*others):
        source = KafkaSource(KafkaAccess(topic.servers), topic.name, topic.name)
        members = [opened.enter_context(closing(source)), *others]
        eventually(lambda: [each.poll(0.1) for each in members] and is_settled(members))
        return source

    def is_settled(members):
        shares = [each.assigned for each in members]
        return None not in shares and any(shares)

    with ExitStack() as opened:
        yield polled_until_assigned


def look_often(monkeypatch):
    monkeypatch.setattr(watchdog, "LOOK_S", LOOK_S)


def stalls(*sources):
    """Polls for long enough that each watchdog looks five times, and returns what they found."""
    polls = [each.poll(LOOK_S / 2) for _ in range(12) for each in sources]
    return [polled.stall for polled in polls if polled.stall]


def partitions_of_the_only_member(topic):
    with topic.admin() as admin:
        (member,) = admin.describe_groups([topic.name])[topic.name]["members"]
    share = member["member_assignment"]
    return share and [n for each in share["assigned_partitions"] for n in each["partitions"]]


def test_a_leader_gets_its_share_though_no_poll_was_waiting_when_the_join_ended(topic, join):
    source = join()
    with topic.admin() as admin:
        admin.create_partitions({topic.name: 2})
    source._consumer.topics()  # This spares the test the wait for the client's next metadata.
    # A worker polls without waiting whenever a last pass is due.
    eventually(lambda: source.poll(0).was_rebalanced)
    eventually(lambda: partitions_of_the_only_member(topic) == [0, 1])
    eventually(lambda: not source.poll(0.2).stall and source.assigned, 10)
    assert source.assigned == {Partition(topic.name, 0), Partition(topic.name, 1)}


def test_a_member_gets_its_share_though_every_join_ends_between_two_polls(topic, join):
    source = join()
    coordinator = source._consumer._coordinator
    coordinator.request_rejoin()
    assert source.poll(0).was_rebalanced
    generation = coordinator._generation.generation_id
    for _ in range(3):
        if join_under_way := coordinator._join_task:
            ended = threading.Event()
            join_under_way.add_callback(lambda _, ended=ended: ended.set())
            assert ended.wait(30)
        source.poll(0)
    assert source.assigned == {Partition(topic.name, 0)}
    assert coordinator._generation.generation_id <= generation + 1


def test_a_partition_that_is_added_is_read_from_its_start_whatever_its_records_times(topic, join):
    source = join()
    with topic.admin() as admin:
        admin.create_partitions({topic.name: 2})
    with closing(KafkaProducer(bootstrap_servers=topic.servers)) as producer:
        producer.send(topic.name, b"Its sender's clock is slow.", partition=1, timestamp_ms=1)
    source._consumer.topics()
    eventually(lambda: source.poll(0.1) and len(source.assigned or ()) == 2)
    assert source.group_offset(Partition(topic.name, 1)) == 0


def test_an_idle_a_paused_and_a_spare_consumer_are_left_alone(topic, join, monkeypatch):
    first = join()
    spare, owner = sorted([first, join(first)], key=lambda each: len(each.assigned))
    (partition,) = owner.assigned
    # A transaction's marker takes an offset, and reaches no worker as a record.
    with closing(KafkaProducer(bootstrap_servers=topic.servers, transactional_id="t")) as producer:
        producer.init_transactions()
        producer.begin_transaction()
        producer.send(topic.name, b"value")
        producer.commit_transaction()
    owner.read_from(partition, 0)
    eventually(lambda: owner.poll(0.1).records)
    look_often(monkeypatch)
    assert stalls(owner, spare) == []
    owner.pause()
    topic.publish([b"It waits for as long as Redis is down."])
    assert stalls(owner) == []


def test_a_consumer_that_gets_no_share_is_closed(topic, join, monkeypatch):
    source = join()
    coordinator = source._consumer._coordinator
    monkeypatch.setattr(coordinator, "ensure_active_group", lambda timeout_ms: False)
    source._listener.on_partitions_revoked([])
    coordinator.request_rejoin()
    look_often(monkeypatch)
    assert eventually(lambda: source.poll(0.1).stall).reason == "no-assignment"
    monkeypatch.undo()
    assert eventually(lambda: source.poll(0.1) and source.assigned)


def test_a_spare_is_closed_while_a_partition_has_no_owner(topic, join, monkeypatch):
    source = join()
    coordinator = source._consumer._coordinator
    assign = coordinator._perform_assignment

    def forget_the_partition(*arguments):
        shares = assign(*arguments)
        for share in shares.values():
            share.assigned_partitions = []
        return shares

    monkeypatch.setattr(coordinator, "_perform_assignment", forget_the_partition)
    coordinator.request_rejoin()
    eventually(lambda: source.poll(0.1) and source.assigned == set())
    look_often(monkeypatch)
    stall = eventually(lambda: source.poll(0.1).stall)
    assert (stall.reason, f"partition 0 of {topic.name}" in stall.why) == ("no-owner", True)


def test_a_worker_rebuilds_a_consumer_that_fetches_nothing_and_says_why(
    settings, server, topic, monkeypatch
):
    def rebuilds():
        labels = {"reason": "no-records"}
        return REGISTRY.get_sample_value("unstale_consumer_rebuilds_total", labels)

    source = KafkaSource(KafkaAccess(topic.servers), topic.name, topic.name)
    worker = Worker(source, Passes(Store(settings["UNSTALE_REDIS_URL"], Layout()), Intake(), 0.01))
    stop, before = threading.Event(), rebuilds()
    thread = threading.Thread(target=worker.run, args=[stop])
    with capture_logs() as logged:
        thread.start()
        try:
            eventually(lambda: worker.vitals.is_ready)
            assert_flowing(server, topic)
            source._consumer.pause(TopicPartition(topic.name, 0))
            monkeypatch.setattr(watchdog, "LOOK_S", 1)
            assert_flowing(server, topic)
        finally:
            stop.set()
            thread.join()
    (line,) = [each for each in logged if each["event"].startswith("rebuilding")]
    assert f"partition 0 of {topic.name} has records from offset 1" in line["why"]
    assert rebuilds() == before + 1
