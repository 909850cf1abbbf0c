"""An Open that arrives late must not release a slot whose bind may be in flight."""

from functools import partial

import pytest

from kubeflux.lab import builders as b
from kubeflux.shim.session import Session
from kuberuntime.cache import StaticCache
from sidecar.api import wire
from sidecar.api.ids import GangId, HoldKey
from sidecar.api.settings import Settings
from sidecar.engine import Engine


@pytest.fixture
def engine():
    return Engine(StaticCache([b.typed(b.node("n0"))]), Settings())


opening = partial(wire.Open, version=wire.VERSION)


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
    take_a_slot(engine, engine.open(opening("a", serial=2)).session)
    with pytest.raises(wire.SessionLost):
        engine.open(opening("a", serial=1))
    assert orphans(engine.open(opening("b"))) == ["uid"]


def test_a_dead_shims_fence_does_not_cover_a_later_slot(engine):
    take_a_slot(engine, engine.open(opening("a")).session)
    late = opening("b", 2, fenced=["uid"], fenced_in=engine.open(opening("b")).session)
    opened = engine.open(opening("c", 2, fenced=["uid"], fenced_in=engine.open(opening("c")).session))
    assert orphans(opened) == []
    take_a_slot(engine, opened.session)
    engine.open(late)
    assert orphans(engine.open(opening("d"))) == ["uid"]


def test_a_shim_of_another_release_is_told_so(engine):
    with pytest.raises(wire.SessionLost, match=f"shim speaks version 1 .* sidecar version {wire.VERSION}"):
        engine.open(wire.Open("a"))


async def test_a_sidecar_of_another_release_is_noticed():
    class Older:
        async def open(self, request):
            return wire.Opened("1")

    with pytest.raises(wire.SessionLost, match="the sidecar version 1"):
        await Session(Older(), list).open(list)
