"""Compares two descriptions of a surface, in the form that `programs/probe.py` explains."""

from prometheus_client.parser import text_string_to_metric_families


def assert_compatible(released, current):
    """Fails with every change that could break a program that was written against the release."""
    assert released, "The release's description is empty, so nothing would be compared."
    found = [f"{name} is gone" for name in released if name not in current]
    for name, facts in current.items():
        if name in released:
            found += [
                f"{name}: {fact} was {old!r}, and is {facts.get(fact)!r}"
                for fact, old in released[name].items()
                if fact != "required_by" and facts.get(fact) != old
            ]
        elif facts.get("required_by") in released:
            found.append(f"{name} is new, and required")
    assert not found, "\n".join(["This breaks programs of the release:", *sorted(found)])


def metrics(scrape):
    """Describes unstale's metrics. A scrape shows the labels of only those that have a sample."""
    parts = {}
    for family in text_string_to_metric_families(scrape):
        if family.name.startswith("unstale_"):
            parts[family.name] = {"type": family.type}
            parts |= {
                each.name + " samples": {"labels": sorted(each.labels)} for each in family.samples
            }
    return parts
