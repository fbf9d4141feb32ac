"""A cached function in each library, set up as its own manual advises."""

import json
from collections.abc import Awaitable, Callable
from typing import Any

import cashews
import dogpile.cache
import redis
from redis.cache import CacheConfig

from bench.pipelines import KEY, TAG
from unstale import AsyncCache, Cache

Function = Callable[[int], Any]
AsyncFunction = Callable[[int], Awaitable[Any]]
_TTL_S = 3600


def by_hand(client: Any, load: Function) -> Function:
    def cached(customer: int) -> Any:
        if (stored := client.get(f"{KEY}{customer}")) is not None:
            return json.loads(stored)
        client.set(f"{KEY}{customer}", json.dumps(value := load(customer)), ex=_TTL_S)
        return value

    return cached


def with_dogpile(url: str, load: Function) -> Function:
    region = dogpile.cache.make_region(
        function_key_generator=lambda *_: lambda customer: f"{KEY}{customer}"
    )
    arguments = {
        "url": url,
        "redis_expiration_time": 2 * _TTL_S,
        "distributed_lock": True,
        "thread_local_lock": False,
    }
    region.configure("dogpile.cache.redis", expiration_time=_TTL_S, arguments=arguments)

    @region.cache_on_arguments()
    def cached(customer: int) -> Any:
        return load(customer)

    return cached


def client_side(url: str) -> Any:
    """Returns a redis-py client that keeps what it has read in the process."""
    return redis.Redis.from_url(url, protocol=3, cache_config=CacheConfig())


def with_cashews(url: str, load: AsyncFunction, *, is_local: bool = False) -> AsyncFunction:
    cache = cashews.Cache()
    own = {"client_side": True, "client_side_prefix": KEY} if is_local else {}
    cache.setup(url, max_connections=200, **own)  # type: ignore[arg-type]
    key = "{customer}" if is_local else KEY + "{customer}"
    cached: AsyncFunction = cache(ttl=_TTL_S, key=key)(load)
    return cached


def with_unstale(cache: Cache | AsyncCache, load: Any) -> Any:
    return cache.cached(KEY + "{customer}", tags=[TAG + "{customer}"], ttl=_TTL_S)(load)
