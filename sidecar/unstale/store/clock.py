"""Takes back what Redis's clock dated while it was ahead."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from unstale.store.keyspace import SWEEP_PAGE, Keyspace, literal
from unstale.transport import wire
from unstale.transport.router import Refusal

_HEADER, _HEADER_BYTES = re.compile(rb"u1([0-9]{16})|u2(.{7})", re.DOTALL), 18


class Reading(NamedTuple):
    """Says what `lua/clock.lua` found in one bucket."""

    now_ms: int
    stepped_back_ms: int
    misdated_until_ms: int


def delete_future_entries(store: Keyspace) -> Iterator[bool]:
    """Deletes the entries whose loads began in the future, and yields True after each page.

    Deleting their stamps is not enough. An older client serves an invalidated entry whose load
    began after its call did.
    """
    match = literal(store.layout.own.encode()) + (b"{*}:e:*" if store.is_cluster else b"e:*")
    for primary in store.primaries():
        for keys in store.pages([primary], match, count=SWEEP_PAGE):
            if keys:
                headers = store.each([("GETRANGE", key, 0, _HEADER_BYTES - 1) for key in keys])
                now_us = wire.microseconds(store.ask(primary, "TIME"))
                pairs = zip(keys, map(_began_us, headers), strict=True)
                store.each([("UNLINK", key) for key, began_us in pairs if began_us > now_us])
            yield True


def _began_us(header: bytes | Refusal) -> int:
    found = isinstance(header, bytes) and _HEADER.match(header)
    return int(found[1] or int.from_bytes(found[2])) if found else 0
