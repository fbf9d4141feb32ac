"""`Cache`."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, ParamSpec, Self, TypeVar, Unpack, cast

from unstale.cache import checks, scope
from unstale.cache.base import BaseCache, TagsByKey
from unstale.cache.policy import Options
from unstale.transport.wire import run_blocking

if TYPE_CHECKING:
    from unstale.cache.drivers.blocking import BlockingDriver

P = ParamSpec("P")
T = TypeVar("T")


class Cache(BaseCache["BlockingDriver"]):
    """Never returns a value that misses a commit which finished over `budget` before the call.

    Share one between threads; it survives a fork. A read may raise what its loader raises,
    TypeError for a value that cannot be stored, and OverloadedError; never Redis's errors.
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
        """The cached value, or else `load()`'s. `after` is a `token()`."""
        read, want = self._one(key, load, tags, scope.read_token("after", after), options)
        value: T = run_blocking(self._flow.get(read, [want]))[key]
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
        """One round trip, and one `load(missing_keys)`. A key that it leaves out is None.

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
                value: T = run_blocking(guarded(args, kwargs))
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
        """Write-through: after your commit, invalidates the key and loads it again."""
        read, want = self._one(key, load, tags, scope.NOW, options)
        return cast(T, run_blocking(self._flow.refresh(read, want)))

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
        self._driver.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open(self, redis: Any, timeout_s: float) -> "BlockingDriver":
        from unstale.cache.drivers.blocking import BlockingDriver  # `import unstale` stays quick.

        return BlockingDriver(redis, timeout_s)
