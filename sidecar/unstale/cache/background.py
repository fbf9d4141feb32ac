"""Runs the reloads that nobody waits for: of stale entries, and of those about to expire."""

import dis
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple

from unstale.cache.drivers import Driver, Work
from unstale.cache.forks import ForkSafe
from unstale.cache.loading import ArgumentsChangedError
from unstale.cache.miss import MissHandler
from unstale.cache.observing import Reporter
from unstale.cache.read import KeyRequest, Read

_REST_AFTER_FAILURE_S = 1.0
_MAX_FUNCTIONS = 64


class Jobs(ForkSafe):
    """Runs a bounded number of background jobs, with at most one for each entry."""

    def __init__(self, driver: Driver, most: int) -> None:
        self._driver, self._most = driver, most
        super().__init__()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._busy: set[str] = set()
        self._running = 0

    def acceptable(self, requests: Sequence[KeyRequest]) -> list[KeyRequest]:
        """Returns the requests that no job is working on, or none if too many jobs run."""
        has_room = self._running < self._most
        return [
            request for request in requests if has_room and request.entry_name not in self._busy
        ]

    def start(
        self, requests: Sequence[KeyRequest], job: Callable[[list[KeyRequest]], Work]
    ) -> list[KeyRequest]:
        """Starts the job on the acceptable requests, and returns those."""
        with self._lock:
            if not (taken := self.acceptable(requests)):
                return []
            self._busy.update(request.entry_name for request in taken)
            self._running += 1
        self._driver.spawn(partial(job, taken), partial(self._ended, taken))
        return taken

    def _ended(self, requests: Sequence[KeyRequest]) -> None:
        with self._lock:
            self._busy.difference_update(request.entry_name for request in requests)
            self._running -= 1


class Reloader:
    def __init__(self, driver: Driver, misses: MissHandler, reporter: Reporter, most: int) -> None:
        self._driver, self._misses, self._reporter = driver, misses, reporter
        self._jobs = Jobs(driver, most)

    def reload(self, served: Read, requests: Sequence[KeyRequest]) -> None:
        """Skips what is reloading already, or everything if too much is. A later hit asks again."""
        if not self._jobs.acceptable(requests):
            return
        frozen, read = freeze(served.load), served.again()
        names_are_unchanged = served.names_are_unchanged or (lambda: True)
        read.load = frozen.load
        read.precondition = lambda: frozen.is_unchanged() and names_are_unchanged()
        self._jobs.start(requests, partial(self._reload, read))

    async def _reload(self, read: Read, requests: Sequence[KeyRequest]) -> None:
        label = read.policy.label
        try:
            await self._misses.fill(read, requests, read.policy.lock_ttl)
        except ArgumentsChangedError:
            self._reporter.report("unstored", label, "arguments-changed")
        except Exception as error:
            self._reporter.report("refresh_error", label)
            self._reporter.warn_once(f"reloading {label} in the background raised {type(error)}")
            await self._driver.sleep(_REST_AFTER_FAILURE_S)


class FrozenLoader(NamedTuple):
    load: Callable[..., Any]
    is_unchanged: Callable[[], bool]
    """Globals cannot be copied, so this says whether those that it reads are bound as before."""


def freeze(load: Callable[..., Any]) -> FrozenLoader:
    """Keeps a loader meaning the same key after its caller has moved on, as in a loop.

    It copies the enclosing variables of `load`, and of the functions among them. A variable that
    one of them assigns is their own state, and stays shared.
    """
    functions = _reachable(load)
    assigned = {
        id(cell)
        for function in functions
        for name, cell in _cells(function)
        if name in _names(function.__code__, "STORE_DEREF")
    }
    cells = {
        id(cell): (cell, CellType())
        for function in functions
        for _, cell in _cells(function)
        if id(cell) not in assigned and _contents(cell)
    }
    copies = {id(function): _copy(function, cells) for function in functions}

    def frozen(value: Any) -> Any:
        if type(value) is partial:
            return partial(frozen(value.func), *value.args, **value.keywords)
        return copies.get(id(value), value)

    for cell, copy in cells.values():
        copy.cell_contents = frozen(cell.cell_contents)
    bound = [
        (function.__globals__, name, function.__globals__.get(name))
        for function in functions
        for name in _names(function.__code__, "LOAD_GLOBAL")
        - _names(function.__code__, "STORE_GLOBAL")
    ]
    return FrozenLoader(
        frozen(load), lambda: all(space.get(name) is was for space, name, was in bound)
    )


def _reachable(load: object) -> list[FunctionType]:
    found: list[FunctionType] = []
    values = [load]
    for value in values:
        if type(value) is partial:
            values.append(value.func)
        elif type(value) is FunctionType and value not in found and len(found) < _MAX_FUNCTIONS:
            found.append(value)
            values += [each for _, cell in _cells(value) for each in _contents(cell)]
    return found


def _copy(function: FunctionType, cells: dict[int, tuple[CellType, CellType]]) -> FunctionType:
    closure = tuple(
        cells[id(cell)][1] if id(cell) in cells else cell for _, cell in _cells(function)
    )
    copy = FunctionType(
        function.__code__, function.__globals__, function.__name__, function.__defaults__, closure
    )
    copy.__kwdefaults__, copy.__dict__ = function.__kwdefaults__, function.__dict__
    return copy


def _cells(function: FunctionType) -> Iterator[tuple[str, CellType]]:
    return zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)


def _contents(cell: CellType) -> list[object]:
    with suppress(ValueError):  # The variable has no value yet.
        return [cell.cell_contents]
    return []


@lru_cache(maxsize=4096)
def _names(code: CodeType, operation: str) -> frozenset[str]:
    own = frozenset(each.argval for each in dis.get_instructions(code) if each.opname == operation)
    return own.union(
        *(_names(each, operation) for each in code.co_consts if type(each) is CodeType)
    )
