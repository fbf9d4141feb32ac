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
_PROVIDED = re.compile(r"\$\{[\w.-]+(:(?!-)[^:{}]+){1,2}}")
_SHORTEST_UNKNOWN = 6
# Any plugin may keep a secret under any name, so a value is shown only under one of these.
_HARMLESS_NAME = re.compile(
    r"""
    name | connector\.class | tasks\.max | topics(\.regex)? | topic(\.prefix)? | file | unstale\..+
    | (key|value|header)\.converter | errors\.tolerance | offsets\.storage\.topic
    | transforms | predicates | (transforms|predicates)\.[^.]+\.(type|predicate)
    | database\.(hostname|port|user|dbname|names|pdb\.name|server\.id|sslmode|ssl\.mode)
    | (database|schema|table|column)\.(in|ex)clude\.list | column\.(mask|truncate)\..+
    | plugin\.name | slot\.name | publication\.(name|autocreate\.mode) | message\.key\.columns
    | snapshot\.(mode|locking\.mode|include\.collection\.list) | offset\.mismatch\.strategy
    | skipped\.operations | time\.precision\.mode | [a-z.]+\.(handling|adjustment)\.mode
    | schema\.history\.internal\.kafka\.(topic|bootstrap\.servers) | signal\.data\.collection
    | (producer|consumer)\.override\.(acks|compression\.type|bootstrap\.servers|auto\.offset\.reset)
    | db2\.platform | cdc\.(control|change\.tables)\.schema | log\.mining\.strategy
    | (insert|primary\.key|pk)\.mode | (primary\.key|pk)\.fields | schema\.evolution
    """,
    re.VERBOSE,
)
_QUANTITY_NAME = re.compile(
    r"[._](ms|seconds|size|bytes|records|count|retries|timeout|threshold|partitions|factor|port)$"
)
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
    """Returns a setting's value if it is known to be harmless, a mask if not, or None if unset.

    It leaves other settings' secrets in, because masking part of a known word would give one away.
    """
    if name not in config:
        return None
    return redact(config[name]) if _is_harmless(name, config) else _MASK


def shown_name(name: str) -> str:
    """Returns a setting's name without the salt that Debezium's column hashes put in it."""
    return re.sub(r"(?<=\.with\.salt\.).*", _MASK, name)


def redact(text: str, config: Mapping[str, str] | None = None) -> str:
    """Masks passwords in URLs and assignments, and the values in `config` that may be secret."""
    for secret in sorted(set(_secrets(config or {})), key=len, reverse=True):
        if secret and not _PLACEHOLDER.fullmatch(secret):
            text = text.replace(secret, _MASK)
    for pattern in _EMBEDDED_SECRETS:
        text = pattern.sub(rf"\1{_MASK}", text)
    return text


def _is_harmless(name: str, config: Mapping[str, str]) -> bool:
    value = config[name].strip()
    ours = re.match(r"transforms\.[^.]+\.", name)
    return bool(
        value.lower() in ("", "true", "false")
        or _PROVIDED.fullmatch(value)
        or _HARMLESS_NAME.fullmatch(name)
        or (_QUANTITY_NAME.search(name) and re.fullmatch("-?[0-9]+", value))
        or (ours and config.get(f"{ours[0]}type", "").strip().startswith("unstale."))
    )


def _secrets(config: Mapping[str, str]) -> Iterator[str]:
    for name, value in config.items():
        # Masking a short value of unknown meaning, such as `all`, would garble the text.
        is_suspect = _SECRET_NAME.search(name) or len(value.strip()) >= _SHORTEST_UNKNOWN
        if is_suspect and not _is_harmless(name, config):
            yield value.strip()
            yield ", ".join(map(str.strip, value.split(",")))  # Connect prints a list like this.
        for pattern in _EMBEDDED_SECRETS:
            yield from (found[2].strip("\"'") for found in pattern.finditer(value))
