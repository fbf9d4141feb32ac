from hypothesis import given
from hypothesis import strategies as st

from unstale.store.names import Names
from unstale.worker.batch import Batch
from unstale.worker.passes import TICK_S, Settling


@given(st.floats(0, 2), st.lists(st.floats(0, 0.5), min_size=1))
def test_every_name_has_its_last_pass_once_in_order_and_never_early(settle_s, gaps):
    settling, now, received, passed = Settling(settle_s), 0.0, {}, []
    for offset, gap in enumerate([*gaps, settle_s + 2 * TICK_S]):
        now += gap
        if batch := settling.take_due(now):
            assert all(now + 1e-9 >= received[key] + settle_s for key in batch.names.keys)
            passed += sorted(map(int, batch.names.keys))
            assert batch.next_offset == len(passed)
        if offset < len(gaps):
            received[str(offset)] = now
            settling.add(Batch(Names(keys={str(offset)}), next_offset=offset + 1), now)
    assert passed == list(range(len(gaps)))
    assert settling.memory_bytes == 0
