"""These tests hold today's code to two promises, against every release in `releases.py`.

1. A program that was written against a release keeps working.
2. What a release stored can still be read, and any mix of versions keeps the cache fresh.

They use only the public surface, so moving or renaming an internal module never changes them.
"""

import pytest

from stack import ROOT
from tests.released.releases import RELEASES
from tests.released.trees import Tree, extract


@pytest.fixture(scope="session")
def today():
    with Tree(ROOT).answering() as tree:
        yield tree


@pytest.fixture(scope="session", params=RELEASES, ids=lambda commit: commit[:7])
def release(request, tmp_path_factory):
    with extract(request.param, tmp_path_factory.mktemp("release")).answering() as tree:
        yield tree


@pytest.fixture(scope="module", params=["release-to-today", "today-to-release"])
def direction(request, release, today):
    """A test that takes `writer` and `reader` runs twice, with their roles exchanged."""
    return (release, today) if request.param == "release-to-today" else (today, release)


@pytest.fixture(scope="module")
def writer(direction):
    """This tree stores something."""
    return direction[0]


@pytest.fixture(scope="module")
def reader(direction):
    """This tree finds what the other one stored."""
    return direction[1]


@pytest.fixture
def redis_url(settings, server):
    """The Redis at this address is empty."""
    return settings["UNSTALE_REDIS_URL"]
