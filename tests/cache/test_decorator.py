import enum
import functools
import inspect
import json
import pickle
import subprocess
import sys
from collections import OrderedDict
from dataclasses import InitVar, dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from types import SimpleNamespace
from typing import Any

import pydantic
import pytest
from django.utils.datastructures import MultiValueDict
from werkzeug.datastructures import CombinedMultiDict, ImmutableMultiDict, MultiDict

from unstale import AsyncCache, Cache, codec_for


class Kind(enum.Enum):
    DEBIT = "d"


class Owner(pydantic.BaseModel):
    full_name: str = pydantic.Field(alias="fullName")
    limit: Decimal


@dataclass(frozen=True)
class Account:
    balance: Decimal
    opened: datetime
    kind: Kind
    owner: Owner
    notes: dict[str, Any]


OWNER = Owner(fullName="Bakery", limit=Decimal("1.50"))
ACCOUNT = Account(Decimal("7.90"), datetime.now(UTC), Kind.DEBIT, OWNER, {"on": date(2026, 3, 1)})


def test_names_are_spelled_as_the_transform_spells_them(cache, load):
    @cache.cached("bal:{account}:{currency|upper}", tags=["at:{amount}"], ignore=["amount"])
    def balance(account, currency="eur", *, amount=Decimal("7.90")):
        return load()

    assert [balance(7), balance(7, "EUR"), balance(currency="eur", account="7")] == [1, 1, 1]
    cache.invalidate(keys=["bal:7:EUR"])
    assert balance(7) == 2
    cache.invalidate(tags=["at:7.9"])
    assert balance(7) == 3
    cache.refresh("bal:7:EUR", lambda: "written through", tags=["at:7.9"])
    assert balance(7) == "written through"


def test_methods_attributes_and_hashes(cache, load):
    class Reports:
        tenant = "T1"

        @cache.cached("{self.tenant}:{user.id}:{filters|hash}")
        def search(self, user, **filters):
            return load()

    search, user = Reports().search, SimpleNamespace(id=5)
    assert [search(user, a=1, b={"x", "y"}), search({"id": 5}, b={"y", "x"}, a=1)] == [1, 1]
    assert [search(user, a="1", b={"x", "y"}), search(user, a=ACCOUNT), search(user)] == [2, 3, 4]


@pytest.mark.parametrize(
    ("first", "second"),
    [(("a:b", "c"), ("a", "b:c")), ((None, "x"), ("null", "x")), (("a ", "x"), ("a", "x"))],
)
def test_arguments_that_spell_the_same_key_never_share_a_value(cache, first, second):
    @cache.cached("secret:{tenant}:{user}")
    def secret(tenant, user):
        return tenant, user

    assert [secret(*each) for each in (first, second, first)] == [first, second, first]


def injects(*injected, after=0):
    """Decorates as `@with_session` does. Its wrapper claims the signature of what it wraps."""

    def decorate(function):
        return functools.wraps(function)(
            lambda *args, **kwargs: function(*args[:after], *injected, *args[after:], **kwargs)
        )

    return decorate


def test_an_injected_argument_never_makes_two_calls_share_a_value(cache, caplog):
    session = object()

    @cache.cached("page:{n}", ignore=["session"])
    @injects(session)
    def page(session, n=0):
        return n

    @cache.cached("ids:{ids|hash}", ignore=["session"])
    @injects(session)
    def first(session, *ids):
        return ids[0]

    @cache.cached("two:{user.id}", ignore=["self", "session", "log"])
    @injects(session, session, after=1)
    def method(self, session, log=None, user=SimpleNamespace(id=0)):  # noqa: B008
        return user.id

    assert [page(1), page(2), first(1), first(2)] == [1, 2, 1, 2]
    assert [method(session, SimpleNamespace(id=n)) for n in (1, 2)] == [1, 2]
    assert caplog.text.count("page is not cached") == 1
    assert "put @cached below" in caplog.text


def test_a_wrapper_that_injects_nothing_is_cached_as_before(cache, load):
    @cache.cached("page:{n}", ignore=["session"])
    @injects()
    def page(session, n=0):
        return load()

    assert [page(object()), page(object()), page(session=7), page(7, 1), page(8, n=1)] == [
        *(1, 1, 1),
        *(2, 2),
    ]


@dataclass
class Scoped:
    text: str
    tenant: InitVar[str]

    def __post_init__(self, tenant):
        self._tenant, self._connection = tenant, object()

    @functools.cached_property
    def words(self):
        return self.text.split()


class Private(pydantic.BaseModel):
    _tenant: str

    def of(self, tenant):
        self._tenant = tenant
        return self


class Pairs(pydantic.RootModel[list[tuple[str, int]]]):
    def __iter__(self):
        return iter(self.root)


class Sorted(dict):
    def __init__(self, order):
        self.order = order


class Dotted(dict):
    __slots__ = ()
    __getattr__ = dict.__getitem__


@dataclass
class Listed(list):
    def __init__(self, last):
        self.append(last)


@pytest.mark.parametrize(
    "make",
    [
        lambda last: MultiDict([("a", "1"), ("a", last)]),
        lambda last: [ImmutableMultiDict([("a", "1"), ("a", last)])],
        lambda last: CombinedMultiDict([MultiDict({"a": "1"}), MultiDict({"a": last})]),
        lambda last: MultiValueDict({"a": [last, "1"]}),
        lambda last: OrderedDict.fromkeys([last, "2", "3"]),
        lambda last: Scoped("a", last),
        lambda last: Private().of(last),
        lambda last: Pairs([("a", int(last)), ("a", 1)]),
        lambda last: Dotted(a=last),
        Sorted,
        Listed,
    ],
)
def test_a_hash_tells_apart_what_a_values_fields_or_items_do_not_show(cache, load, make):
    search = cache.cached("search:{query|hash}")(lambda query: load())
    assert [search(make(last)) for last in "2323"] == [1, 2, 1, 2]


