"""Each test names a patch in `kafka/patches.py`, and fails if kafka-python moves from under it.

A scripted server on the loopback stands in for the broker. `test_unpacking.py` compares our
unpacking with the client's own.
"""

import socket
import ssl
import struct
import threading
from contextlib import ExitStack, closing, suppress
from types import SimpleNamespace

import pytest
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition, errors
from kafka.consumer.fetcher import CompletedFetch
from kafka.record import MemoryRecordsBuilder

from stack.daemons import eventually
from stack.ports import HOST
from unstale.kafka import patches

API_VERSIONS, SASL_HANDSHAKE, SASL_AUTHENTICATE, METADATA = 18, 17, 36, 3
SHORT_MS, LONG_MS = 1000, 20_000


class Owner:
    """Keeps each failure, and explains it by its text."""

    def __init__(self, **security):
        self.settings, self.failures = {"security_protocol": "PLAINTEXT"} | security, []

    def security(self):
        return self.settings

    def explain(self, error, *, has_answered, is_open):
        self.failures.append(SimpleNamespace(error=error, has_answered=has_answered))
        is_timeout = isinstance(error, errors.KafkaTimeoutError | errors.RequestTimedOutError)
        return None if is_timeout else f"because {error}"


def with_tls():
    return Owner(security_protocol="SSL", ssl_context=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))


def with_login(mechanism="PLAIN", name="name"):
    return Owner(
        security_protocol="SASL_PLAINTEXT",
        sasl_mechanism=mechanism,
        sasl_plain_username=name,
        sasl_plain_password="first",
    )


def hang_up(peer):
    peer.recv(4096)


def stay_silent(peer):
    while peer.recv(4096):
        pass


def refusing_logins(heard):
    """Returns a script that passes each login to `heard`, refuses it and hangs up."""

    def script(peer):
        while size := peer.recv(4, socket.MSG_WAITALL):
            request = peer.recv(int.from_bytes(size), socket.MSG_WAITALL)
            kind, version = struct.unpack_from(">hh", request)
            if kind == API_VERSIONS:  # Error 35 makes the client ask again, in version 0.
                offers = (API_VERSIONS, 0, 0, SASL_HANDSHAKE, 0, 1, SASL_AUTHENTICATE, 0, 0)
                body = struct.pack(">hi12h", 35 if version else 0, 4, *offers, METADATA, 0, 5)
            elif kind == SASL_HANDSHAKE:
                body = struct.pack(">hih5sh13s", 0, 2, 5, b"PLAIN", 13, b"SCRAM-SHA-256")
            else:
                heard(request)
                body = struct.pack(">hh10si", 58, 10, b"last words", 0)
            answer = struct.pack(">i", 4 + len(body)) + request[4:8] + body
            if kind == SASL_AUTHENTICATE:  # On Linux, the flag sends it together with the hang-up.
                peer.sendall(answer, getattr(socket, "MSG_MORE", 0))
                return
            peer.sendall(answer)

    return script


@pytest.fixture
def failure():
    """Opens a client against a server that plays one script for each connection, in order."""

    def serve(listener, scripts):
        for script in scripts:
            with suppress(OSError), listener.accept()[0] as peer:
                script(peer)

    def run(owner, *scripts, kind=KafkaAdminClient, timeout_ms=LONG_MS):
        listener = opened.enter_context(socket.create_server((HOST, 0)))
        threading.Thread(target=serve, args=(listener, scripts), name="fake", daemon=True).start()
        servers = f"{HOST}:{listener.getsockname()[1]}"
        with pytest.raises(errors.KafkaError) as raised:
            patches.open_client(
                kind, owner, bootstrap_servers=servers, bootstrap_timeout_ms=timeout_ms
            )
        return raised.value

    with ExitStack() as opened:
        yield run


