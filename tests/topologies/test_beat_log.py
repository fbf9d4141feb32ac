"""What the beat notes in Redis, on each shape of Redis and under the documented ACL."""

from contextlib import closing

from unstale.settings import loading
from unstale.store.capture import LoggedBeat, Record, Report
from unstale.store.client import Store


def test_a_sidecar_reads_back_what_a_beat_noted(settings):
    loaded, record = loading.load({}, settings), Record({"orders": "signature"})
    with closing(Store(loaded.redis_url, loaded.layout)) as store:
        assert store.note_beat("bank", Report(5), LoggedBeat(5, 1, "shop"), record)
        assert store.capture_record("bank") == record
        assert store.capture_reports(["bank"]) == {"bank": Report(5)}
        assert store.beat_log("bank").has(2, 5)
