"""Backfill, start estimates and preemption."""

import pytest

from kubeflux.lab import builders as b
from tests.support.sim.stories import story


def lasting(runtime):
    return {b.EXPECTED_RUNTIME: runtime}


def running(name, node, runtime=None, gpus=8, **spec):
    return b.pod(
        name, gpus=gpus, nodeName=node, scheduler="other", annotations=runtime and lasting(runtime), **spec
    )


@story()
async def test_only_work_that_ends_in_time_borrows_reserved_room(world):
    world.server.create(
        b.nodes(2, gpus=8), running("old", "n0", "1h"), b.gang("big", 2, gpus=8, asks=lasting("1h"))
    )
    await world.settle()
    world.server.create(b.gang("long", 1, gpus=4, asks=lasting("2h")), b.gang("open", 1, gpus=4))
    world.server.create(b.gang("short", 1, gpus=4, asks=lasting("10m")))
    await world.settle()
    assert world.placed() == {"old": "n0", "short-0": "n1"}
    assert world.estimate("big-0") == pytest.approx(3600, abs=6)
    assert world.estimate("long-0") == pytest.approx(7200, abs=6)
    assert "for PodGroup default/big" in world.why("long-0")


@story()
async def test_higher_priority_is_not_held_up_by_a_reservation(world):
    world.server.create(b.nodes(2, gpus=8), running("old", "n0", "1h"), b.gang("big", 2, gpus=8))
    await world.settle()
    world.server.create(b.gang("vip", 1, gpus=8, priority=10, asks=lasting("3h")))
    await world.settle(20)
    assert world.placed("vip") == {"vip-0": "n1"}
    assert world.estimate("big-0") == pytest.approx(3 * 3600, abs=30)


@story()
async def test_gangs_that_can_never_fit_hide_nobody(world):
    world.server.create(b.nodes(2, gpus=8), running("old", "n0", "1h"))
    world.server.create(*(b.gang(f"a-huge{i}", 1, gpus=9 + i) for i in range(40)), b.gang("big", 2, gpus=8))
    await world.settle()
    world.server.create(b.gang("long", 1, gpus=8))
    await world.settle()
    assert world.estimate("big-0") == pytest.approx(3600, abs=6)
    assert (world.estimate("a-huge0-0"), world.placed("long")) == (None, {})


@story()
async def test_an_estimate_moves_on_while_a_pod_is_overdue(world):
    world.server.create(b.node("n0", gpus=8), running("old", "n0", "1m"), b.gang("a", 1, gpus=8))
    await world.settle(600)
    assert (world.placed("a"), world.evicted()) == ({}, [])
    assert -20 < world.estimate("a-0") < 5


@pytest.mark.parametrize(("restart_policy", "drains"), [("Never", True), ("Always", False)])
@story({"backfill": {"drainAfter": "10m"}})
async def test_a_long_wait_drains_nodes_but_not_behind_services(world, restart_policy, drains):
    world.server.create(
        b.nodes(2, gpus=8), running("old", "n0", restartPolicy=restart_policy), b.gang("big", 2, gpus=8)
    )
    await world.settle()
    assert "Pod default/old" in world.why("big-0")
    world.server.create(b.pod("early", gpus=1))
    await world.settle(620)
    world.server.create(b.pod("late", gpus=1))
    await world.settle()
    assert ("early" in world.placed(), "late" in world.placed()) == (True, not drains)


@story()
async def test_a_line_of_equal_gangs_starts_in_order_as_room_comes(world):
    world.server.create(b.nodes(3, gpus=8), *(running(f"old{i}", f"n{i}") for i in range(3)))
    for number in range(30):
        world.server.create(b.pod(f"p{29 - number:02}", gpus=2))
        await world.settle(1)
    world.remove("old0", "old1")
    await world.settle()
    assert sorted(world.placed("p")) == [f"p{number}" for number in range(22, 30)]


@story()
async def test_extras_go_first_and_then_a_whole_gang(world):
    world.server.create(b.nodes(2, gpus=8), b.gang("low", 4, minimum=3, gpus=4))
    await world.settle()
    world.server.create(b.pod("one", gpus=4, priority=9))
    await world.settle()
    assert world.evicted() == ["low-3"]
    assert world.server.pod("one").status.nominated_node_name == world.placed()["low-3"]
    world.remove("low-3")
    world.server.create(b.pod("two", gpus=4, priority=9))
    await world.settle()
    assert world.evicted() == ["low-0", "low-1", "low-2"]


@story()
async def test_any_member_can_be_the_extra(world):
    world.server.create(b.nodes(3, gpus=8), b.gang("low", 3, minimum=2, gpus=8))
    await world.settle()
    world.server.create(b.pod("vip", gpus=8, priority=9, nodeSelector={b.HOST: world.placed()["low-0"]}))
    await world.settle()
    assert world.evicted() == ["low-0"]


@story()
async def test_the_victim_has_the_lowest_priority_and_no_disruption_budget(world):
    budget = b.manifest(
        "policy/v1",
        "PodDisruptionBudget",
        "keep",
        "default",
        spec={"selector": {"matchLabels": {"keep": "yes"}}},
    )
    world.server.create(b.nodes(3, gpus=8), budget, running("kept", "n0", labels={"keep": "yes"}))
    world.server.create(
        running("dear", "n1", priority=5),
        running("cheap", "n2", priority=1),
        b.pod("vip", gpus=8, priority=9),
    )
    await world.settle()
    assert world.evicted() == ["cheap"]


@pytest.mark.parametrize(
    "preemptor",
    [
        pytest.param(b.gang("vip", 3, gpus=8, priority=9), id="it-would-not-fit-anyway"),
        pytest.param(b.gang("vip", 1, gpus=8, priority=9, preemptionPolicy="Never"), id="it-may-not"),
        pytest.param(b.gang("vip", 1, gpus=8), id="its-priority-is-no-higher"),
    ],
)
@story()
async def test_nobody_is_preempted(world, preemptor):
    world.server.create(b.nodes(2, gpus=8), running("x", "n0"), running("y", "n1"), preemptor)
    await world.settle(30)
    assert world.evicted() == []


@story({"preemption": {"enabled": False}})
async def test_preemption_can_be_switched_off(world):
    world.server.create(b.node("n0", gpus=8), running("x", "n0"), b.pod("vip", gpus=8, priority=9))
    await world.settle(30)
    assert world.evicted() == []


@story()
async def test_freed_room_is_held_for_the_preemptor_across_a_restart(world):
    world.server.create(
        b.nodes(2, gpus=8), running("x", "n0"), running("y", "n1"), b.gang("vip", 2, gpus=8, priority=9)
    )
    await world.settle()
    world.kill("shim")
    world.kill("sidecar")
    world.remove("x")
    world.server.create(b.pod("thief", gpus=8, priority=9, preemptionPolicy="Never"))
    world.start()
    await world.settle(30)
    assert world.placed() == {"y": "n1"}
    world.remove("y")
    await world.settle()
    assert sorted(world.placed()) == ["vip-0", "vip-1"]
