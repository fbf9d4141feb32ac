import json
import random
from collections import Counter
from contextlib import closing

from kafka import KafkaProducer

from stack.caches import await_applied, plain_keys, put
from stack.topics import Topic

BAD = [
    (b"{not json", "not JSON"),
    (b'{"v":1,"keys":["\xff"]}', "UTF-8"),
    (b'{"v":2,"keys":["spared"]}', "at /v"),
    (b'{"v":1,"keys":"spared"}', "fails the schema"),
    (b'{"v":1}', "needs a list in tags, keys or patterns"),
    (b'{"v":1,"keys":[],"x":' + b"[" * 100_000 + b"]" * 100_000 + b"}", "nested deeper than 32"),
    (b'{"schema":null,"payload":{"v":1,"keys":[]}}', "schemas.enable=false"),
    (b"", "not JSON"),
    (None, "not JSON"),
]


def dead_letters(topic):
    records = Topic(topic.servers, f"{topic.name}.dead").records()
    return [(record.value, {k: v.decode() for k, v in record.headers}) for record in records]


def test_bad_records_are_parked_with_their_reasons_among_good_ones(server, topic, start_worker):
    put(server, "spared", *map(str, range(len(BAD))))
    worker = start_worker()
    topic.publish(
        each for n, (bad, _) in enumerate(BAD) for each in (bad, {"v": 1, "keys": [str(n)]})
    )
    await_applied(server, topic)
    assert plain_keys(server) == {"spared"}
    assert worker.metric("unstale_dead_letters_total") == len(BAD)
    for n, ((value, headers), (bad, reason)) in enumerate(
        zip(dead_letters(topic), BAD, strict=True)
    ):
        assert value == (bad or b"")
        assert reason in headers["unstale.reason"]
        assert (headers["unstale.topic"], headers["unstale.offset"]) == (topic.name, str(2 * n))


def test_an_oversized_record_is_parked_whole_or_else_cut(server, topic, start_worker):
    topic.create(configs={"max.message.bytes": str(20 * 2**20)})
    compressible = json.dumps({"v": 1, "keys": ["k" * 3 * 2**20]}).encode()
    noise = random.Random(1).randbytes(3 * 2**20)
    put(server, "k")
    start_worker()
    topic.publish([compressible, noise, {"v": 1, "keys": ["k"]}], max_request_size=20 * 2**20)
    await_applied(server, topic)
    assert not server.exists("k")
    (whole, first), (cut, second) = dead_letters(topic)
    assert (whole, cut) == (compressible, noise[:4096])
    assert "too large" in first["unstale.reason"]
    assert second["unstale.truncated"] == "1"


def test_a_record_that_inflates_hugely_is_parked_cut_and_replay_passes_it_too(
    server, topic, start_worker, unstale
):
    put(server, "a", "b", "spared")
    start_worker()
    padded = b'{"v":1,"keys":["spared"]}' + b" " * 20_000_000
    topic.publish(
        [{"v": 1, "keys": ["a"]}, padded, {"v": 1, "keys": ["b"]}],
        compression_type="zstd",
        max_request_size=2**25,
    )
    await_applied(server, topic)
    ((value, headers),) = dead_letters(topic)
    assert (value, headers["unstale.truncated"]) == (padded[:4096], "1")
    assert "too large: 20000" in headers["unstale.reason"]
    assert "too large: 20000" in unstale("replay", "--topic", topic.name, "--offset", 0).stdout
    assert plain_keys(server) == {"spared"}


def test_a_flood_is_parked_whole_and_leaves_few_and_short_log_lines(server, topic, start_worker):
    worker, long = start_worker(), "x" * 900_000
    wordy = {"v": 1, "keys": ["k"] * 9000, "id": long}
    topic.publish([wordy, {"v": 1, "keys": [], "epochs": {long: "1"}}, *[b"{"] * 3000])
    await_applied(server, topic)
    letters = dead_letters(topic)
    assert (len(letters), len(letters[0][1]["unstale.reason"])) == (3001, 1000)
    per_second = Counter(line["time"][:19] for line in worker.logged("dead letter"))
    assert max(per_second.values()) <= 200  # The log's seconds straddle two of the throttle's.
    assert max(map(len, worker.log.read_text().splitlines())) < 5000
    assert worker.logged("decision")[0]["id"].endswith("xx... 898000 more")


def test_a_dead_letter_keeps_its_key_and_headers(server, topic, start_worker):
    start_worker()
    with closing(KafkaProducer(bootstrap_servers=topic.servers)) as producer:
        producer.send(topic.name, b"oops", b"key", [("trace", b"abc")]).get()
    await_applied(server, topic)
    (record,) = Topic(topic.servers, f"{topic.name}.dead").records()
    assert (record.key, record.headers[0]) == (b"key", ("trace", b"abc"))


def test_a_dead_letter_that_kafka_refuses_does_not_stop_the_stream(server, topic, start_worker):
    Topic(topic.servers, f"{topic.name}.dead").create(configs={"cleanup.policy": "compact"})
    put(server, "k")
    worker = start_worker()
    topic.publish([b"has no key, which a compacted topic needs", {"v": 1, "keys": ["k"]}])
    await_applied(server, topic)
    assert not server.exists("k")
    assert worker.logged("dead letter refused")[0]["offset"] == 0


def test_a_rows_own_names_and_sound_events_outlive_its_bad_event(server, topic, start_worker):
    put(server, "own", "order:7", "kept")
    texts = ("{", json.dumps({"v": 1, "keys": ["order:7"]}))
    rows = [{"event": text, "prefixes": ["order:"]} for text in texts]
    worker = start_worker()
    topic.publish([{"v": 1, "keys": ["own"], "outbox": rows}])
    await_applied(server, topic)
    assert (plain_keys(server), worker.metric("unstale_dead_letters_total")) == ({"kept"}, 1)
