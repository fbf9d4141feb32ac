import json
import ssl
import threading
from contextlib import closing
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from stack.certificates import Authority
from stack.daemons import eventually
from stack.ports import HOST
from stack.secured import CONNECT_LOGIN
from unstale import settings
from unstale.connectors.rest import Connect
from unstale.errors import UnavailableError
from unstale.settings import loading


@pytest.fixture
def https(secured, tmp_path):
    secured.await_connect()
    (tmp_path / "login").write_text(f"\ufeff{CONNECT_LOGIN[1]}\r\n", encoding="utf-8")
    return {
        "connect_url": secured.connect_url,
        "connect_ssl_cafile": secured.authority.cafile,
        "connect_username": CONNECT_LOGIN[0],
        "connect_password_file": tmp_path / "login",
    }


@pytest.fixture
def client(variables):
    return lambda chosen: closing(Connect(loading.load({}, variables(chosen)).connect_access))


def test_apply_through_https_starts_a_connector_whose_events_cross_a_secured_broker(
    secured, https, topic, unstale, tmp_path
):
    topic.create()
    (tmp_path / "events").write_text('{"v": 1, "keys": ["balance"]}\n')
    connector = {
        "name": topic.name,
        "connector.class": "org.apache.kafka.connect.file.FileStreamSourceConnector",
        "value.converter": "org.apache.kafka.connect.storage.StringConverter",
        "file": str(tmp_path / "events"),
        "topic": topic.name,
    }
    (tmp_path / "connectors").mkdir()
    (tmp_path / "connectors/file.json").write_text(json.dumps(connector))
    flags = [f"{settings.flag(name)}={value}" for name, value in https.items()]
    done = unstale("apply", "connectors", *flags)
    assert (done.returncode, done.stderr) == (0, "")
    with secured.rest() as rest:
        assert topic.name in rest.get("/connectors").json()
    assert eventually(topic.end) == 1


def test_a_wrong_password_is_one_line(https, unstale, variables):
    wrong = {"connect_password_file": "", "connect_password": "hunter2-old"}
    done = unstale("restart", "any", **variables(https | wrong))
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1
    assert "it refused the login; correct UNSTALE_CONNECT_USERNAME" in line
    assert "hunter2" not in line + done.stdout


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"connect_username": "", "connect_password_file": ""}, "it wants a login; set UNSTALE_"),
        ({"connect_ssl_cafile": ""}, "not trusted .*; set UNSTALE_CONNECT_SSL_CAFILE"),
    ],
)
def test_what_is_missing_is_named(https, client, changes, expected):
    with client(https | changes) as connect, pytest.raises(UnavailableError, match=expected):
        connect.everything()


def test_plain_http_to_the_tls_port_is_named(https, client):
    plain = {"connect_url": https["connect_url"].replace("https", "http"), "connect_ssl_cafile": ""}
    with client(https | plain) as connect, pytest.raises(UnavailableError, match="write https://"):
        connect.everything()


def test_the_login_may_be_in_the_url(https, client):
    url = https["connect_url"].replace("//", f"//{':'.join(CONNECT_LOGIN)}@")
    changes = {"connect_url": url, "connect_username": "", "connect_password_file": ""}
    with client(https | changes) as connect:
        assert connect.plugins()
        assert connect.address == https["connect_url"]


def test_rotated_files_are_read_again(secured, https, client, tmp_path):
    ours = Authority(tmp_path / "other").issue("deployer")
    https["connect_password_file"].write_text("hunter2-old")
    identity = {"connect_ssl_certfile": ours.certfile, "connect_ssl_keyfile": ours.keyfile}
    with client(https | identity) as connect:
        with pytest.raises(UnavailableError, match="that it trusts UNSTALE_CONNECT_SSL_CERTFILE"):
            connect.plugins()
        renewed = secured.authority.issue("deployer")
        renewed.certfile.replace(ours.certfile)
        with pytest.raises(UnavailableError, match="KEYFILE: the key is not the certificate's"):
            connect.plugins()
        renewed.keyfile.replace(ours.keyfile)
        with pytest.raises(UnavailableError, match="refused the login"):
            connect.plugins()
        https["connect_password_file"].write_text(CONNECT_LOGIN[1])
        assert connect.plugins()


@pytest.mark.parametrize(
    ("certificate", "expected"),
    [
        ({"host": HOST, "until": datetime(2020, 1, 1, tzinfo=UTC)}, "has expired; renew it"),
        ({"host": "elsewhere.invalid"}, "its certificate is for another host"),
        (None, "this port does not speak TLS"),
    ],
)
def test_a_server_without_a_valid_certificate_is_named(client, tmp_path, certificate, expected):
    authority = Authority(tmp_path)
    with HTTPServer((HOST, 0), BaseHTTPRequestHandler) as server:
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*authority.issue("server", **certificate)[:2])
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"https://{HOST}:{server.server_port}"
        with (
            client({"connect_url": url, "connect_ssl_cafile": authority.cafile}) as connect,
            pytest.raises(UnavailableError, match=expected),
        ):
            connect.plugins()
