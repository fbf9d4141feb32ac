"""`/freshz` and `/status`."""

import json
import threading
from collections.abc import Callable, Collection, Mapping

from unstale.errors import UnavailableError
from unstale.health import hops
from unstale.health.monitor import Monitor
from unstale.settings import values
from unstale.store.client import Store
from unstale.worker import metrics


class Freshness:
    def __init__(
        self,
        store: Store,
        sources: Callable[[], Collection[str]],
        monitor: Monitor,
        budget_s: float,
    ) -> None:
        self._store, self._sources, self._monitor = store, sources, monitor
        self._budget_s = budget_s
        self._lock = threading.Lock()

    def status(self, _: object) -> tuple[bool, str]:
        """Always 200: what it reports is in its body."""
        answers = self._monitor.answers()
        report = hops.report(answers, self._monitor.topic, self._budget_s)
        report["connectors"] = {
            name: {"state": held.state, "tasks": held.tasks, "failures": held.failures}
            for name, held in (answers["connector"].facts or {}).items()
        }
        report["group_lag"] = hops.lags(answers)
        report["redis"] = answers["redis"].facts and answers["redis"].facts.gauges
        report["counters"] = metrics.totals()
        report["most_invalidated"] = metrics.MOST_INVALIDATED.most(20)
        return True, json.dumps(report) + "\n"

    def freshz(self, query: Mapping[str, str]) -> tuple[bool, str]:
        """Without sources of its own, it answers for all that have announced themselves."""
        budget_s = values.budget(query["budget"]) if "budget" in query else self._budget_s
        report: dict[str, object] = {"v": 1, "fresh": False, "budget": budget_s}
        try:
            with self._lock:
                sources = [query["source"]] if "source" in query else self._sources()
                ages = self._store.watermark_ages(sources or self._store.covers())
        except UnavailableError as error:
            report["problem"] = str(error)
        else:
            report["sources"] = {source: {"watermark_age": age} for source, age in ages.items()}
            is_fresh = all(age is not None and age <= budget_s for age in ages.values())
            report["fresh"] = is_fresh and bool(ages)
        if not report["fresh"]:
            answers = self._monitor.answers()
            report["broken"] = hops.report(answers, self._monitor.topic, budget_s)["broken"]
        return bool(report["fresh"]), json.dumps(report) + "\n"
