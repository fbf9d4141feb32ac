"""Redis's work for one change, on a single server and on a cluster of three primaries."""

import tempfile
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from bench.results import Chart, Result, alternate
from bench.rig import Rig
from stack.redises import Cluster, Servers, Single
from unstale.store.checkpoint import Advance
from unstale.store.client import Store
from unstale.store.layout import Layout
from unstale.store.names import Names

_CHANGES, _PER_BATCH = 10_000, 100


def measure(_: Rig) -> Iterator[Result]:
    with (
        tempfile.TemporaryDirectory() as folder,
        Single(Path(folder, "single")) as single,
        Cluster(Path(folder, "cluster")) as cluster,
    ):
        ways = {
            "unstale, one server": partial(_cpu_us, single, single.url),
            "unstale, 16 buckets": partial(_cpu_us, cluster, cluster.url),
            "unstale, 3 buckets": partial(_cpu_us, cluster, f"{cluster.url}?buckets=3"),
            "16 buckets, both passes whole": partial(_cpu_us, cluster, cluster.url, is_early=False),
        }
        yield Chart("The CPU of all primaries for one change", "µs", alternate(ways))


def _cpu_us(servers: Servers, url: str, *, is_early: bool = True) -> float:
    """A change names one tag and two keys, and gets both passes."""

    def used_s() -> float:
        infos = [servers.node(port).info("cpu") for port in servers.data_ports]
        return float(sum(each["used_cpu_sys"] + each["used_cpu_user"] for each in infos))

    for port in servers.data_ports:
        servers.node(port).flushall()
    with closing(Store(url, Layout())) as store:
        checkpoint, before = store.checkpoint("topic", 0), used_s()
        for start in range(0, _CHANGES, _PER_BATCH):
            rows = range(start, start + _PER_BATCH)
            keys = {f"acct:{kind}:{row}" for row in rows for kind in ("balance", "summary")}
            names = Names({f"acct:{row}" for row in rows}, keys)
            (store.invalidate_early if is_early else store.invalidate)(names)
            store.invalidate(names, last_pass=(checkpoint, Advance()))
    return (used_s() - before) * 1e6 / _CHANGES
