"""Opens kafka-python's clients, and turns its errors into ours."""

import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, errors
from kafka.net.compat import KafkaNetClient
from kafka.net.manager import KafkaConnectionManager
from kafka.net.selector import NetworkSelector

from unstale.access import KafkaAccess, tls_error_in
from unstale.errors import InputError, UnavailableError

TIMEOUT_MS = 10_000
_POLL_BYTES, _POLL_RECORDS = 4 * 1024 * 1024, 2000
_PROTOCOL = "UNSTALE_KAFKA_SECURITY_PROTOCOL"


def poll_size(last_size: int, records: Iterable[Any]) -> int:
    """The client limits only compressed bytes, which can stand for a thousand times more."""
    largest = max(len(each.value or b"") for each in records)
    return min(_POLL_BYTES // (largest + 1) + 1, 2 * last_size, _POLL_RECORDS)


class Clients:
    def __init__(self, access: KafkaAccess) -> None:
        self._access = access
        self._refusals: deque[str] = deque(maxlen=1)

    def admin(self) -> Any:
        return self._open(_Admin)

    def consumer(self, group: str | None, **settings: object) -> Any:
        return self._open(
            KafkaConsumer,
            group_id=group,
            enable_auto_commit=False,
            auto_offset_reset="none",  # A reset would skip events without a word.
            allow_auto_create_topics=False,
            # The least that a broker allows by default: how long a dead worker holds a partition.
            session_timeout_ms=6000,
            heartbeat_interval_ms=1000,
            fetch_max_bytes=2 * 1024 * 1024,
            # Also how long poll() may sleep when it finds no fetch under way.
            retry_backoff_ms=10,
            metadata_max_age_ms=10_000,
            metrics_enabled=False,
            **settings,
        )

    def producer(self) -> Any:
        return self._open(
            KafkaProducer,
            compression_type="gzip",
            enable_idempotence=False,
            max_request_size=64 * 1024 * 1024,  # Before compression. The broker has the last word.
            max_block_ms=TIMEOUT_MS,
            delivery_timeout_ms=2 * TIMEOUT_MS,
            metrics_enabled=False,
        )

    @contextmanager
    def translating(self) -> Iterator[None]:
        try:
            # A client whose new connections are refused just stays quiet, on its old ones.
            if self._refusals:
                raise _ExplainedError(self._refusals.pop())
            yield
        except (errors.KafkaError, OSError) as error:
            self._refusals.clear()
            cause = _refusal(self._access, error) or describe(error)
            raise UnavailableError("Kafka", self._access.servers, cause) from error

    def _open(self, kind: Any, **settings: object) -> Any:
        # A client starts its I/O thread before it connects, and leaves it running if that fails.
        started = []
        security = _security(self._access)

        def network(**config: object) -> Any:
            net = NetworkSelector(**config)
            manager = _Connections(net, self._access, self._refusals.append, config)
            started.append(KafkaNetClient(net, manager))
            return started[-1]

        try:
            return kind(
                bootstrap_servers=self._access.servers.split(","),
                client_id="unstale",
                kafka_client=network,
                bootstrap_timeout_ms=3000,
                request_timeout_ms=TIMEOUT_MS,
                reconnect_backoff_max_ms=1000,
                **security,
                **settings,
            )
        except BaseException:
            for client in started:
                client.close()
            raise


def describe(error: Exception) -> str:
    if isinstance(error, _ExplainedError):
        return str(error)
    if isinstance(error, errors.TopicAuthorizationFailedError):
        named = error.args[0] if error.args else ""
        topics = ", ".join(sorted(named)) if isinstance(named, set) else named
        return (
            f"this account may not use the topic {topics}; "
            "grant it Read on the topic of events, and Write on that of dead letters"
        )
    if isinstance(error, errors.GroupAuthorizationFailedError):
        return "this account may not use the consumer group; grant it Read on UNSTALE_GROUP"
    return str(error)


class _ExplainedError(errors.KafkaError):  # type: ignore[misc]
    def __str__(self) -> str:
        return str(self.args[0])


class _MayNotCreateError(_ExplainedError, errors.TopicAuthorizationFailedError):  # type: ignore[misc]
    pass


class _Admin(KafkaAdminClient):  # type: ignore[misc]
    def create_topics(self, topics: Any, **options: object) -> Any:
        try:
            return super().create_topics(topics, **options)
        except errors.TopicAuthorizationFailedError:
            raise _MayNotCreateError(
                f"there is no topic {', '.join(topics)}, and this account may not create it; "
                "have it created with cleanup.policy=delete"
            ) from None


class _Connections(KafkaConnectionManager):  # type: ignore[misc]
    """The client's own keeps its first credentials for ever, waits for a TLS handshake for ever,
    and reports every failure to connect as a timeout. This runs on the client's I/O thread.
    """

    def __init__(
        self, net: Any, access: KafkaAccess, refused: Callable[[str], object], config: Any
    ) -> None:
        super().__init__(net, **config)
        self._access, self._refused = access, refused
        self._failures: Counter[object] = Counter()
        self._cause: str | None = None

    def bootstrap(self, *arguments: object, **options: object) -> None:
        try:
            super().bootstrap(*arguments, **options)
        except errors.KafkaTimeoutError:
            if self._cause:
                raise _ExplainedError(self._cause) from None
            raise

    def maybe_raise_auth_failure(self, node_id: object) -> None:
        """Ends a bootstrap early. One hang-up may be chance, but two from each server are not."""
        if self._cause and not self.bootstrapped:
            servers = self.cluster.bootstrap_brokers()
            if all(self._failures[each.node_id] >= 2 for each in servers):
                raise _ExplainedError(self._cause)

    async def _connect(self, node: Any, conn: Any, **options: Any) -> None:
        def failed(error: Exception) -> None:
            refusal = _refusal(self._access, error)
            if refusal and self.bootstrapped:
                self._refused(refusal)
            if cause := refusal or _mismatch(self._access, error, conn.broker_version is not None):
                self._cause = cause
                self._failures[node.node_id] += 1

        def give_up() -> None:
            if conn.initializing:
                conn.close(errors.KafkaTimeoutError("no answer to the handshake"))

        conn.close_future.add_errback(failed)
        if self._access.tls or self._access.login:
            try:
                current = _security(self._access)
            except _ExplainedError as error:
                conn.close(error)
                return
            self.config |= current
            conn.config |= current
            self._net.call_at(options.get("timeout_at") or time.monotonic() + 10, give_up)
        await super()._connect(node, conn, **options)

    async def _build_transport(self, *arguments: object, **options: object) -> Any:
        transport = await super()._build_transport(*arguments, **options)
        if self._access.login:
            receive = transport._sock_recv

            def receive_last_words() -> tuple[bytes, object]:
                """A broker says why it refuses and hangs up; the client would see only the end."""
                data, error = receive()
                return data, None if data else error

            transport._sock_recv = receive_last_words
        return transport


def _security(access: KafkaAccess) -> dict[str, object]:
    """The client's settings, from the files as they are now."""
    protocol = ("SASL_" if access.login else "") + ("SSL" if access.tls else "PLAINTEXT")
    settings: dict[str, object] = {"security_protocol": protocol}
    if access.tls:
        try:
            settings["ssl_context"] = access.tls.context()
        except InputError as error:  # A file may be halfway through its rotation.
            raise _ExplainedError(str(error)) from None
    if access.login:
        name = access.login.username
        if access.mechanism.startswith("SCRAM"):  # RFC 5802's escapes, which the client leaves out.
            name = name.replace("=", "=3D").replace(",", "=2C")
        settings["sasl_mechanism"] = access.mechanism
        settings["sasl_plain_username"] = name
        settings["sasl_plain_password"] = access.login.password()
    return settings


def _refusal(access: KafkaAccess, error: Exception) -> str | None:
    """The cause and remedy, if they lie in our credentials, so that every broker would agree."""
    if isinstance(error, _ExplainedError):
        return str(error)
    if isinstance(error, errors.SaslAuthenticationFailedError):
        return (
            f"it refused the {access.mechanism} login; "
            "correct UNSTALE_KAFKA_SASL_USERNAME and UNSTALE_KAFKA_SASL_PASSWORD"
        )
    return access.tls.explain(error) if access.tls and access.tls.was_turned_away(error) else None


def _mismatch(access: KafkaAccess, error: Exception, has_answered: bool) -> str | None:
    """The cause and remedy of a lost connection, if the listener may expect other settings."""
    if isinstance(error, errors.UnsupportedSaslMechanismError):
        return f"it does not offer {access.mechanism}; correct UNSTALE_KAFKA_SASL_MECHANISM"
    if isinstance(error, errors.IllegalSaslStateError):
        return f"this port does not speak SASL; use one that does, or correct {_PROTOCOL}"
    if access.tls and (known := access.tls.explain(error)):
        return known
    if not _is_hang_up(error):
        return None
    if has_answered and access.login:
        return "it hung up during the login; check the settings UNSTALE_KAFKA_SASL_*"
    if has_answered:
        sasl = "SASL_SSL" if access.tls else "SASL_PLAINTEXT"
        return f"it answered and then hung up; if this port wants SASL, set {_PROTOCOL} to {sasl}"
    if not access.tls:
        tls = "SASL_SSL" if access.login else "SSL or SASL_SSL"
        return f"it hung up without an answer; if this port speaks TLS, set {_PROTOCOL} to {tls}"
    if "Handshake failed" in str(error):
        return f"it hung up on the TLS handshake; if this port speaks no TLS, correct {_PROTOCOL}"
    return f"it hung up after the TLS handshake; {access.tls.identity_remedy}"


def _is_hang_up(error: Exception) -> bool:
    """The client may take a TLS alert for the start of a huge frame."""
    signs = ("socket disconnected", "Handshake failed", "reset by peer", "Broken pipe")
    is_garbled = isinstance(error, errors.InvalidReceiveError) or tls_error_in(error) is not None
    return is_garbled or any(sign in str(error) for sign in signs)
