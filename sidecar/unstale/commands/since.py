"""`--since`, for the commands that read the topic's past."""

import re
import time
from datetime import datetime

import click

from unstale.errors import InputError

_HELP = "A time such as 2026-03-01T09:30:00Z, or an age such as 90s, 15m, 1h30m or 2d."
_UNITS_S = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_PART = r"([0-9]{1,9}(?:\.[0-9]+)?) ?([smhd]) ?"

since_flag = click.option("--since", metavar="TIME", help=_HELP)


def since_ms(text: str) -> int:
    """Reads `--since`, as epoch milliseconds."""
    text, now_s = text.strip(), time.time()
    if re.fullmatch(f"(?:{_PART})+", text):
        age_s = sum(float(number) * _UNITS_S[unit] for number, unit in re.findall(_PART, text))
        return int((now_s - age_s) * 1000)
    try:
        moment = datetime.fromisoformat(text.upper())
    except ValueError:
        raise InputError(f"--since: cannot read '{text}'. {_HELP}") from None
    if moment.tzinfo is None:
        raise InputError(
            f"--since: {text} has no time zone, so it could be hours off; "
            f"write {moment.isoformat()}Z for UTC, or end it with an offset such as +01:00"
        )
    if moment.timestamp() > now_s + 60:  # Another machine's clock may be a little ahead.
        raise InputError(f"--since: {text} is in the future; check its date and zone")
    return round(moment.timestamp() * 1000)
