"""Tests Redis keys against sweeps. It stands apart so that the library does not need RE2."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import re2

from unstale.rules.sweeps import TIME, Sweep
from unstale.rules.template import escape_shape

_TOKEN = re.compile(rb"\\(.)|\*+|.", re.DOTALL)
_ONE_VALUE = f"(?:[^:]*|{TIME})".encode()
_BYTEWISE = re2.Options()
_BYTEWISE.encoding = re2.Options.Encoding.LATIN1
_BYTEWISE.dot_nl = True


class Matcher:
    """Tests a Redis key against many sweeps, in a time that hardly grows with their number."""

    def __init__(self, sweeps: Iterable[Sweep], tag_prefix: str) -> None:
        self._by_start: dict[bytes, list[tuple[str, Any]]] = defaultdict(list)
        compiled: dict[tuple[str, str], Any] = {}
        for kind, shape, prefix in sweeps:
            lead = tag_prefix if kind == "tag" else ""
            if (kind, shape) not in compiled:
                compiled[kind, shape] = _compile(escape_shape(lead) + shape)
            self._by_start[(lead + prefix).encode()].append((kind, compiled[kind, shape]))
        self._lengths = {len(start) for start in self._by_start}

    @property
    def common_start(self) -> bytes:
        return os.path.commonprefix(list(self._by_start)) or b""  # noqa: RUF071

    def select(self, found: Iterable[bytes]) -> tuple[set[bytes], set[bytes]]:
        """Returns the tag sets and the plain keys that the sweeps reach."""
        reached: dict[str, set[bytes]] = {"tag": set(), "key": set()}
        for key in found:
            for length in self._lengths:
                for kind, shape in self._by_start.get(key[:length], ()):
                    if shape.fullmatch(key):
                        reached[kind].add(key)
        return reached["tag"], reached["key"]


def _compile(shape: str) -> Any:
    """It uses RE2, which does not backtrack: shapes come from events, and keys from anyone."""

    def translate(token: re.Match[bytes]) -> bytes:
        if token[0].startswith(b"*"):
            return _ONE_VALUE if token[0] == b"*" else b".*"
        return b"\\x%02x" % (token[1] or token[0])[0]

    return re2.compile(_TOKEN.sub(translate, shape.encode()), _BYTEWISE)
