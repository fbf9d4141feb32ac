"""People migrate tables, edit rules, trade durability for speed, and leave tags to inner reads."""

import os
import signal
from contextlib import closing, suppress

import psycopg

from faults import database, model, require
from faults.catalog.fault import PIPELINE, Fault, Scene, Steps
from faults.rig import PATIENCE_S
from stack.daemons import eventually

_SOURCE = model.SOURCES[0]
_TABLE = _SOURCE.name
_SWAP = f"""
    LOCK {_TABLE};
    CREATE TABLE rebuilt (LIKE {_TABLE} INCLUDING ALL);
    ALTER TABLE rebuilt REPLICA IDENTITY FULL;
    INSERT INTO rebuilt SELECT id, version + (id = {{row}})::int FROM {_TABLE};
    DROP TABLE {_TABLE};
    ALTER TABLE rebuilt RENAME TO {_TABLE}"""
_WAL_WRITER = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'"


def _publish(scene: Scene, tables: str) -> None:
    publication = f"{scene.rig.topic.name}_{_TABLE}"
    scene.rig.pipeline.ask(f"ALTER PUBLICATION {publication} SET TABLE {tables}")


def _table_unpublished(scene: Scene) -> Steps:
    with scene.twins() as twins:
        _publish(scene, model.ALWAYS_CAPTURED)
        scene.rig.await_watermarks()
        twins.fill()
        twins.change()
        twins.compare()
    yield
    _publish(scene, f"{_TABLE}, {model.ALWAYS_CAPTURED}")


def _table_swapped(scene: Scene) -> Steps:
    with scene.twins() as twins:
        twins.fill()
        with twins.changing_to(1):
            scene.rig.pipeline.ask(_SWAP.format(row=twins.row))
        twins.compare()
    yield
    _publish(scene, f"{_TABLE}, {model.ALWAYS_CAPTURED}")


def _rule_removed(scene: Scene) -> Steps:
    def deploy(*, has_rule: bool) -> None:
        scene.rig.pipeline.write_connector(_SOURCE, has_rule=has_rule)
        eventually(lambda: scene.rig.has_rule(_SOURCE) is has_rule, PATIENCE_S)

    with scene.twins() as before, scene.twins() as after:
        before.fill()
        deploy(has_rule=False)
        scene.rig.await_watermarks()
        after.fill()
        for twins in (before, after):
            twins.change()
        for twins in (before, after):
            twins.compare()
    yield
    deploy(has_rule=True)


def _commit_taken_back(scene: Scene) -> Steps:
    """Only the WAL writer or another commit could make the commit durable, so both are held up."""
    pipeline = scene.rig.pipeline
    url, writer = database.url(pipeline.database.primary), pipeline.ask(_WAL_WRITER)

    def version_after_crash() -> list[int]:
        with suppress(psycopg.OperationalError):
            if pipeline.ask(_WAL_WRITER) not in (None, writer):
                return [pipeline.ask(model.select_version(twins.row))]
        return []

    with scene.twins() as twins, closing(psycopg.connect(url)) as blocker:
        blocker.execute("LOCK unstale_beat IN SHARE MODE")
        for source in model.SOURCES:
            others = f"id BETWEEN 0 AND {twins.row - 1}"
            blocker.execute(f"SELECT FROM {source.name} WHERE {others} FOR UPDATE".encode())
        os.kill(writer, signal.SIGSTOP)
        try:
            with twins.changing_to(1):
                pipeline.ask(f"SET synchronous_commit = off; {model.raise_version(twins.row)}")
            twins.fill()
        finally:
            with twins.changing_to(2):
                os.kill(writer, signal.SIGKILL)
                survived = eventually(version_after_crash, PATIENCE_S)
        require(survived == [0], "the commit survived the crash")
        twins.renumbered_by = 2
        twins.compare()
    yield


def _tag_inherited(scene: Scene) -> Steps:
    """The outer loader reads the row. Its only tag comes from an inner read, after a change."""
    with scene.twins() as twins:
        inner_tags, twins.tags = twins.tags, []

        def change_then_read_inner() -> None:
            twins.change()
            scene.rig.await_watermarks()
            twins.cache.get(f"inner:{twins.row}", lambda: "anything", tags=inner_tags)

        twins.fill(change_then_read_inner)
        twins.compare()
    yield


FAULTS = [
    Fault("table-unpublished", _table_unpublished, "promptness", PIPELINE, keeps_entries=False),
    Fault("table-swapped", _table_swapped, "promptness", PIPELINE, keeps_entries=False),
    Fault("rule-removed", _rule_removed, "promptness", PIPELINE, keeps_entries=False),
    Fault("commit-taken-back", _commit_taken_back, "", PIPELINE, keeps_entries=False, hold_s=1),
    Fault("tag-inherited", _tag_inherited, "", PIPELINE, hold_s=1),
]
