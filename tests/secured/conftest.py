import re

import pytest

from stack import ROOT
from stack.secured import PASSWORD, Secured
from stack.topics import Topic


@pytest.fixture(scope="package")
def secured(beyond_redis, tmp_path_factory):
    services = Secured(tmp_path_factory.mktemp("secured"))
    try:
        services.start_kafka()
        services.launch_connect()
        yield services
    finally:
        services.stop()


@pytest.fixture
def topic(secured):
    """It does not exist yet."""
    return Topic(secured.servers["open"])


@pytest.fixture
def dead(topic):
    return Topic(topic.servers, f"{topic.name}.dead")


@pytest.fixture
def grant(secured, topic):
    """Gives an account the ACLs that the docs list for a command, and no others."""
    page = (ROOT / "docs/security.md").read_text()
    rows = re.findall(r"(?m)^\| (.*) \| `(\w+)` \| (topic|group) `(\S+)` \|$", page)

    def allow(account, command="worker", but=None):
        rights = [
            (operation, kind, name.replace("cache-invalidation", topic.name))
            for commands, operation, kind, name in rows
            if f"`{command}`" in commands and (operation, kind) != but
        ]
        assert rights
        secured.allow(account, *rights)

    return allow


@pytest.fixture
def sasl(secured, topic, tmp_path):
    """The settings of a new account, which is named after `topic` and may do nothing yet."""
    secured.add_account(topic.name)
    (tmp_path / "password").write_text(f"{PASSWORD}\n", encoding="utf-8")
    return {
        "kafka": secured.servers["sasl"],
        "kafka_security_protocol": "SASL_SSL",
        "kafka_ssl_cafile": secured.authority.cafile,
        "kafka_sasl_mechanism": "SCRAM-SHA-512",
        "kafka_sasl_username": topic.name,
        "kafka_sasl_password_file": tmp_path / "password",
    }


@pytest.fixture
def variables():
    def spell(settings):
        return {f"UNSTALE_{name.upper()}": str(value) for name, value in settings.items()}

    return spell
