"""Parses one setting's value. A ValueError gives the remedy and never repeats the value."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from unstale.rules.template import Template, parse_list

_HOST = r"(\[[0-9A-Fa-f:.]+\]|[\w.-]*)"


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def address(text: str) -> tuple[str, int]:
    found = re.fullmatch(rf"{_HOST}:([0-9]{{1,5}})", text)
    if not found or int(found[2]) > 65535:
        raise ValueError("write host:port, such as 127.0.0.1:8090")
    return found[1].strip("[]"), int(found[2])


def servers(text: str) -> str:
    # Kafka's own clients accept a listener's name in front.
    found = [re.sub("(?i)^plaintext://", "", item) for item in _items(text)]
    shapes = [re.fullmatch(rf"(?!:){_HOST}(?::([0-9]{{1,5}}))?", server) for server in found]
    if not found or not all(shape and int(shape[2] or 0) <= 65535 for shape in shapes):
        raise ValueError("write host:port, with commas between several")
    return ",".join(found)


def _seconds(text: str, most: int, example: str) -> float:
    if not re.fullmatch(r"[0-9]+\.?[0-9]*|\.[0-9]+", text) or float(text) > most:
        raise ValueError(f"write a number of seconds from 0 to {most}, such as {example}")
    return float(text)


def settle(text: str) -> float:
    return _seconds(text, 120, "0.25")


def budget(text: str) -> float:
    return _seconds(text, 86_400, "2")


def share(text: str) -> float:
    if not re.fullmatch(r"0?\.[0-9]+|0\.?|1(\.0*)?", text):
        raise ValueError("write a number from 0 to 1, such as 0.01")
    return float(text)


def switch(text: str) -> bool:
    if text.lower() not in ("true", "false", "1", "0"):
        raise ValueError("write true or false")
    return text.lower() in ("true", "1")


def prefixes(text: str) -> tuple[str, ...]:
    found = tuple(item.removesuffix("*") for item in _items(text))
    if any("*" in prefix for prefix in found):
        raise ValueError("write prefixes such as acct:, with no * except at the end")
    return found


def queue(text: str) -> str:
    if text and not re.fullmatch(r"https?://[^/@\s]+/[^/\s]+/[^/\s]+", text):
        raise ValueError("write the queue's URL, as in https://HOST/ACCOUNT/NAME")
    return text


def templates(text: str) -> tuple[Template, ...]:
    return tuple(parse_list(text))


def paths(text: str) -> tuple[Path, ...]:
    return tuple(filter(None, map(file, _items(text.replace(":", ",")))))


def file(text: str) -> Path | None:
    return Path(os.path.expanduser(text)) if text else None  # noqa: PTH111 - Path's may raise.


def one_of(*choices: str) -> Callable[[str], str]:
    """Returns a parser that accepts one of the choices, or empty text."""

    def parse(text: str) -> str:
        found = [each for each in choices if _normalized(each) == _normalized(text)]
        if text and not found:
            raise ValueError(f"write {', '.join(choices[:-1])} or {choices[-1]}")
        return "".join(found)

    return parse


def _normalized(choice: str) -> str:
    return re.sub("[-_]", "", choice.upper())


def credential(text: str) -> str:
    if re.search("[\x00-\x1f\ud800-\udfff]", text):
        raise ValueError("write one line of UTF-8 text, without control characters")
    return text
