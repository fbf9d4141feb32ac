"""Two regions on one topic, each with its own Redis and group."""

import signal
from itertools import count

from stack.caches import await_gone, put
from stack.daemons import eventually
from stack.redises import Single
from unstale import Cache

ACCOUNT = 7_000_001


def test_a_region_that_is_cut_off_keeps_the_promise_and_catches_up(
    settings, server, database, start_bank, start_worker, tmp_path
):
    home = start_bank().sidecar
    insert = """INSERT INTO account_bal (account_id, currency, customer_id, available_balance)
        VALUES (%s, 'EUR', 1, 1)"""
    database.execute(insert, [ACCOUNT])

    def balance():
        query = "SELECT available_balance FROM account_bal WHERE account_id = %s"
        return database.execute(query, [ACCOUNT]).fetchone()[0]

    with Single(tmp_path / "far") as far:
        worker = start_worker(redis_url=far.url, group="far")
        eventually(lambda: worker.status("/freshz") == 200 and worker.logged("swept"))
        caches = [Cache(url, source="bank") for url in (settings["UNSTALE_REDIS_URL"], far.url)]
        servers, loads = [server, far.node(far.primary)], count()

        def balances(**options):
            return [each.get("b", balance, tags=[f"acct:{ACCOUNT}"], **options) for each in caches]

        def is_vouched_for(cache):
            """Only a watermark lets an entry serve a token that is younger than its load."""
            first = cache.get("acct:summary:0", loads.__next__)
            token = cache.token()
            now_ms = int(token.partition(".")[2]) // 1000
            redis = servers[caches.index(cache)]
            eventually(lambda: int(redis.get("unstale:v1:w:bank").split()[0]) > now_ms + 100)
            return cache.get("acct:summary:0", loads.__next__, after=token, budget=600) == first

        assert balances() == [1, 1]
        worker.process.send_signal(signal.SIGSTOP)
        for each in servers:
            put(each, f"acct:summary:{ACCOUNT}")
        database.execute(
            "UPDATE account_bal SET available_balance = 2 WHERE account_id = %s", [ACCOUNT]
        )
        token = caches[0].token()
        await_gone(server, f"acct:summary:{ACCOUNT}")
        assert is_vouched_for(caches[0])
        assert home.status("/freshz?budget=10") == 200
        assert servers[1].exists(f"acct:summary:{ACCOUNT}")
        assert balances(after=token) == [2, 2]

        worker.process.send_signal(signal.SIGCONT)
        await_gone(servers[1], f"acct:summary:{ACCOUNT}", timeout_s=60)
        assert is_vouched_for(caches[1])
        worker.stop()
