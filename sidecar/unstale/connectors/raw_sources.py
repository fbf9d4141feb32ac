"""The sources whose raw topics the worker reads, from the connector files of UNSTALE_RAW."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from unstale.connectors import files
from unstale.connectors.checks import clashes
from unstale.connectors.checks.subject import Subject
from unstale.connectors.document import Connector
from unstale.errors import InputError
from unstale.events.raw.source import PREFIX, RawSource, own_settings, parse_source


def load(paths: Sequence[Path], others: Iterable[Connector] = ()) -> list[RawSource]:
    """Raises InputError for any bad file: without its rules, its keys would stay stale unseen.

    No source of the `others` may share a name with these, or its watermark would vouch for them.
    """
    wanted = files.load(paths)
    raw = [each for each in wanted.connectors.values() if own_settings(each.config)]
    transforming = {
        each.name: each for each in (*others, *wanted.connectors.values()) if each.transforms
    }
    subjects = [Subject(c.path, c.name, c.config) for c in (*raw, *transforming.values())]
    between = [str(each) for each in clashes.check(subjects) if each.setting.startswith(PREFIX)]
    if wanted.problems or between:
        raise InputError("\n".join([*wanted.problems, *between]))
    if paths and not raw:
        where = ", ".join(map(str, paths))
        raise InputError(f"{where}: no connector has {PREFIX}rules; add them, or unset UNSTALE_RAW")
    return [parse_source(each.config) for each in raw]
