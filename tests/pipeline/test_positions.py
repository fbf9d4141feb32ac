"""What Debezium does after losing its slot, held against what `check` says of its settings."""

import json

import pytest

from stack import connectors
from stack.daemons import eventually
from unstale.connectors import Connector
from unstale.connectors.checks.report import findings

BEAT = "UPDATE unstale_beat SET beat_seq = beat_seq + 1"


@pytest.mark.parametrize(
    ("changes", "has_offsets", "expected"),
    [
        ({"snapshot.mode": "no_data"}, True, "stops"),
        ({"snapshot.mode": "no_data"}, False, "hides"),
        ({"snapshot.mode": "initial"}, False, "announces"),
        ({"offset.mismatch.strategy": "trust_slot"}, True, "hides"),
        ({"internal.log.position.check.enable": "false"}, True, "hides"),
        ({"offset.mismatch.strategy": "trust_slot", "snapshot.mode": "always"}, True, "announces"),
    ],
    ids=str,
)
def test_check_refuses_the_settings_that_hide_a_lost_slot(
    stack, database, connect, topic, start_connector, changes, has_offsets, expected
):
    config, path = start_connector(changes), f"/connectors/{topic.name}"

    def operations():
        return [json.loads(record.value)["op"] for record in topic.records()]

    def outcome():
        database.execute(BEAT)
        tasks = connect.get(f"{path}/status").json()["tasks"]
        if tasks and "no longer available" in tasks[0].get("trace", ""):
            return "stops"
        since = operations()[before:]
        return "announces" if "r" in since else "hides" if "u" in since else None

    database.execute(BEAT)
    eventually(lambda: "u" in operations())
    connect.put(f"{path}/stop").raise_for_status()
    connectors.drop_slot(stack.ports.settings, topic.name)
    eventually(lambda: connect.get(f"{path}/offsets").json()["offsets"])
    if not has_offsets:
        eventually(lambda: connect.delete(f"{path}/offsets").is_success)
    before = len(operations())
    connect.put(f"{path}/resume").raise_for_status()

    assert eventually(outcome, 60) == expected
    is_refused = any(each.is_error for each in findings([Connector.without_file(config)]))
    assert expected == "stops" or is_refused == (expected == "hides")
