import json
import socket

import pytest
from kafka import TopicPartition

from stack.certificates import Authority
from stack.connectors import like_the_demo
from stack.daemons import eventually
from stack.ports import HOST
from stack.secured import PASSWORD
from unstale import settings
from unstale.commands.doctor import kafka as doctor
from unstale.connectors import Connector
from unstale.errors import UnavailableError
from unstale.kafka.clients import Clients
from unstale.kafka.consumer import KafkaSource
from unstale.kafka.history import read_topics
from unstale.settings import loading

NO_LOGIN = {"kafka_sasl_mechanism": "", "kafka_sasl_username": "", "kafka_sasl_password_file": ""}
TLS = NO_LOGIN | {"kafka_security_protocol": "SSL"}
CLEAR = {"kafka_security_protocol": "SASL_PLAINTEXT", "kafka_ssl_cafile": ""}
OPEN = NO_LOGIN | {"kafka_security_protocol": "", "kafka_ssl_cafile": ""}


@pytest.fixture
def access(variables):
    return lambda chosen: loading.load({}, variables(chosen)).kafka_access


@pytest.fixture
def refusal(access):
    def ask(chosen):
        with pytest.raises(UnavailableError) as raised:
            read_topics(access(chosen), ["any"])
        assert "hunter2" not in str(raised.value)
        assert "\n" not in str(raised.value)
        return str(raised.value)

    return ask


def is_deleted(server, topic, *before):
    server.set("balance", 1)
    topic.publish([*before, {"v": 1, "keys": ["balance"]}])
    return eventually(lambda: not server.exists("balance"))


def identity(issued):
    return {"kafka_ssl_certfile": issued.certfile, "kafka_ssl_keyfile": issued.keyfile}


@pytest.mark.parametrize("way", ["tls", "mutual", "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"])
def test_a_worker_with_the_documented_acls_deletes_keys_and_parks_dead_letters(
    secured, server, topic, dead, sasl, grant, start_worker, way
):
    account = "plain" if way == "PLAIN" else topic.name
    changes = {"kafka_sasl_mechanism": way, "kafka_sasl_username": account}
    if way in ("tls", "mutual"):
        changes = TLS | {"kafka": secured.servers[way]}
        changes |= identity(secured.authority.issue(account)) if way == "mutual" else {}
    grant(account)
    topic.create()
    dead.create()
    worker = start_worker(**sasl | changes)
    assert is_deleted(server, topic, b"not an event")
    assert [each.value for each in eventually(lambda: list(dead.records()))] == [b"not an event"]
    assert worker.stop() == 0
    assert {line["level"] for line in worker.logged() if "dead" not in line["event"]} == {"info"}
    assert "hunter2" not in worker.log.read_text()


def test_an_account_that_may_not_create_topics_waits_for_them(
    server, topic, dead, sasl, grant, start_worker
):
    grant(topic.name)
    worker = start_worker(**sasl)
    said = eventually(lambda: worker.logged("unavailable"))[0]["error"]
    assert f"there is no topic {topic.name}, and this account may not create it" in said
    assert worker.status("/livez") == 200

    topic.create()
    assert is_deleted(server, topic, b"lost")
    (refused,) = eventually(lambda: worker.logged("dead letter refused"))
    assert f"there is no topic {dead.name}" in refused["error"]

    dead.create()
    assert eventually(lambda: topic.publish([b"parked"]) or dead.end())


@pytest.mark.parametrize(
    ("lacking", "expected"),
    [("topic", "may not use the topic t"), ("group", "may not use the consumer group")],
)
def test_a_missing_acl_is_named(topic, sasl, grant, access, lacking, expected):
    grant(topic.name, but=("Read", lacking))
    topic.create()
    source = KafkaSource(access(sasl), topic.name, topic.name)
    with pytest.raises(UnavailableError, match=f"{expected}.*; grant it Read"):
        eventually(lambda: source.poll(0.1).was_rebalanced)
    source.close()


def test_a_worker_with_a_wrong_password_says_so_and_starts_once_its_file_is_right(
    server, topic, sasl, grant, start_worker
):
    grant(topic.name)
    topic.create()
    sasl["kafka_sasl_password_file"].write_text("hunter2-old")
    worker = start_worker(**sasl)
    said = eventually(lambda: worker.logged("unavailable"))[0]["error"]
    assert "refused the SCRAM-SHA-512 login; correct UNSTALE_KAFKA_SASL_USERNAME" in said
    sasl["kafka_sasl_password_file"].write_text(PASSWORD, encoding="utf-8")
    assert is_deleted(server, topic)
    assert "hunter2" not in worker.log.read_text()


def test_an_open_client_reports_a_revoked_password_and_follows_its_file(
    secured, topic, sasl, grant, access
):
    grant(topic.name)
    topic.create()
    changes = {"kafka": secured.servers["clear"], "kafka_sasl_mechanism": "SCRAM-SHA-256"}
    clients = Clients(access(sasl | CLEAR | changes))
    consumer = clients.consumer(None)

    def ask():
        with clients.translating():
            consumer.poll(100)

    try:
        consumer.assign([place := TopicPartition(topic.name, 0)])
        consumer.seek(place, 0)
        secured.add_account(topic.name, "hunter2-new")
        with pytest.raises(UnavailableError, match="refused the SCRAM-SHA-256 login"):
            eventually(ask)
        sasl["kafka_sasl_password_file"].write_text("hunter2-new")
        topic.publish([b"after"])
        assert eventually(lambda: consumer.poll(100))[place][0].value == b"after"
    finally:
        consumer.close(autocommit=False, timeout_ms=100)


