"""Defines the errors that unstale raises on purpose. No message contains a secret."""


class UnstaleError(Exception):
    """Its message is fit to show to a person, without a traceback."""


class InputError(UnstaleError):
    """A setting or a file is wrong, and trying again will not help."""


class UnavailableError(UnstaleError):
    """A service did not answer, or refused. Trying again may help."""

    def __init__(self, service: str, address: str, cause: object) -> None:
        super().__init__(f"{service} at {address}: {cause}")
        self.service = service


class UnreachableNameError(UnstaleError):
    """A strict cache met a tag, or a key without tags, that nothing invalidates."""


class OverloadedError(UnstaleError):
    """A read needed its loader, and the cache's `Limits` did not let it run."""


class CircuitOpenError(OverloadedError):
    """The last loads all failed, so the database is being left alone for a while."""
