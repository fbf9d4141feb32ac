"""Every fault, by name."""

from faults.catalog import loading, people, processes, redises, stream

FAULTS = {
    fault.name: fault
    for group in (processes, redises, stream, loading, people)
    for fault in group.FAULTS
}
