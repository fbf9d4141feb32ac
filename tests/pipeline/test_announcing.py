"""A source with too many rules to list in every beat."""

import json

from stack.caches import await_applied, plain_keys, put
from stack.daemons import eventually

RULE = "transforms.unstale.rules.customer."
TAGS = ",".join(f"name{number}:{{customer_id}}" for number in range(30))


def test_small_beats_vouch_and_teach_a_flushed_redis_and_a_new_template_spares_the_rest(
    server, topic, start_bank
):
    def vouched_ms():
        return int((server.get("unstale:v1:w:bank") or "0").split()[0])

    def small_beats_ms():
        events = (json.loads(record.value) for record in topic.records())
        return [each["beat"]["ms"] for each in events if "beat" in each and "covers" not in each]

    bank = start_bank({f"{RULE}tags": TAGS, "heartbeat.interval.ms": "0"})
    eventually(lambda: vouched_ms() in small_beats_ms())

    server.flushall()
    eventually(vouched_ms)
    assert "name19:" in server.hget("unstale:v1:covers", "bank")

    # The sidecar has lost its record of the tables, and so invalidates each of them once.
    eventually(lambda: server.hexists("unstale:v1:capture:bank", "record"))
    await_applied(server, topic)
    put(server, "cust:dashboard:1", "cust:home:1")
    keys = {f"{RULE}keys": "cust:dashboard:{customer_id},cust:home:{customer_id}"}
    bank.path.write_text(json.dumps(bank.config | keys))
    eventually(lambda: "cust:home:" in server.hget("unstale:v1:covers", "bank"), 60)
    since_ms = server.time()[0] * 1000 + 1000
    eventually(lambda: vouched_ms() > since_ms)
    await_applied(server, topic)
    assert plain_keys(server) == {"cust:dashboard:1"}