@pytest.mark.parametrize("kind", [KafkaAdminClient, KafkaConsumer, KafkaProducer])
def test_open_client_leaves_no_thread_when_it_fails(failure, kind):
    before = set(threading.enumerate())
    failure(Owner(), hang_up, hang_up, kind=kind, timeout_ms=SHORT_MS)
    assert eventually(lambda: set(threading.enumerate()) <= before)


def test_bootstrap_names_the_cause_in_place_of_a_timeout(failure):
    error = failure(Owner(), hang_up, timeout_ms=SHORT_MS)
    assert str(error) == "because KafkaConnectionError: socket disconnected"


def test_maybe_raise_auth_failure_ends_a_bootstrap_after_two_failures(failure):
    failure(owner := Owner(), *[hang_up] * 5)
    assert len(owner.failures) == 2


def test_connect_says_whether_the_broker_has_answered(failure):
    failure(owner := with_login(), hang_up, refusing_logins(len))
    assert [each.has_answered for each in owner.failures] == [False, True]


def test_connect_takes_the_present_credentials(failure):
    owner, logins = with_login(), []

    def rotate(login):
        logins.append(login.rpartition(b"\0")[2])
        owner.settings = owner.settings | {"sasl_plain_password": "second"}

    failure(owner, *[refusing_logins(rotate)] * 2)
    assert logins == [b"first", b"second"]


def test_connect_gives_up_on_a_silent_tls_handshake(failure):
    error = failure(owner := with_tls(), stay_silent, timeout_ms=SHORT_MS)
    assert "Unable to bootstrap" in str(error)
    assert "no answer to the handshake" in str(owner.failures[0].error)


def test_build_transport_keeps_the_last_words_of_a_broker(failure):
    failure(owner := with_login(), *[refusing_logins(len)] * 2)
    assert ["last words" in str(each.error) for each in owner.failures] == [True, True]


def test_security_escapes_a_scram_name_once(failure):
    logins = []
    failure(with_login("SCRAM-SHA-256", "cn=a,b"), *[refusing_logins(logins.append)] * 2)
    assert b",n=cn=3Da=2Cb,r=" in logins[0]


@pytest.mark.parametrize(("make_owner", "is_handshake"), [(Owner, False), (with_tls, True)])
def test_is_hang_up_and_is_failed_handshake_know_the_clients_words(
    failure, make_owner, is_handshake
):
    failure(owner := make_owner(), hang_up, hang_up)
    error = owner.failures[0].error
    assert (patches.is_hang_up(error), patches.is_failed_handshake(error)) == (True, is_handshake)


def test_is_hang_up_knows_a_tls_alert_that_the_client_takes_for_a_frame(failure):
    def alert(peer):
        peer.recv(4096)
        peer.sendall(b"\x15\x03\x03\x00\x02\x02\x50")
        stay_silent(peer)

    failure(owner := Owner(), alert, alert)
    assert patches.is_hang_up(owner.failures[0].error)


def test_use_lean_records_reaches_the_clients_parsing_of_a_fetch_and_limits_a_poll():
    builder, where = MemoryRecordsBuilder(2, 0, 2**23), TopicPartition("topic", 0)
    for _ in range(6):
        builder.append(0, None, bytes(2**20))
    builder.close()
    answer = SimpleNamespace(
        records=bytes(builder.buffer()),
        error_code=0,
        high_watermark=1,
        diverging_epoch=None,
        aborted_transactions=None,
        preferred_read_replica=-1,
    )
    with socket.create_server((HOST, 0)) as silent:
        servers = f"{HOST}:{silent.getsockname()[1]}"
        with closing(KafkaConsumer(bootstrap_servers=servers, api_version=(3, 0))) as consumer:
            patches.use_lean_records(consumer)
            consumer.assign([where])
            consumer.seek(where, 0)
            consumer._fetcher._completed_fetches.append(CompletedFetch(where, 0, 12, answer, None))
            polls = [consumer._fetcher.fetched_records(100)[0][where] for _ in range(2)]
    assert [[each.offset for each in poll] for poll in polls] == [[0, 1, 2, 3], [4, 5]]
    assert isinstance(polls[0][0], patches.Record)
