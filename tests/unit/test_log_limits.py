from contextlib import suppress

from structlog import DropEvent

from unstale.worker.log_limits import MAX_LINES_PER_S, Throttle, shorten


def test_a_warning_that_repeats_is_dropped_and_counted_and_spares_other_lines():
    now, passed = 0, []
    throttle = Throttle(lambda: now)
    for level, event in [("warning", "a"), ("info", "b")] * 150 + [("error", "c")]:
        with suppress(DropEvent):
            passed.append(throttle(None, level, {"event": event})["event"])
    assert list(map(passed.count, "abc")) == [MAX_LINES_PER_S, 150, 1]
    now = 1
    assert throttle(None, "warning", {"event": "a"}) == {"event": "a", "lines_dropped": 50}
    assert throttle(None, "warning", {"event": "a"}) == {"event": "a"}


def test_long_lists_and_maps_say_how_much_is_left_out():
    line = {"keys": ["k"] * 103, "epochs": dict.fromkeys(map(str, range(101)), 7), "tags": ["t"]}
    short = shorten(None, "info", line)
    assert (short["keys"][99:], short["tags"]) == (["k", "... 3 more"], ["t"])
    assert list(short["epochs"].items())[99:] == [("99", 7), ("...", "1 more")]
