"""Defines `Cache` and `AsyncCache`, which check their arguments and hand them to the flow."""

import functools
import inspect
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Self, TypeVar, Unpack, cast

from unstale import urls
from unstale.cache import checks, codecs, scope
from unstale.cache.checks import TagsByKey
from unstale.cache.clock import monotonic_us, us
from unstale.cache.drivers import Driver
from unstale.cache.flow import Flow
from unstale.cache.limits import Limits
from unstale.cache.local import ABSENT
from unstale.cache.observing import Observer, Reporter
from unstale.cache.policy import Options, Policy
from unstale.cache.read import KeyRequest, Read
from unstale.cache.shapes import Shapes
from unstale.cache.signature import CallNames, Signature
from unstale.store.layout import Layout
from unstale.store.names import Names
from unstale.transport.wire import run_blocking

if TYPE_CHECKING:
    from unstale.cache.drivers.blocking import BlockingDriver
    from unstale.cache.drivers.evented import EventedDriver


P = ParamSpec("P")
T = TypeVar("T")
D = TypeVar("D", bound=Driver)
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
        local: int = 0,
        strict: bool = False,
        covered: Iterable[str] = (),
        **options: Unpack[Options],
    ) -> None:
        """`redis` is a URL, a redis-py client, or None to call only the loaders. It connects late.

        `namespace` and `tag_prefix` must be the sidecar's. `timeout` applies to a URL. `audit` is
        the share of hits that are loaded again, to find changes that no rule covers. `local` is
        the number of entries to keep in this process too, where a hit needs no round trip.

        A name that no rule spells is logged, or with `strict` raises UnreachableNameError.
        `covered` lists templates of the names that your own events or `invalidate` calls reach.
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
        self._skew_us = us(checks.seconds("clock_skew", clock_skew))
        self._reporter = Reporter(
            None if observer is None else checks.function("observer", observer)
        )
        audit = checks.number("audit", audit, 0, 1)
        if type(local) is not int:
            raise TypeError(f"local must be a number of entries, not {type(local).__name__}")
        if checks.number("local", local, 0) and not isinstance(redis, str | None):
            raise ValueError("local needs a URL in place of a client, for a connection of its own")
        if not isinstance(strict, bool):
            raise TypeError(f"strict must be True or False, not {type(strict).__name__}")
        templates = checks.texts("covered", covered)
        try:
            declared = Shapes.of_templates(templates)
        except ValueError as error:
            raise ValueError(f"covered: {error}") from None
        self._driver = self._open(redis, checks.positive_seconds("timeout", timeout))
        layout = Layout(namespace.removesuffix(":"), tag_prefix)
        self._flow = Flow(
            self._driver,
            layout,
            limits or Limits(),
            self._reporter,
            skew_us=self._skew_us,
            has_redis=redis is not None,
            audit_rate=audit,
            covered=declared,
            is_strict=strict,
            local_entries=local,
        )
        self._local = self._flow.local

    def after(self, token: str | None) -> scope.Block:
        """Makes every read in the block reflect the commit that the token was taken after."""
        return scope.Block(token_us=scope.read_token("token", token))

    def snapshot(self) -> scope.Block:
        """Goes around a transaction that sees the database as it was at its start."""
        return scope.Block(snapshot=True)

    def bypass(self) -> scope.Block:
        """Goes around a transaction that writes. Within it, nothing is read or stored."""
        return scope.Block(is_bypassed=True)

    def most_missed(self, count: int = 10) -> list[tuple[str, int]]:
        """Returns this process's most missed keys. Past 2,000 keys the counts are lower bounds."""
        return self._reporter.misses.most(int(checks.number("count", count, 0, 10**6)))

    def _open(self, redis: Any, timeout_s: float) -> D:
        raise NotImplementedError

    def _one(
        self, key: str, load: object, tags: object, token_us: int | None, policy: Policy
    ) -> tuple[Read, KeyRequest]:
        request = KeyRequest(
            checks.text("key", key), checks.texts("tags", tags, checks.MAX_TAGS), policy.version
        )
        return Read(checks.function("load", load), policy, self._skew_us, token_us), request

    def _get(
        self, key: str, load: object, tags: object, after: object, options: Options
    ) -> tuple[Any, Step | None]:
        """Returns a local hit, or else the coroutine that reads the key through Redis."""
        policy = self._policy.changed(options) if options else self._policy
        token_us = None if after is None else scope.read_token("after", after)
        if self._local and type(key) is str:
            tags = tags if type(tags) is list else checks.texts("tags", tags)
            if (value := self._local.get(key, tags, policy, token_us)) is not ABSENT:
                return value, None
        read, request = self._one(key, load, tags, token_us, policy)
        return None, self._flow.get(read, [request])

    async def _many(
        self, keys: object, load: object, tags: TagsByKey, after: object, options: Options
    ) -> dict[str, Any]:
        policy, token_us = self._policy.changed(options), scope.read_token("after", after)
        read = Read(checks.function("load", load), policy, self._skew_us, token_us, is_batch=True)
        if isinstance(keys, Mapping):
            raise TypeError("keys must be a list of str; a dict of each key's tags goes in tags")
        tags_of = checks.tags_by_key(tags)
        requests = [
            KeyRequest(key, tags_of(key), policy.version)
            for key in dict.fromkeys(checks.texts("keys", keys, checks.MAX_KEYS))
        ]
        results, wanted = read.results, requests
        if self._local:
            for each in requests:
                if (value := self._local.get(each.key, each.tags, policy, token_us)) is not ABSENT:
                    results[each.key] = value
            wanted = [each for each in requests if each.key not in results]
        if wanted:
            await self._flow.get(read, wanted)
        return {request.key: results[request.key] for request in requests}

    def _invalidate(self, tags: object, keys: object, patterns: object) -> Step:
        names = Names(set(checks.texts("tags", tags)), set(checks.texts("keys", keys)))
        for pattern in checks.texts("patterns", patterns):
            if "*" in pattern[:-1]:
                raise ValueError(f"patterns: in {pattern!r}, only a * at the end is a wildcard")
            names.add_pattern(pattern)
        return self._flow.invalidate(names, self._policy)

    def _guard(
        self, function: Any, key: str, tags: Any, ignore: Any, options: Options
    ) -> Callable[..., tuple[Any, Step | None]]:
        """Returns a function that gives a call's local hit, or else the coroutine that reads it."""
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"{function.__qualname__} is a generator; return a list")
        if isinstance(function, classmethod | staticmethod | property):
            raise TypeError(f"put @{type(function).__name__} above @cached")
        signature = Signature(checks.function("what cached decorates", function), key, tags, ignore)
        codec = self._policy.codec or codecs.Exact(signature.return_type)
        policy = self._policy._replace(label=key, codec=codec).changed(options)
        if local := self._local:
            signature.remember(local.max_entries)

        async def through_redis(names: CallNames | None, args: Any, kwargs: Any) -> Any:
            its_policy = policy
            if names is None:
                self._reporter.warn_once(
                    f"a call of {function.__qualname__} is not cached: the decorator under @cached "
                    "may supply an ignored argument, which would change the key; put @cached "
                    "below that decorator, or pass the ignored arguments by name"
                )
                names, its_policy = signature.names(args, kwargs), policy._replace(budget=0)
            name, its_tags, identity = names
            load = functools.partial(function, *args, **kwargs)
            names_are_unchanged = functools.partial(signature.gives, names, args, kwargs)
            read = Read(load, its_policy, self._skew_us, None, identity, False, names_are_unchanged)
            return (await self._flow.get(read, [KeyRequest(name, its_tags, policy.version)]))[name]

        def call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Step | None]:
            names = signature.of_call(args, kwargs)
            if local and names:
                value = local.get(names[0], names[1], policy, None, names[2])
                if value is not ABSENT:
                    return value, None
            return None, through_redis(names, args, kwargs)

        return call

    async def _prewarm(self, function: Any, calls: Iterable[Any], rate: float) -> int:
        checks.function("function", function)
        interval_us, count, due_us = us(1 / checks.number("rate", rate, 0.001)), 0, 0
        for count, arguments in enumerate(calls, 1):  # noqa: B007
            await self._driver.sleep(max(due_us - monotonic_us(), 0) / 1e6)
            due_us = monotonic_us() + interval_us  # No burst follows a slow load.
            spread: Sequence[Any] = arguments if isinstance(arguments, tuple) else [arguments]
            await self._driver.call(function, *spread)
        return count


