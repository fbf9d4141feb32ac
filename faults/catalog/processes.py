"""Processes that die, freeze, come and go, and connections that fall silent."""

import time
from collections.abc import Callable
from functools import partial

from faults import require
from faults.catalog.fault import PIPELINE, Fault, Scene, Steps
from faults.rig import Rig
from stack.daemons import eventually
from stack.native import NativeStack
from stack.processes import frozen
from stack.relay import Relay

# Past the six seconds after which the group gives a silent member's partition to another.
_PAST_TAKEOVER_S = 7


def _daemon_killed(name: str, scene: Scene) -> Steps:
    scene.rig.daemons.pop(name).kill()
    yield
    scene.rig.start(name)


def _daemon_frozen(name: str, scene: Scene) -> Steps:
    with frozen(scene.rig.daemons[name].process.pid):
        yield


def _servers(rig: Rig, name: str) -> NativeStack:
    return rig.pipeline.database.servers if name == "postgres" else rig.stack


def _server_killed(name: str, scene: Scene) -> Steps:
    servers = _servers(scene.rig, name)
    require(servers.is_running(name), f"{name} was not running")
    servers.kill(name)
    yield
    servers.start(name)


def _server_frozen(name: str, scene: Scene) -> Steps:
    with _servers(scene.rig, name).frozen(name):
        yield


def _silent(link: Callable[[Rig], Relay], scene: Scene) -> Steps:
    link(scene.rig).flowing.clear()
    try:
        yield
    finally:
        link(scene.rig).flowing.set()


def _tracking_silent(scene: Scene) -> Steps:
    """Only the connections that push deletions to local copies fall silent."""
    for _ in _silent(lambda rig: rig.tracking_link, scene):
        eventually(lambda: time.monotonic_ns() - scene.board.local_hit_at > 1e9)
        yield


def _workers_come_and_go(scene: Scene) -> Steps:
    rig = scene.rig
    rig.start("newcomer")
    require(rig.daemons.pop("worker").stop() == 0, "a worker did not stop cleanly")
    rig.await_working("newcomer")
    yield
    rig.start("worker")
    require(rig.daemons.pop("newcomer").stop() == 0, "a worker did not stop cleanly")
    eventually(lambda: rig.daemons["worker"].metric("unstale_events_total"), 60)


FAULTS = [
    *(
        fault
        for name in ("worker", "sidecar")
        for fault in (
            Fault(f"{name}-killed", partial(_daemon_killed, name), name, stalls=True),
            Fault(
                f"{name}-frozen",
                partial(_daemon_frozen, name),
                name,
                stalls=True,
                hold_s=_PAST_TAKEOVER_S,
            ),
        )
    ),
    *(
        Fault(f"{name}-{how}", partial(steps, name), name, stalls=True)
        for name in ("connect", "kafka", "postgres")
        for how, steps in (("killed", _server_killed), ("frozen", _server_frozen))
        if how == "frozen" or name == "kafka"
    ),
    # A crash may take back a commit that was read, so it invalidates every table.
    Fault(
        "postgres-killed",
        partial(_server_killed, "postgres"),
        "postgres",
        stalls=True,
        keeps_entries=False,
    ),
    Fault("connect-killed", partial(_server_killed, "connect"), "connect", "kafka", stalls=True),
    Fault(
        "connector-link-silent",
        partial(_silent, lambda rig: rig.pipeline.log_link),
        "connect",
        stalls=True,
    ),
    Fault(
        "beat-link-silent",
        partial(_silent, lambda rig: rig.pipeline.beat_link),
        "sidecar",
        stalls=True,
    ),
    Fault(
        "redis-link-silent",
        partial(_silent, lambda rig: rig.redis_link),
        "sidecar worker",
        topology="single",
        stalls=True,
        hold_s=5,  # Past the workers' timeout, so that abandoned commands arrive late.
    ),
    Fault("tracking-link-silent", _tracking_silent, "", topology="single", hold_s=3),
    Fault("workers-come-and-go", _workers_come_and_go, "worker", PIPELINE),
]