def test_a_hash_does_not_change_when_a_cached_property_is_first_used(cache, load):
    search = cache.cached("search:{query|hash}")(lambda query: query.words and load())
    query = Scoped("a", "t")
    assert [search(query), search(query)] == [1, 1]


def test_a_class_has_no_hash(cache):
    with pytest.raises(TypeError, match="no hash"):
        cache.cached("{kind|hash}")(lambda kind: 1)(Listed)


def test_a_type_that_only_the_type_checker_imports_is_needed_only_for_its_instances(url):
    """Python 3.14 puts off evaluating annotations, as earlier ones do with this import."""
    source = "from __future__ import annotations\n" * (sys.version_info < (3, 14))
    source += "def function(kind: Absent) -> list[Absent]: return values[kind]"
    names = {"values": {"built-in": [Decimal(1)], "instance": [ACCOUNT]}}
    exec(source, names)
    with Cache(url, budget=None) as cache:
        guarded = cache.cached("{kind}")(names["function"])
        assert guarded("built-in") == [1]
        exec(source, twin := {})  # It stands for another process, and would fail if it ran.
        assert cache.cached("{kind}")(twin["function"])("built-in") == [1]
        with pytest.raises(TypeError, match=r"names Absent.*TYPE_CHECKING"):
            guarded("instance")


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Account, ACCOUNT),
        ("list[Account]", [ACCOUNT]),
        (dict[int, Owner | None], {1: OWNER, 2: None}),
        (Kind, Kind.DEBIT),
        (Account, None),
        (float, 1),
        (dict, {"amount": Decimal("7.90")}),
    ],
    ids=lambda each: str(each)[:20],
)
def test_a_hit_has_the_annotated_type(cache, seen, annotation, value):
    def function():
        return value

    function.__annotations__["return"] = annotation
    guarded = cache.cached("k")(function)
    assert repr(guarded()) == repr(guarded()) == repr(value)
    assert seen["hit"] == 1


@pytest.mark.parametrize("annotation", [Any, Owner, "Unknown", list[Any]])
def test_a_value_that_would_come_back_different_is_refused(server, cache, annotation):
    def function():
        return [ACCOUNT]

    function.__annotations__["return"] = annotation
    with pytest.raises(TypeError, match="cannot cache this list") as raised:
        cache.cached("k")(function)()
    assert "Bakery" not in str(raised.value)
    assert not server.keys("unstale:v1:e:*")


def test_an_entry_is_read_only_by_its_own_codec(cache, seen):
    for codec in (codec_for(Account), pickle):
        assert [cache.get("k", lambda: ACCOUNT, codec=codec) for _ in range(2)] == [ACCOUNT] * 2
        assert cache.get("k", lambda: "plain") == "plain"
        cache.invalidate(keys=["k"])
    assert [cache.get("k", lambda: {"é": 1}, codec=json) for _ in range(2)] == [{"é": 1}] * 2
    assert seen["hit"] == 3


def balance(tenant: str, account: int) -> Decimal:
    """Its own words."""


@pytest.mark.parametrize(
    ("key", "options", "message"),
    [
        ("b:{account}", {}, "leaves out tenant"),
        ("b:{account}", {"tags": ["t:{tenant}"]}, "leaves out tenant"),
        ("b:{tenant}:{acount}", {}, "no parameter acount"),
        ("b:{tenant}:{account}", {"ignore": ["db"]}, "no parameter db"),
        ("b:{tenant}:{account", {}, "unmatched"),
    ],
)
def test_a_mistake_fails_when_decorating(key, options, message):
    with pytest.raises(ValueError, match=message):
        Cache(None).cached(key, **options)(balance)


def test_each_cache_decorates_its_own_kind_of_function():
    async def coroutine():
        pass

    with pytest.raises(TypeError, match="use AsyncCache"):
        Cache(None).cached("k")(coroutine)
    with pytest.raises(TypeError, match="use Cache"):
        AsyncCache(None).cached("{tenant}:{account}")(balance)


def test_tools_see_the_real_signature(tmp_path):
    guarded = Cache(None).cached("{tenant}:{account}")(balance)
    assert (inspect.signature(guarded), guarded.__doc__) == (
        inspect.signature(balance),
        "Its own words.",
    )
    (tmp_path / "app.py").write_text(
        "from unstale import AsyncCache, Cache\n"
        "@Cache(None).cached('{n}')\ndef f(n: int) -> str: return ''\n"
        "@AsyncCache(None).cached('{n}')\nasync def g(n: int) -> str: return ''\n"
        "reveal_type(f)\nreveal_type(g)\n"
    )
    # It follows only the imports that lead to the decorator, which spares it redis-py's.
    (tmp_path / "mypy.ini").write_text(
        "[mypy]\nfollow_imports = skip\ncache_dir = /dev/null\n"
        "[mypy-unstale,unstale.cache.api,unstale.cache.policy]\nfollow_imports = silent\n"
    )
    command = [sys.executable, "-m", "mypy", "app.py"]
    said = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert '"def (n: int) -> str"' in said
    assert '"def (n: int) -> typing.Coroutine[Any, Any, str]"' in said
