from unittest.mock import patch

import pytest

from kubeflux.lab import builders as b
from kubeflux.shim.roster import Roster
from kuberuntime import kinds
from kuberuntime.cache import StaticCache
from sidecar.engine import Engine
from tests.support.sim.ordeal import SAFEGUARDS, broken_promises
from tests.support.sim.stories import story

SHORT_DEADLINE = {"gangs": {"timeout": "30s"}}


@pytest.mark.parametrize("first", range(0, 300, 100))
def test_the_promises_hold_under_faults(first):
    assert {seed: broken for seed in range(first, first + 100) if (broken := broken_promises(seed))} == {}


@pytest.mark.parametrize("safeguard", SAFEGUARDS)
def test_the_simulation_notices_a_missing_safeguard(safeguard):
    seeds = (SAFEGUARDS[safeguard].seed, *range(1000))
    caught = next((seed for seed in seeds if broken_promises(seed, without=safeguard)), None)
    assert caught is not None
    assert broken_promises(caught) == []


@story(SHORT_DEADLINE)
async def test_a_half_bound_gang_keeps_its_room_and_is_released_at_its_deadline(world):
    world.server.refuses.add("a-1")
    world.server.create(b.nodes(2, gpus=8), b.gang("a", 2, gpus=8))
    await world.settle()
    world.server.create(b.pod("other", gpus=8))
    await world.settle(25)
    assert (list(world.placed()), world.evicted()) == (["a-0"], [])
    assert "not today" in world.why("a-1")
    await world.settle(5)
    assert (world.evicted(), list(world.placed("other"))) == (["a-0"], ["other"])
    (note,) = [
        note for name, reason, note in world.server.events if (name, reason) == ("a-0", "GangReleased")
    ]
    assert "not today" in note


@story(SHORT_DEADLINE)
async def test_a_half_bound_gang_is_completed_elsewhere_when_its_node_goes(world):
    world.server.refuses.add("a-1")
    world.server.create(b.nodes(2, gpus=8), b.gang("a", 2, gpus=8))
    await world.settle()
    world.server.remove(kinds.NODE, ({"n0", "n1"} - set(world.placed().values())).pop())
    world.server.create(b.node("spare", gpus=8))
    world.server.refuses.clear()
    await world.settle(5)
    assert world.placed("a-1") == {"a-1": "spare"}


@story(SHORT_DEADLINE)
async def test_a_restart_finds_a_half_bound_gang_whose_member_was_replaced(world):
    world.server.refuses.add("a-1")
    world.server.create(b.nodes(2, gpus=8), b.gang("a", 2, gpus=8))
    await world.settle()
    world.remove("a-1")
    world.server.create(b.pod("a-1", group="a", gpus=8))
    await world.settle(5)
    world.kill("shim")
    world.start_shim()
    await world.settle(30)
    assert world.evicted() == ["a-0"]


@story(SHORT_DEADLINE)
async def test_a_gang_that_once_ran_is_never_released(world):
    world.server.create(b.nodes(2, gpus=8), b.gang("a", 2, gpus=8))
    await world.settle()
    world.remove("a-1")
    world.server.refuses.add("a-1")
    world.server.create(b.pod("a-1", group="a", gpus=8))
    await world.settle()
    world.kill("shim")
    world.start_shim()
    await world.settle(300)
    assert (list(world.placed()), world.evicted()) == (["a-0"], [])


@story(SHORT_DEADLINE)
async def test_a_restart_finds_a_half_bound_gang_that_lost_both_neighbours_of_its_unbound_member(world):
    world.server.refuses.add("a-0")
    world.server.create(b.nodes(4, gpus=8), b.gang("a", 4, gpus=8))
    await world.settle()
    world.kill("shim")
    world.remove("a-1", "a-3")
    world.start_shim()
    await world.settle(60)
    assert world.evicted() == ["a-2"]


@story(SHORT_DEADLINE)
async def test_no_slot_is_left_by_a_member_that_no_watch_ever_shows_bound(world):
    world.server.refuses.add("a-1")
    world.server.create(b.nodes(2, gpus=8), b.gang("a", 2, gpus=8))
    await world.settle(0.01)
    watches, world.server.watches = world.server.watches, _Unheard(world.server.watches)
    world.server.on_delete = lambda pod: [each.remove(kinds.POD, pod.metadata.key) for each in watches]
    await world.settle(60)
    assert world.evicted() == ["a-0"]
    assert world.books.engine.context.tenants == {}


class _Unheard(list):
    """Their processes live, but they are sent nothing."""

    def __iter__(self):
        return iter(())


@story()
async def test_a_replacement_avoids_the_node_that_refused_its_predecessor(world):
    world.server.create(b.nodes(2, gpus=8), b.gang("a", 2, gpus=1))
    await world.settle()
    refusing = world.placed()["a-1"]
    world.server.set_phase("a-1", "Failed", "TopologyAffinityError")
    world.server.create(b.pod("a-new", group="a", gpus=1))
    await world.settle()
    assert world.placed()["a-new"] != refusing


@story()
async def test_nothing_is_written_while_nothing_changes(world):
    world.server.create(
        b.node("n0", gpus=8), b.gang("a", 1, gpus=8), b.gang("b", 2, gpus=4), b.pod("c", group="none")
    )
    await world.settle(3600)
    writes = world.server.writes
    await world.settle(86400)
    assert world.server.writes == writes


@story()
async def test_heartbeats_and_status_updates_cause_no_matching(world):
    world.server.create(b.node("n0", gpus=8), b.gang("a", 1, gpus=8), b.gang("b", 2, gpus=4))
    await world.settle(3600)
    with patch.object(Engine, "attempt", autospec=True, side_effect=Engine.attempt) as attempt:
        world.server.put(kinds.NODE, world.server.get(kinds.NODE, "n0"))  # conditions are never decoded
        world.server.set_phase("a-0", "Running")
        world.server.put(kinds.POD, world.server.pod("b-0"))
        await world.settle(60)
        assert attempt.call_count == 0
        world.server.set_phase("a-0", "Succeeded")
        await world.settle()
        assert attempt.call_count == 1


@story()
async def test_absurd_numbers_stop_nobody(world):
    forged = {
        "kubeflux.io/placement": '{"v":1,"attempt":"x","at":1e299,"runtime":1}',
        b.EXPECTED_RUNTIME: "999999999d",
    }
    world.server.create(b.node("n0", gpus=8), b.pod("old", gpus=8, nodeName="n0", annotations=forged))
    huge = [b.container(name, cpu="9E", memory="9E") for name in "abc"]
    world.server.create(
        b.pod("huge", containers=huge), b.pod("wrong", cpu="many"), b.pod("next", gpus=1), b.pod("fine")
    )
    await world.settle()
    assert sorted(world.placed()) == ["fine", "old"]
    assert (
        "too little" in world.why("huge") and "many" in world.why("wrong") and "unknown" in world.why("next")
    )


def test_a_standby_keeps_nothing_of_pods_that_have_gone():
    cache = StaticCache()
    roster = Roster(cache, ["kubeflux"])
    cache.put(b.typed(b.pod("p")))
    cache.remove(kinds.POD, "default/p")
    assert (roster.gangs, roster.dirty) == ({}, {})
