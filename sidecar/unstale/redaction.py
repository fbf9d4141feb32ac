"""Keeps secrets out of text that is about to be shown."""

import re
from collections.abc import Iterator, Mapping

_MASK = "***"
_SECRET = (
    r"pass(?:word|wd|phrase)?\b|pwd|secret|token|credential|jaas|authorization"
    r"|(?:private|api|access|account|shared|signing|encryption).?key"
)
_SECRET_NAME = re.compile(rf"{_SECRET}|(?:keystore|ssl).?key|keyfile|user\.info", re.IGNORECASE)
_PLACEHOLDER = re.compile(r"\$\{[^}]*}")
_QUOTED = r""""[^"]{0,8192}"|'[^']{0,8192}'|\{(?:[^}]|}}){0,1024}}"""
# In each pattern, the first group leads up to a secret and the second is the secret.
_EMBEDDED_SECRETS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(://[^/:\s]{0,256}:)(\S{1,1024})(?=@)",
        r"(jdbc:oracle:\w+:[^/@\s]{1,256}/)(\S{1,1024})(?=@)",
        r"(authorization\W{1,3}(?:basic|bearer) +)([^\s\"',]+)",
        rf"""((?:{_SECRET})\w{{0,32}}" ?: ?)("(?:[^"\\]|\\.){{0,8192}}")""",
        rf"((?:{_SECRET})\w{{0,32}} ?= ?)({_QUOTED}|[^\s&;]+)",
    )
]


def shown(name: str, config: Mapping[str, str]) -> str | None:
    """Returns a setting's value as it may be shown, or None if it is not set.

    It leaves other settings' secrets in, because masking part of a known word would give one away.
    """
    return redact(config[name], {name: config[name]}) if name in config else None


def redact(text: str, config: Mapping[str, str] | None = None) -> str:
    """Masks passwords in URLs and assignments, and the secrets in `config`."""
    for secret in sorted(set(_secrets(config or {})), key=len, reverse=True):
        if secret and not _PLACEHOLDER.fullmatch(secret):
            text = text.replace(secret, _MASK)
    for pattern in _EMBEDDED_SECRETS:
        text = pattern.sub(rf"\1{_MASK}", text)
    return text


def _secrets(config: Mapping[str, str]) -> Iterator[str]:
    for name, value in config.items():
        if _SECRET_NAME.search(name):
            yield value.strip()
        for pattern in _EMBEDDED_SECRETS:
            yield from (found[2].strip("\"'") for found in pattern.finditer(value))
