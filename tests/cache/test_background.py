"""A background reload runs after its caller has moved on."""

import threading
from functools import partial
from types import SimpleNamespace

import pytest

from stack.daemons import eventually

current_account = None


@pytest.fixture
def cache(new_cache):
    return new_cache(budget=60, stale=60)


@pytest.fixture
def moved_on():
    event = threading.Event()
    yield event
    event.set()


@pytest.mark.parametrize(
    "how", ["lambda", "helper", "partial", "argument", "keyword", "closed over", "default"]
)
def test_a_reload_keeps_the_loop_variable_that_it_was_asked_with(cache, moved_on, how):
    keys = ["k:0", "k:1", "k:2"]
    cache.get_many(keys, lambda missing: dict.fromkeys(missing, "old"))
    cache.invalidate(keys=keys)

    def helper(*_):
        return moved_on.wait() and number

    def run(load):
        return load()

    for number in range(3):
        bound = partial(run, helper)
        loaders = {
            "argument": bound,
            "keyword": partial(run, load=helper),
            "closed over": lambda: bound(),  # noqa: B023
            "default": lambda load=helper: load(),
            "lambda": lambda: moved_on.wait() and number,  # noqa: B023
            "helper": lambda: helper(),
            "partial": partial(helper, "unused"),
        }
        assert cache.get(f"k:{number}", loaders[how]) == "old"
    moved_on.set()
    eventually(lambda: "old" not in cache.get_many(keys, lambda _: 1 / 0, lock_ttl=0).values())
    assert list(cache.get_many(keys, pytest.fail).values()) == [0, 1, 2]


def test_a_reload_still_shares_a_variable_that_it_assigns(cache):
    calls = 0

    def count():
        nonlocal calls
        calls += 1
        return calls

    cache.get("k", count)
    cache.invalidate(keys=["k"])
    assert cache.get("k", count) == 1
    eventually(lambda: calls == 2)


def whose_account(event):
    return event.wait() and current_account


bound_globally = partial(whose_account)


class Bound(partial):
    pass


@pytest.mark.parametrize("how", ["global", "helper", "global partial", "subclass", "method"])
def test_a_reload_is_discarded_if_a_variable_that_cannot_be_copied_is_rebound(
    cache, moved_on, seen, how
):
    global current_account

    class Loader:
        def load(self):
            return moved_on.wait() and number

    loaders = {
        "global": lambda: moved_on.wait() and current_account,
        "helper": lambda: whose_account(moved_on),
        "global partial": lambda: bound_globally(moved_on),
        "subclass": Bound(lambda: moved_on.wait() and number),
        "method": Loader().load,
    }
    cache.get("k:1", lambda: "old")
    cache.invalidate(keys=["k:1"])
    current_account = number = 1
    assert cache.get("k:1", loaders[how]) == "old"
    current_account = number = 2
    moved_on.set()
    eventually(lambda: seen["unstored:arguments-changed"])
    assert cache.get("k:1", lambda: 1, stale=0) == 1


@pytest.mark.parametrize("when", ["at once", "during the load"])
def test_a_reload_is_discarded_if_an_argument_comes_to_spell_another_key(
    server, cache, load, moved_on, seen, when
):
    @cache.cached("user:{user.id}")
    def whose(user):
        load()
        return user.id

    user = SimpleNamespace(id=1)
    whose(user)
    cache.invalidate(keys=["user:1"])
    load.during = moved_on.wait
    assert whose(user) == 1
    eventually(lambda: when == "at once" or load.calls == 2)
    user.id = 2
    moved_on.set()
    eventually(lambda: seen["unstored:arguments-changed"])
    assert not server.keys("unstale:v1:l:*")
    assert whose(SimpleNamespace(id=1)) == 1
