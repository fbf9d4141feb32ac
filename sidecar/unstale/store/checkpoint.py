"""A checkpoint says how far a partition has been applied. Each bucket's copy can differ."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from unstale.errors import UnstaleError
from unstale.rules.sweeps import Cover
from unstale.store.watermark import Watermark

FOREIGN = "foreign:"
"""This field, followed by a source, says when another database last beat under that name, or 0."""


def foreign_beats(fields: Mapping[str, str]) -> dict[str, int]:
    """Maps each source that another database also beats for to the last time that it did."""
    times = {name: int(text) for name, text in fields.items() if name.startswith(FOREIGN)}
    return {name.removeprefix(FOREIGN): at_ms for name, at_ms in times.items() if at_ms}


class CheckpointMovedError(UnstaleError):
    """Redis was restored or failed over, or another worker owns the partition."""


@dataclass
class Checkpoint:
    """Mirrors one partition's checkpoint, as this process last read or wrote it."""

    name: str
    revisions: list[str]
    """Each bucket's copy has a revision, which every call of a last pass checks and changes."""
    fields: dict[str, str]
    is_whole: bool
    """Every bucket has a copy. A bucket without one may have missed events before `offset`."""

    @classmethod
    def of(cls, name: str, copies: Sequence[Mapping[str, str]]) -> "Checkpoint":
        """Takes the copy that is furthest behind, with only such beats as every bucket knows."""
        placed = [copy for copy in copies if "offset" in copy]
        behind = min(placed, key=lambda copy: int(copy["offset"]), default={})
        fields = {
            name: value
            for name, value in behind.items()
            if name != "revision"
            and (not name.startswith("beat:") or all(name in copy for copy in copies))
        }
        if len({copy.get("topic_id") for copy in placed}) > 1:
            fields["topic_id"] = "several"  # Their offsets cannot be compared, which is a gap.
        revisions = [copy.get("revision", "") for copy in copies]
        return cls(name, revisions, fields, len(placed) == len(copies))


@dataclass
class Advance:
    """Lists what becomes true when a last pass ends."""

    fields: Mapping[str, str] = field(default_factory=dict)
    covers: Mapping[str, set[Cover]] = field(default_factory=dict)
    watermarks: Mapping[str, Watermark] = field(default_factory=dict)


LastPass = tuple[Checkpoint, Advance]