class Cache(BaseCache["BlockingDriver"]):
    """Never returns a value that misses a commit which finished over `budget` before the call.

    Share one between threads; it survives a fork. A read may raise what its loader raises,
    TypeError for a value that cannot be stored, OverloadedError, and with `strict`
    UnreachableNameError; never Redis's errors.
    """

    def get(
        self,
        key: str,
        load: Callable[[], T],
        *,
        tags: Iterable[str] = (),
        after: str | None = None,
        **options: Unpack[Options],
    ) -> T:
        """Returns the cached value, or else `load()`'s. `after` is a `token()`."""
        value: T
        value, step = self._get(key, load, tags, after, options)
        if step:
            value = run_blocking(step)[key]
        return value

    def get_many(
        self,
        keys: Iterable[str],
        load: Callable[[list[str]], Mapping[str, T]],
        *,
        tags: TagsByKey = (),
        after: str | None = None,
        **options: Unpack[Options],
    ) -> dict[str, T | None]:
        """Makes one round trip and one `load(missing_keys)`. A key that this leaves out is None.

        `tags` is a list for all keys, or a dict or a function that gives each key's.
        """
        return run_blocking(self._many(keys, load, tags, after, options))

    def cached(
        self,
        key: str,
        *,
        tags: Iterable[str] = (),
        ignore: Iterable[str] = (),
        **options: Unpack[Options],
    ) -> Callable[[Callable[P, T]], Callable[P, T]]:
        """`key` and `tags` are templates. Every parameter must be in the key or in `ignore`."""
        checks.text("key", key)

        def decorate(function: Callable[P, T]) -> Callable[P, T]:
            if inspect.iscoroutinefunction(function):
                raise TypeError(f"{function.__qualname__} is a coroutine function; use AsyncCache")
            guarded = self._guard(function, key, tags, ignore, options)

            @functools.wraps(function)
            def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
                value: T
                value, step = guarded(args, kwargs)
                if step:
                    value = run_blocking(step)
                return value

            return wrapper

        return decorate

    def refresh(
        self,
        key: str,
        load: Callable[[], T],
        *,
        tags: Iterable[str] = (),
        **options: Unpack[Options],
    ) -> T:
        """Invalidates the key and loads it again. Call it after your commit, to write through."""
        read, request = self._one(key, load, tags, scope.NOW, self._policy.changed(options))
        return cast(T, run_blocking(self._flow.refresh(read, request)))

    def invalidate(
        self, *, tags: Iterable[str] = (), keys: Iterable[str] = (), patterns: Iterable[str] = ()
    ) -> bool:
        """Call it after your commit. If Redis fails, it logs that and returns False."""
        return bool(run_blocking(self._invalidate(tags, keys, patterns)))

    def token(self) -> str:
        """Call it after your commit. A read `after` it reflects that commit. It never raises."""
        return run_blocking(self._flow.token(self._policy))

    def prewarm(self, function: Callable[..., object], calls: Iterable[Any], *, rate: float) -> int:
        """Calls a cached function with each argument, or tuple of them, at most `rate` a second."""
        return run_blocking(self._prewarm(function, calls, rate))

    def close(self) -> None:
        """Closes the connections that it opened from a URL."""
        if self._local:
            self._local.close()
        self._driver.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open(self, redis: Any, timeout_s: float) -> "BlockingDriver":
        from unstale.cache.drivers.blocking import BlockingDriver  # `import unstale` stays quick.

        return BlockingDriver(redis, timeout_s)


