"""Connect answers 409 to any request while its workers rebalance."""

import time
from functools import partial

import httpx
import pytest

from unstale.access import ConnectAccess
from unstale.connectors.rest import Connect, RefusedError

CONFIG = {"connector.class": "X"}


@pytest.fixture
def connect(monkeypatch):
    """Makes a client whose Connect has no connector, and at first refuses each distinct request."""

    def make(status, times):
        requests = []

        def answer(request):
            requests.append(asked := f"{request.method} {request.url.path}")
            if requests.count(asked) <= times:
                return httpx.Response(status, json={"message": "not now"})
            if asked in ("GET /connectors/a/config", "DELETE /connectors/a"):
                return httpx.Response(404, json={"message": "no such connector"})
            return httpx.Response(200, json={"configs": []} if "validate" in asked else {})

        client = partial(httpx.Client, transport=httpx.MockTransport(answer))
        monkeypatch.setattr(httpx, "Client", client)
        return Connect(ConnectAccess("http://127.0.0.1:1")), requests

    monkeypatch.setattr(time, "sleep", lambda _: None)
    return make


@pytest.mark.parametrize("times", [1, 7])
@pytest.mark.parametrize(
    ("method", "arguments", "last_request"),
    [
        ("everything", [], "GET /connectors"),
        ("plugins", [], "GET /connector-plugins"),
        ("config", ["a"], "GET /connectors"),
        ("problems", [CONFIG], "PUT /connector-plugins/X/config/validate"),
        ("create", ["a", CONFIG, "running"], "POST /connectors"),
        ("update", ["a", CONFIG], "PUT /connectors/a/config"),
        ("set_state", ["a", "paused"], "PUT /connectors/a/pause"),
        ("restart", ["a"], "POST /connectors/a/restart"),
        ("delete", ["a"], "GET /connectors"),
    ],
)
def test_every_call_outlasts_a_rebalance(connect, method, arguments, last_request, times):
    client, requests = connect(409, times)
    getattr(client, method)(*arguments)
    assert requests[-1] == last_request
    assert requests.count(last_request) == times + 1


def test_a_server_error_that_lasts_is_reported_after_six_attempts(connect):
    client, requests = connect(500, 99)
    with pytest.raises(RefusedError, match="500"):
        client.everything()
    assert len(requests) == 6
