"""Defines the limits that users set on a cache."""

from dataclasses import dataclass

from unstale.cache import checks


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Caps what one cache asks of its database. Past a limit, a read raises OverloadedError."""

    loads: int = 64
    """At most this many loaders run at once."""
    wait: float = 10.0
    """A load waits at most this many seconds for its turn, and not at all if it expects more."""
    tenant_prefix: str | None = None
    """In keys that start with this, the text up to the next colon names a tenant."""
    tenant_loads: int = 8
    failures: int | None = None
    """This many failed loads in a row open the circuit. None never opens it."""
    cooldown: float = 5.0
    """An open circuit lets one load through in this many seconds."""
    failure_types: type[Exception] | tuple[type[Exception], ...] = Exception
    local_bytes: int = 64 * 1024 * 1024
    """The copies that `local=` keeps take about this much memory at most."""

    def __post_init__(self) -> None:
        checks.number("loads", self.loads, 1)
        checks.number("local_bytes", self.local_bytes, 0)
        checks.number("tenant_loads", self.tenant_loads, 1)
        checks.number("failures", 1 if self.failures is None else self.failures, 1)
        checks.text("tenant_prefix", "" if self.tenant_prefix is None else self.tenant_prefix)
        for name in ("wait", "cooldown"):
            object.__setattr__(self, name, checks.seconds(name, getattr(self, name)))
        kinds = self.failure_types
        if not all(
            isinstance(each, type) for each in (kinds if isinstance(kinds, tuple) else [kinds])
        ):
            raise TypeError("failure_types must be an exception class, or a tuple of them")
