"""What `Cache` and `AsyncCache` share: their arguments, checked and turned into flows."""

import functools
import inspect
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from typing import Any, Generic, TypeVar, Unpack

from unstale import urls
from unstale.cache import checks, codecs, scope
from unstale.cache.clock import monotonic_us, us
from unstale.cache.drivers import Driver
from unstale.cache.flow import Flow
from unstale.cache.gate import Limits
from unstale.cache.link import KeyRequest
from unstale.cache.observing import Observer, Reporter
from unstale.cache.policy import Options, Policy
from unstale.cache.read import Read
from unstale.cache.signature import Signature
from unstale.store.layout import Layout
from unstale.store.names import Names

MAX_TAGS = 1000
MAX_KEYS = 10_000

D = TypeVar("D", bound=Driver)
TagsByKey = Iterable[str] | Mapping[str, Iterable[str]] | Callable[[str], Iterable[str]]
Step = Coroutine[Any, Any, Any]


class BaseCache(Generic[D]):
    def __init__(
        self,
        redis: Any,
        *,
        namespace: str = "unstale",
        tag_prefix: str = "tag:",
        clock_skew: float = 0.05,
        timeout: float = 1.0,
        limits: Limits | None = None,
        observer: Observer | None = None,
        audit: float = 0.0,
        **options: Unpack[Options],
    ) -> None:
        """`redis` is a URL, a redis-py client, or None to call only the loaders. It connects late.

        `namespace` and `tag_prefix` must be the sidecar's. `timeout` applies to a URL. `audit` is
        the share of hits that are loaded again, to find changes that no rule covers.
        """
        if isinstance(redis, str):
            try:
                redis = urls.redis(redis.strip())
            except ValueError as error:
                raise ValueError(f"redis: {error}") from None
        if not isinstance(limits, Limits | None):
            raise TypeError(f"limits must be a Limits, not {type(limits).__name__}")
        if not checks.text("namespace", namespace) or not checks.text("tag_prefix", tag_prefix):
            raise ValueError("namespace and tag_prefix may not be empty")
        self._policy = Policy().changed(options)
        self._skew = us(checks.seconds("clock_skew", clock_skew))
        self._reporter = Reporter(
            None if observer is None else checks.function("observer", observer)
        )
        audit = checks.number("audit", audit, 0, 1)
        self._driver = self._open(redis, checks.positive_seconds("timeout", timeout))
        layout = Layout(namespace.removesuffix(":"), tag_prefix)
        self._flow = Flow(
            self._driver, layout, limits or Limits(), self._reporter, redis is not None, audit
        )

    def after(self, token: str | None) -> scope.Block:
        """Within it, every read reflects the commit that the token was taken after."""
        return scope.Block(token=scope.read_token("token", token))

    def snapshot(self) -> scope.Block:
        """Goes around a transaction that sees the database as it was at its start."""
        return scope.Block(snapshot=True)

    def bypass(self) -> scope.Block:
        """Goes around a transaction that writes. Within it, nothing is read or stored."""
        return scope.Block(is_bypassed=True)

    def most_missed(self, count: int = 10) -> list[tuple[str, int]]:
        """This process's keys with the most misses. Past 2,000 keys the counts are lower bounds."""
        return self._reporter.misses.most(int(checks.number("count", count, 0, 10**6)))

    def _open(self, redis: Any, timeout_s: float) -> D:
        raise NotImplementedError

    def _one(
        self, key: str, load: object, tags: object, token: int | None, options: Options
    ) -> tuple[Read, KeyRequest]:
        policy = self._policy.changed(options)
        want = KeyRequest(
            checks.text("key", key), checks.texts("tags", tags, MAX_TAGS), policy.version
        )
        return Read(checks.function("load", load), policy, self._skew, token), want

    async def _many(
        self, keys: object, load: object, tags: TagsByKey, after: object, options: Options
    ) -> dict[str, Any]:
        policy, token = self._policy.changed(options), scope.read_token("after", after)
        read = Read(checks.function("load", load), policy, self._skew, token, is_batch=True)
        if isinstance(keys, Mapping):
            raise TypeError("keys must be a list of str; a dict of each key's tags goes in tags")
        tags_of = _tags_of(tags)
        wants = [
            KeyRequest(key, tags_of(key), policy.version)
            for key in dict.fromkeys(checks.texts("keys", keys, MAX_KEYS))
        ]
        results = await self._flow.get(read, wants) if wants else {}
        return {want.key: results[want.key] for want in wants}

    def _invalidate(self, tags: object, keys: object, patterns: object) -> Step:
        names = Names(set(checks.texts("tags", tags)), set(checks.texts("keys", keys)))
        for pattern in checks.texts("patterns", patterns):
            if "*" in pattern[:-1]:
                raise ValueError(f"patterns: in {pattern!r}, only a * at the end is a wildcard")
            names.add_pattern(pattern)
        return self._flow.invalidate(names, self._policy)

    def _guard(
        self, function: Any, key: str, tags: Any, ignore: Any, options: Options
    ) -> Callable[..., Step]:
        """Gives what a call of the decorated function runs."""
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"{function.__qualname__} is a generator; return a list")
        if isinstance(function, classmethod | staticmethod | property):
            raise TypeError(f"put @{type(function).__name__} above @cached")
        signature = Signature(checks.function("what cached decorates", function), key, tags, ignore)
        codec = self._policy.codec or codecs.Exact(signature.return_type)
        policy = self._policy._replace(label=key, codec=codec).changed(options)

        async def guarded(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            name, its_tags, identity = names = signature.names(args, kwargs)
            load = functools.partial(function, *args, **kwargs)
            spells_same = functools.partial(signature.gives, names, args, kwargs)
            read = Read(load, policy, self._skew, None, identity, False, spells_same)
            return (await self._flow.get(read, [KeyRequest(name, its_tags, policy.version)]))[name]

        return guarded

    async def _prewarm(self, function: Any, calls: Iterable[Any], rate: float) -> int:
        checks.function("function", function)
        interval, count, due = us(1 / checks.number("rate", rate, 0.001)), 0, 0
        for count, arguments in enumerate(calls, 1):  # noqa: B007
            await self._driver.sleep(max(due - monotonic_us(), 0) / 1e6)
            due = monotonic_us() + interval  # After a slow load it does not catch up in a burst.
            spread: Sequence[Any] = arguments if isinstance(arguments, tuple) else [arguments]
            await self._driver.call(function, *spread)
        return count


def _tags_of(tags: TagsByKey) -> Callable[[str], list[str]]:
    if callable(tags) or isinstance(tags, Mapping):
        its = tags if callable(tags) else functools.partial(_listed_tags, tags)
        return lambda key: checks.texts("tags", its(key), MAX_TAGS)
    shared = checks.texts("tags", tags, MAX_TAGS)
    return lambda _: shared


def _listed_tags(tags: Mapping[str, Iterable[str]], key: str) -> object:
    try:
        return tags[key]
    except KeyError:
        raise ValueError(f"tags leaves out the key {key!r}; if it has none, give it []") from None
