"""A short `make faults`."""

from faults import schedule, timeline
from faults.report import Report
from faults.run import Run

EPISODES = [
    "slow-loader+worker-killed",
    "redis-restored",
    "slot-dropped",
    "redis-full-allkeys-random+replica-lags-past-settle",
    "retention-passed",
    "table-swapped",
]


def test_the_promise_holds_and_the_control_is_caught(native, tmp_path):
    run = Run(seed=1, folder=tmp_path)
    run.play(native, schedule.only(EPISODES))
    report = Report(run)
    print(report.table(), *report.examples, sep="\n")
    assert report.problems == []
    assert [line.fault for line in report.lines if line.guarded.reads] == EPISODES
    timeline.draw(report, tmp_path / "timeline.png")
