"""Settings that are valid alone, and not together."""

from collections.abc import Collection, Iterable, Iterator
from urllib.parse import urlsplit

from unstale.access import Tls
from unstale.errors import InputError
from unstale.settings import BASIC, SASL, SECRETS, TLS_FILES, Settings, variable


def conflicts(settings: Settings, needed: Collection[str]) -> Iterator[str]:
    if settings.tag_prefix.startswith(settings.layout.own):
        yield (
            f"the tag prefix lies inside the namespace {settings.layout.own}, where no event may "
            f"delete; change {variable('tag_prefix')} or {variable('namespace')}"
        )
    if "kafka" in needed:
        protocol = variable("kafka_security_protocol")
        remedy = f"set {protocol} to SSL or SASL_SSL"
        yield from _tls_conflicts(settings, "kafka", settings.kafka_access.tls, remedy)
        if settings.kafka_security_protocol.startswith("SASL"):
            yield from _lacking(settings, "SASL", SASL)
        elif stray := _set(settings, SASL):
            yield f"{stray[0]} needs SASL; set {protocol} to SASL_SSL or SASL_PLAINTEXT"
    if "connect_url" in needed:
        url, remedy = urlsplit(settings.connect_url), "start UNSTALE_CONNECT_URL with https://"
        tls = settings.connect_access.tls if url.scheme == "https" else None
        yield from _tls_conflicts(settings, "connect", tls, remedy)
        if (login := _set(settings, BASIC)) and url.username:
            yield f"UNSTALE_CONNECT_URL holds a login, and {login[0]} is set too; keep one"
        elif login:
            yield from _lacking(settings, login[0], BASIC)
        if ":" in settings.connect_username:
            yield "UNSTALE_CONNECT_USERNAME holds a colon; give the name alone"


def _tls_conflicts(settings: Settings, service: str, tls: Tls | None, remedy: str) -> Iterator[str]:
    if tls is None:
        if stray := _set(settings, [f"{service}_{name}" for name in TLS_FILES]):
            yield f"{stray[0]} needs TLS; {remedy}"
    elif tls.keyfile and not tls.certfile:
        yield from _lacking(settings, f"{tls.settings}_KEYFILE", [f"{service}_ssl_certfile"])
    elif tls.cafile or tls.certfile:
        try:
            tls.context()
        except InputError as error:
            yield str(error)


def _set(settings: Settings, names: Iterable[str]) -> list[str]:
    return [variable(name) for name in names if getattr(settings, name)]


def _lacking(settings: Settings, asker: str, names: Iterable[str]) -> Iterator[str]:
    if unset := [
        f"{variable(name)}_FILE (or {variable(name)})" if name in SECRETS else variable(name)
        for name in names
        if not getattr(settings, name)
    ]:
        yield f"{asker} is not enough alone; also set {', '.join(unset)}"
