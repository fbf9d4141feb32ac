"""What `make faults` runs. Exits 1 if the run found a problem."""

import logging
import os
import shutil
import signal
import sys
import time
from pathlib import Path

import click

from faults import schedule, timeline
from faults.catalog import FAULTS
from faults.report import Report
from faults.run import Run
from stack import ROOT, StackError, progress
from stack.native import NativeStack
from stack.ports import Ports

_FULL_READS = 1_000_000
_ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@click.command()
@click.option("--seed", default=1, help="Decides the order, the overlaps and the load.")
@click.option("--only", is_flag=True, help="Play only the FAULTs named. A+B overlaps two.")
@click.option("--list", "is_listing", is_flag=True, help="Name the faults.")
@click.argument("names", nargs=-1, metavar="[FAULT]...")
def main(seed: int, only: bool, is_listing: bool, names: tuple[str, ...]) -> None:
    """Breaks a stack of its own under load, and checks every read against the promise."""
    if is_listing:
        click.echo("\n".join(FAULTS))
        return
    if only != bool(names):
        raise click.UsageError("give --only and one or more faults, or neither")
    try:
        episodes = schedule.only(names) if only else schedule.full(seed)
    except ValueError as error:
        raise click.UsageError(str(error)) from None

    folder = ROOT / ".faults" / f"{time.strftime('%Y%m%d-%H%M%S')}-seed-{seed}"
    progress(f"Playing {len(episodes)} episodes, with logs in {folder}")
    folder.mkdir(parents=True)
    logging.basicConfig(filename=folder / "witnesses.log")
    run = Run(seed, folder, min_reads=0 if only else _FULL_READS)
    # These JVMs are restarted too often for the optimizing compiler to earn its cores back.
    os.environ.setdefault("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")
    stack = NativeStack(folder, Ports.unused())
    for number in _ENDING:
        signal.signal(number, _interrupt)
    try:
        run.play(stack, episodes)
    except StackError as error:
        sys.exit(str(error))
    finally:
        stack.down()
    sys.exit(not _publish(Report(run), folder))


def _interrupt(*_: object) -> None:
    """Only once, so that a second Ctrl-C does not cut the cleaning short."""
    for number in _ENDING:
        signal.signal(number, lambda *_: None)
    raise KeyboardInterrupt


def _publish(report: Report, folder: Path) -> bool:
    (folder / "report.md").write_text(report.table() + "\n")
    (folder / "report.json").write_text(report.json())
    timeline.draw(report, folder / "timeline.png")
    progress("\n".join(["", report.table(), "", *report.examples]))
    progress(f"report.md, report.json and timeline.png are in {folder}")
    if not report.problems:
        shutil.rmtree(folder / "history")
    progress("\n".join(f"FAILED: {each}" for each in report.problems) or "The promise held.")
    return not report.problems


main()