def test_tail_and_status_read_through_a_secured_listener(
    server, topic, sasl, grant, unstale, variables
):
    grant(topic.name, "tail")
    topic.create()
    topic.publish([{"v": 1, "tags": ["acct:7"]}])
    flags = [f"{settings.flag(name)}={value}" for name, value in sasl.items()]
    tail = unstale("tail", *flags, "--topic", topic.name, "--since", "1h", "--count", 1)
    assert (tail.returncode, tail.stderr) == (0, "")
    assert "acct:7" in tail.stdout
    status = unstale("status", "--json", **variables(sasl | {"topic": topic.name}))
    (hop,) = [each for each in json.loads(status.stdout)["hops"] if "opic" in each["hop"]]
    assert hop["state"] != "broken", hop


def test_a_command_that_is_refused_says_one_line(secured, unstale):
    done = unstale("tail", "--kafka", secured.servers["tls"])
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1
    assert "if this port speaks TLS, set UNSTALE_KAFKA_SECURITY_PROTOCOL to SSL" in line


def test_a_topics_settings_are_shown_only_with_doctors_acls(topic, sasl, grant, access):
    topic.create()
    assert read_topics(access(sasl), [topic.name]) == {}
    grant(topic.name, "tail")
    assert eventually(lambda: read_topics(access(sasl), [topic.name]))[topic.name].settings == {}
    grant(topic.name, "doctor")
    assert eventually(lambda: read_topics(access(sasl), [topic.name])[topic.name].settings)


def test_doctor_names_the_missing_right_to_write_and_writes_nothing(
    topic, sasl, grant, access, secured
):
    def said():
        findings = doctor.examine(access(sasl), streams, topic.name, "connect-offsets")
        return {each.status: each.remedy for each in findings if each.check == "topic.write"}

    topic.create()
    streams = Connector.without_file(like_the_demo(topic.name, {})).transforms
    grant(topic.name, "doctor")
    assert f"Write on the topic {topic.name}" in eventually(said)["warning"]
    secured.allow(topic.name, ("Write", "topic", topic.name))
    eventually(lambda: "ok" in said())
    assert topic.end() == 0


def test_a_scram_name_may_hold_commas_and_equal_signs(secured, sasl, access):
    secured.add_account("cn=a,ou=b")
    assert read_topics(access(sasl | {"kafka_sasl_username": "cn=a,ou=b"}), ["any"]) == {}


@pytest.mark.parametrize(
    ("listener", "changes", "expected"),
    [
        ("sasl", {"kafka_sasl_username": "nobody"}, "refused the SCRAM-SHA-512 login"),
        ("sasl", {"kafka_sasl_mechanism": "PLAIN"}, "refused the PLAIN login"),
        ("sasl", {"kafka_ssl_cafile": ""}, "not trusted (unable to get local issuer"),
        ("sasl", TLS, "if this port wants SASL, set UNSTALE_KAFKA_SECURITY_PROTOCOL to SASL_SSL"),
        ("sasl", CLEAR, "if this port speaks TLS, set UNSTALE_KAFKA_SECURITY_PROTOCOL to SASL_SSL"),
        ("clear", CLEAR, "does not offer SCRAM-SHA-512; correct UNSTALE_KAFKA_SASL_MECHANISM"),
        ("clear", OPEN, "set UNSTALE_KAFKA_SECURITY_PROTOCOL to SASL_PLAINTEXT"),
        ("tls", {}, "this port does not speak SASL"),
        ("open", TLS, "if this port speaks no TLS"),
        ("misnamed", TLS, "its certificate is for another host"),
        ("mutual", TLS, "set UNSTALE_KAFKA_SSL_CERTFILE and UNSTALE_KAFKA_SSL_KEYFILE"),
    ],
)
def test_a_mismatch_with_the_listener_is_named(secured, sasl, refusal, listener, changes, expected):
    assert expected in refusal(sasl | changes | {"kafka": secured.servers[listener]})


def test_another_cas_certificates_are_refused_in_both_directions(secured, sasl, refusal, tmp_path):
    other, mutual = Authority(tmp_path), sasl | TLS | {"kafka": secured.servers["mutual"]}
    said = refusal(mutual | identity(other.issue("stranger")))
    assert "check that it trusts UNSTALE_KAFKA_SSL_CERTFILE" in said
    said = refusal(sasl | {"kafka_ssl_cafile": other.cafile})
    assert "set UNSTALE_KAFKA_SSL_CAFILE to the CA that signed it" in said


def test_a_tls_handshake_that_gets_no_answer_ends(refusal):
    with socket.create_server((HOST, 0)) as silent:
        servers = f"{HOST}:{silent.getsockname()[1]}"
        assert "Unable to bootstrap" in refusal(TLS | {"kafka": servers})