class AsyncCache(BaseCache["EventedDriver"]):
    """Does for asyncio what `Cache` does for threads, with the same methods and entries."""

    async def get(
        self,
        key: str,
        load: Callable[[], Awaitable[T]],
        *,
        tags: Iterable[str] = (),
        after: str | None = None,
        **options: Unpack[Options],
    ) -> T:
        value: T
        value, step = self._get(key, load, tags, after, options)
        if step:
            value = (await step)[key]
        return value

    async def get_many(
        self,
        keys: Iterable[str],
        load: Callable[[list[str]], Awaitable[Mapping[str, T]]],
        *,
        tags: TagsByKey = (),
        after: str | None = None,
        **options: Unpack[Options],
    ) -> dict[str, T | None]:
        return await self._many(keys, load, tags, after, options)

    def cached(
        self,
        key: str,
        *,
        tags: Iterable[str] = (),
        ignore: Iterable[str] = (),
        **options: Unpack[Options],
    ) -> Callable[[Callable[P, Awaitable[T]]], Callable[P, Coroutine[Any, Any, T]]]:
        checks.text("key", key)

        def decorate(function: Callable[P, Awaitable[T]]) -> Callable[P, Coroutine[Any, Any, T]]:
            guarded = self._guard(function, key, tags, ignore, options)
            if not any(map(inspect.iscoroutinefunction, (function, inspect.unwrap(function)))):
                raise TypeError(f"{function.__qualname__} is not a coroutine function; use Cache")

            @functools.wraps(function)
            async def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
                value: T
                value, step = guarded(args, kwargs)
                if step:
                    value = await step
                return value

            return wrapper

        return decorate

    async def refresh(
        self,
        key: str,
        load: Callable[[], Awaitable[T]],
        *,
        tags: Iterable[str] = (),
        **options: Unpack[Options],
    ) -> T:
        return cast(
            T,
            await self._flow.refresh(
                *self._one(key, load, tags, scope.NOW, self._policy.changed(options))
            ),
        )

    async def invalidate(
        self, *, tags: Iterable[str] = (), keys: Iterable[str] = (), patterns: Iterable[str] = ()
    ) -> bool:
        return bool(await self._invalidate(tags, keys, patterns))

    async def token(self) -> str:
        return await self._flow.token(self._policy)

    async def prewarm(
        self, function: Callable[..., Awaitable[object]], calls: Iterable[Any], *, rate: float
    ) -> int:
        return await self._prewarm(function, calls, rate)

    async def close(self) -> None:
        """Closes its own connections, and cancels this event loop's reloads and audits."""
        if self._local:
            self._local.close()
        await self._driver.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _open(self, redis: Any, timeout_s: float) -> "EventedDriver":
        from unstale.cache.drivers.evented import EventedDriver  # `import unstale` stays quick.

        return EventedDriver(redis, timeout_s)
