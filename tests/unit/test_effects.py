"""What `plan` says that a change of rules does to the cache."""

import pytest

from unstale.connectors import effects
from unstale.connectors.document import TRANSFORM
from unstale.events.raw.source import JSON, PREFIX

EPOCHS = {"epochs": "t:{id}:epoch", "version": "version"}
OUTBOX = {"events": "event", "prefixes": "order:*,cart:*"}
KEYS = {"keys": "a:{id}"}


def settings(rule):
    fields = {f"rules.r.{field}": value for field, value in ({"table": "t"} | rule).items()}
    return {"source": "bank", "rules": "r"} | fields


def transformed(rule):
    ours = settings(rule) | {"type": TRANSFORM}
    return {f"transforms.unstale.{key}": value for key, value in ours.items()}


def raw(rule):
    ours = {PREFIX + key: value for key, value in settings(rule).items()}
    return ours | {"topic.prefix": "bank", "value.converter": JSON}


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        (KEYS, KEYS | EPOCHS, ["invalidates `a:*`, `t:*` once"]),
        (EPOCHS, EPOCHS | {"version": "v"}, ["invalidates `t:*` once"]),
        (OUTBOX, OUTBOX | {"events": "e"}, ["invalidates `cart:*`, `order:*` once"]),
        (OUTBOX, OUTBOX | {"prefixes": "cart:, order:"}, []),
        (
            {"events": "event"},
            OUTBOX,
            ["invalidates `cart:*`, `order:*` once", "no longer invalidates `*`"],
        ),
    ],
)
def test_epochs_and_an_outbox_count_like_templates(old, new, said):
    assert effects.of(transformed(old), transformed(new)) == said


def test_a_raw_rule_takes_effect_when_the_worker_restarts():
    assert effects.of(raw(KEYS), raw(KEYS) | {"poll.interval.ms": "5"}) == []
    assert effects.of(raw(KEYS), raw(EPOCHS)) == [
        "invalidates `t:*` once, when the worker restarts",
        "no longer invalidates `a:*`, when the worker restarts",
    ]


def test_a_rule_that_moves_from_raw_topics_to_the_transform_is_new_and_not_dropped():
    assert effects.of(raw(KEYS), transformed(KEYS)) == ["invalidates `a:*` once"]


def test_rules_that_cannot_be_read_may_invalidate_anything():
    (said,) = effects.of(raw({"keys": "{"}), raw(KEYS))
    assert said.startswith("may invalidate all")
