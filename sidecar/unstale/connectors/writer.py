"""Which connectors this sidecar may write: those whose lease in Redis it holds.

A holder keeps its lease for as long as it lives and reaches Connect, so sidecars with different
revisions of a file do not take turns.
"""

import secrets
import threading
import time
from collections.abc import Collection, Iterable
from contextlib import suppress

from unstale.errors import UnavailableError
from unstale.store.client import Store

_LEASE_S = 6
_RENEW_S = 1.5


class Writer:
    def __init__(self, store: Store, owner: str) -> None:
        self.is_cut_off = False
        self._store, self._owner = store, owner
        self._name = secrets.token_hex(8)
        self._lock = threading.Lock()
        self._wanted: set[str] = set()
        self._held: set[str] = set()
        self._of_others: set[str] = set()
        self._renewed_at = 0.0

    def want(self, names: Iterable[str], *, keep: bool = False) -> None:
        """Gives up the others, unless it is to `keep` them."""
        with self._lock:
            before = self._wanted
            self._wanted = {*names, *(before if keep else ())}
            with suppress(UnavailableError):
                self._lease(before - self._wanted, 0)
        if self._wanted != before:
            self._renew()

    def may_write(self, name: str, actions: Collection[str]) -> bool:
        if name in self._held and time.monotonic() - self._renewed_at < _LEASE_S:
            return True
        # Another sidecar may reach Redis still. Only these cannot undo what that one does.
        is_harmless = set(actions) <= {"create", "restart"}
        return self.is_cut_off and is_harmless and name not in self._of_others

    def run(self, stop: threading.Event) -> None:
        """Apart from the reconciler, which may wait long for Connect's validation."""
        while not stop.wait(_RENEW_S):
            self._renew()
        self.want(())

    def _renew(self) -> None:
        with self._lock:
            asked = time.monotonic()
            try:
                self._held = self._lease(self._wanted, _LEASE_S * 1000)
            except UnavailableError:
                self.is_cut_off = True
            else:
                self._of_others = self._wanted - self._held
                self._renewed_at, self.is_cut_off = asked, False

    def _lease(self, names: set[str], duration_ms: int) -> set[str]:
        by_lease = {f"writer:{self._owner}:{name}": name for name in names}
        return {by_lease[each] for each in self._store.lease(by_lease, self._name, duration_ms)}
