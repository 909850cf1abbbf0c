"""An Open that arrives late must not release a slot whose bind may be in flight."""

import pytest

from kubeflux.lab import builders as b
from kuberuntime.cache import StaticCache
from sidecar.api import wire
from sidecar.api.ids import GangId, HoldKey
from sidecar.api.settings import Settings
from sidecar.engine import Engine


@pytest.fixture
def engine():
    return Engine(StaticCache([b.typed(b.node("n0"))]), Settings())


def take_a_slot(engine, session):
    tree = wire.Part(1, 0, [wire.Member("uid", "p")])
    engine.match(
        wire.Match(
            session,
            [
                wire.Attempt(
                    HoldKey.parse("key"), GangId("Job", "default", "a"), [wire.Shape("default")], tree
                )
            ],
        )
    )


def orphans(opened):
    return [each.uid for each in opened.orphans]


def test_one_that_was_overtaken_is_refused(engine):
    take_a_slot(engine, engine.open(wire.Open("a", serial=2)).session)
    with pytest.raises(wire.SessionLost):
        engine.open(wire.Open("a", serial=1))
    assert orphans(engine.open(wire.Open("b"))) == ["uid"]


def test_a_dead_shims_fence_does_not_cover_a_later_slot(engine):
    take_a_slot(engine, engine.open(wire.Open("a")).session)
    late = wire.Open("b", 2, fenced=["uid"], fenced_in=engine.open(wire.Open("b")).session)
    opened = engine.open(wire.Open("c", 2, fenced=["uid"], fenced_in=engine.open(wire.Open("c")).session))
    assert orphans(opened) == []
    take_a_slot(engine, opened.session)
    engine.open(late)
    assert orphans(engine.open(wire.Open("d"))) == ["uid"]
