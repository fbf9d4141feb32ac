"""An application that was written against the first release, and that runs on every tree."""

import asyncio
import json
import os
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import BaseModel

import unstale
from unstale import AsyncCache, Cache, codec_for, depends_on


class Status(Enum):
    OPEN = "open"


class Money(NamedTuple):
    amount: Decimal
    currency: str


@dataclass
class Account:
    number: int
    status: Status
    balance: Money


class Customer(BaseModel):
    name: str
    since: date


ACCOUNT = Account(7, Status.OPEN, Money(Decimal("990.50"), "EUR"))
BUILT_IN = {
    "scalars": [None, True, -1, 2**80, 1.5, "é", b"\xff", bytearray(b"a"), Decimal("7.90")],
    "containers": [(1, (2,)), {3}, frozenset({4}), {5: "a key that is not text"}],
    "moment": datetime(2026, 10, 25, 2, 30, tzinfo=ZoneInfo("Europe/Paris"), fold=1),
    "times": [date(2026, 3, 1), time(9, 30, tzinfo=UTC), timedelta(1, 2, 3)],
    "id": UUID(int=7),
}


def read_every_kind(url):
    """Reads entries of every kind. Returns the values' reprs, and the names of what it loaded."""
    loaded = []

    def load(name, value):
        loaded.append(name)
        return value

    options = {"source": "bank", "budget": 600, "negative_ttl": 600}
    cache = Cache(url, **options)

    @cache.cached("account:{number}:{currency}", tags=["acct:{number}"])
    def account(number: int, currency: str | None) -> Account:
        return load(f"dataclass in {currency!r}", ACCOUNT)

    @cache.cached("customer:{owner.number}", version="2:b")
    def customers(owner: Account) -> list[Customer]:
        return load("model", [Customer(name="Ada", since=date(2020, 1, 2))])

    @cache.cached("search:{filters|hash}", ignore=["trace"])
    def search(filters: object, trace: int) -> tuple[Counter[str], Account | Money]:
        return load("hashed arguments", (Counter("aab"), ACCOUNT))

    def dashboard():
        depends_on("cust:3")
        return load("nested", [account(7, "EUR").number])

    async def read_asynchronously():
        async with AsyncCache(url, **options) as asynchronous:

            @asynchronous.cached("rate:{day}")
            async def rate(day: date) -> Money:
                return load("coroutine", ACCOUNT.balance)

            return await rate(date(2026, 3, 1))

    with cache:
        values = [
            cache.get("built-in", lambda: load("built-in", BUILT_IN), tags=["a", "b:c"]),
            cache.get("none", lambda: load("none", None)),
            cache.get("json", lambda: load("json", {"a": [1]}), codec=json),
            cache.get("typed", lambda: load("typed", [ACCOUNT]), codec=codec_for(list[Account])),
            cache.get_many(["m:1", "m:2"], lambda keys: load("many", dict.fromkeys(keys, 1))),
            cache.get("dashboard:3", dashboard),
            account(7, None),
            account(7, "US "),
            customers(ACCOUNT),
            search([BUILT_IN, {"b", "a"}, ACCOUNT], trace=os.getpid()),
            asyncio.run(read_asynchronously()),
        ]
    return {"values": list(map(repr, values)), "loaded": loaded}


def read(url, key, tags=(), after=None, value="a value", **options):
    """Reads one entry. Returns "hit", or else the cause of the miss."""
    seen = []
    with Cache(url, observer=seen.append, **{"source": "bank", "budget": None} | options) as cache:
        assert cache.get(key, lambda: value, tags=tags, after=after) == value
    return next(each.cause or each.kind for each in seen if each.kind in ("hit", "miss"))


def invalidate(url, **names):
    with Cache(url) as cache:
        assert cache.invalidate(**names)


def token(url):
    with Cache(url) as cache:
        return cache.token()


_TYPES = {
    "decimal": Decimal,
    "uuid": UUID,
    "bytes": bytes.fromhex,
    "date": date.fromisoformat,
    "time": time.fromisoformat,
    "timestamp": datetime.fromisoformat,
}


def name(template, written):
    """Spells a name from values that are written as in `schemas/vectors.json`."""

    def value(each):
        if not isinstance(each, dict):
            return each
        [(kind, text)] = each.items()
        return _TYPES[kind](text)

    return unstale.name(template, **{column: value(each) for column, each in written.items()})


def invoke_lambda(event, variables):
    """The handler keeps the settings of its first call for as long as the process lives."""
    from unstale.aws import handler

    with mock.patch.dict(os.environ, variables):
        return handler(event, SimpleNamespace(get_remaining_time_in_millis=lambda: 30_000))
