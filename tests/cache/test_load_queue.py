from collections import Counter
from itertools import product
from unittest.mock import Mock

from hypothesis import given
from hypothesis import strategies as st

from unstale import Limits
from unstale.cache.load_queue import LoadQueue


def request(queue, tenants, outer=None):
    slot = queue.slot([f"t:{tenant}:key" for tenant in tenants], outer)
    queue.request(slot)
    return slot


def test_a_release_does_not_look_through_a_full_tenants_queue():
    queue = LoadQueue(Limits(tenant_prefix="t:", tenant_loads=1))
    slots = [request(queue, "a") for _ in range(200)]
    queue._is_full = Mock(wraps=queue._is_full)
    for slot, following in zip(slots, [*slots[1:], None], strict=True):
        assert slot.granted.done()
        assert not (following and following.granted.done())
        queue.release(request(queue, "b"))
        queue.release(slot)
    assert queue._is_full.call_count < 10 * len(slots)


# One draw for a whole step is several times quicker than one for each of its parts.
steps = st.sampled_from(
    list(
        product(
            ["request", "request", "nest", "release"],
            ["", "a", "b", "c", "ab", "ac", "bc"],
            range(21),
        )
    )
)


@given(st.lists(steps, min_size=30, max_size=80))
def test_no_cap_is_passed_and_nobody_waits_who_could_run(steps):
    queue, slots = LoadQueue(Limits(loads=3, tenant_prefix="t:", tenant_loads=1)), []
    for action, tenants, pick in steps:
        granted = [slot for slot in slots if slot.granted.done()]
        if action == "release" and slots:
            queue.release(slots.pop(pick % len(slots)))
        else:
            outer = granted[pick % len(granted)] if action == "nest" and granted else None
            slots.append(request(queue, tenants, outer))
        assert len(queue._running) <= 3
        assert set(Counter(t for slot in queue._running for t in slot.tenants).values()) <= {1}
        assert not [slot for slot in slots if not slot.granted.done() and queue.has_room(slot)]
    for slot in slots:
        queue.release(slot)
    assert not any([queue._running, queue._waiting, queue._parked, queue._by_tenant])
