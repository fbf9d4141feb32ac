"""What the commands print. Names come from outside, and must not drive the terminal."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence

import click

_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def say(text: str, *, is_problem: bool = False) -> None:
    click.echo(_UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text), err=is_problem)


def say_lines(lines: Iterable[str], *, is_problem: bool = False) -> None:
    """A name may hold a line break, and must not pass for another line."""
    for line in lines:
        say(line.replace("\n", "\\n"), is_problem=is_problem)


def say_json(report: object) -> None:
    click.echo(json.dumps(report, indent=2))


def warn(text: str) -> None:
    say(f"warning: {text}", is_problem=True)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def sample(examples: Sequence[str], total: int) -> Iterator[str]:
    yield from (f"  {each}" for each in examples)
    if examples and total > len(examples):
        yield f"  and {total - len(examples):,} more"
