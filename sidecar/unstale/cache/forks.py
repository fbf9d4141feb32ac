"""A forked child has one thread, so it must forget the locks and the work of the others."""

import os
import weakref


class ForkSafe:
    """Calls `reset` when it is made, and again in every forked child."""

    def __init__(self) -> None:
        self.reset()
        _ALL.add(self)

    def reset(self) -> None:
        raise NotImplementedError


_ALL: "weakref.WeakSet[ForkSafe]" = weakref.WeakSet()


def _reset_all() -> None:
    for each in _ALL:
        each.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_all)
