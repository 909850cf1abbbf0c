"""minResources is a part of the one decision: it has an estimate and a reservation, and may preempt."""

import pytest

from kubeflux.lab import builders as b
from tests.support.sim.stories import story

SUM_OR_MORE = pytest.mark.parametrize(
    "pods", [pytest.param(2, id="the-pods-sum"), pytest.param(1, id="more")]
)


def wanting_16_gpus(pods, **shape):
    group, *members = b.gang("big", pods, gpus=8, asks={b.EXPECTED_RUNTIME: "1h"}, **shape)
    group["spec"]["minResources"] = {b.GPU: 16, "cpu": 2 * pods, "memory": "3Gi"}
    return [group, *members]


def old(name, node, **shape):
    return b.pod(name, gpus=8, nodeName=node, scheduler="other", **shape)


@SUM_OR_MORE
@story()
async def test_it_has_an_estimate_and_a_reservation(world, pods):
    world.server.create(
        b.nodes(2, gpus=8), old("old", "n0", activeDeadlineSeconds=3600), wanting_16_gpus(pods)
    )
    await world.settle()
    world.server.create(b.pod("long", gpus=1, activeDeadlineSeconds=9000))
    await world.settle()
    assert list(world.placed()) == ["old"]
    assert world.estimate("big-0") == pytest.approx(3600, abs=6)
    world.remove("old")
    await world.settle()
    assert len(world.placed("big-")) == pods


@SUM_OR_MORE
@story()
async def test_it_preempts_and_keeps_the_room_from_its_victims_replacements(world, pods):
    world.server.create(
        b.nodes(2, gpus=8), old("x", "n0"), old("y", "n1"), wanting_16_gpus(pods, priority=10)
    )
    await world.settle()
    assert world.evicted() == ["x", "y"]
    world.server.create(b.pod("again", gpus=8))
    for victim in "yx":
        assert not world.placed("big-")
        world.remove(victim)
        await world.settle(7)
    assert (len(world.placed("big-")), world.evicted()) == (pods, [])


@story()
async def test_the_excess_is_not_held_and_takes_no_room_from_extras(world):
    group, *members = b.gang("a", 2, minimum=1, gpus=8)
    group["spec"]["minResources"] = {b.GPU: 24}
    world.server.create(b.nodes(3, gpus=8), group, members)
    await world.settle()
    world.server.create(b.pod("next", gpus=8))
    await world.settle()
    assert sorted(world.placed()) == ["a-0", "a-1", "next"]


@story()
async def test_a_large_excess_that_is_one_gpu_short_gets_a_verdict(world):
    group = b.pod_group("a", 1, minResources={b.GPU: 512, "cpu": 1500, "memory": "9000Gi"})
    blocker = b.pod("old", gpus=1, nodeName="n0", activeDeadlineSeconds=600)
    world.server.create(b.nodes(64, gpus=8), blocker, group, b.pod("driver", group="a", gpus=1))
    await world.settle()
    assert "minResources asks for 512 nvidia.com/gpu, and the cluster has 511 free" in world.why("driver")
    assert world.estimate("driver") == pytest.approx(600, abs=6)


@story()
async def test_an_amount_of_zero_is_never_blamed(world):
    group = b.pod_group("a", 1, minResources={b.GPU: 0, "cpu": 99})
    world.server.create(b.nodes(1), group, b.pod("p", group="a"))
    await world.settle()
    assert "minResources asks for 99 cpu, and the cluster has 32 free" in world.why("p")
