"""minResources is a part of the one decision: it has an estimate and a reservation, and may preempt."""

import pytest

from kubeflux.lab import builders as b
from tests.support.sim.scenarios import scenario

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
@scenario()
async def test_it_has_an_estimate_and_a_reservation(sim, pods):
    sim.server.create(b.nodes(2, gpus=8), old("old", "n0", activeDeadlineSeconds=3600), wanting_16_gpus(pods))
    await sim.settle()
    sim.server.create(b.pod("long", gpus=1, activeDeadlineSeconds=9000))
    await sim.settle()
    assert list(sim.placed()) == ["old"]
    assert sim.estimate("big-0") == pytest.approx(3600, abs=6)
    sim.remove("old")
    await sim.settle()
    assert len(sim.placed("big-")) == pods


@SUM_OR_MORE
@scenario()
async def test_it_preempts_and_keeps_the_room_from_its_victims_replacements(sim, pods):
    sim.server.create(b.nodes(2, gpus=8), old("x", "n0"), old("y", "n1"), wanting_16_gpus(pods, priority=10))
    await sim.settle()
    assert sim.evicted() == ["x", "y"]
    sim.server.create(b.pod("again", gpus=8))
    for victim in "yx":
        assert not sim.placed("big-")
        sim.remove(victim)
        await sim.settle(7)
    assert (len(sim.placed("big-")), sim.evicted()) == (pods, [])


@scenario()
async def test_the_excess_is_not_held_and_takes_no_room_from_extras(sim):
    group, *members = b.gang("a", 2, minimum=1, gpus=8)
    group["spec"]["minResources"] = {b.GPU: 24}
    sim.server.create(b.nodes(3, gpus=8), group, members)
    await sim.settle()
    sim.server.create(b.pod("next", gpus=8))
    await sim.settle()
    assert sorted(sim.placed()) == ["a-0", "a-1", "next"]


@scenario()
async def test_a_large_excess_that_is_one_gpu_short_gets_a_verdict(sim):
    group = b.pod_group("a", 1, minResources={b.GPU: 512, "cpu": 1500, "memory": "9000Gi"})
    blocker = b.pod("old", gpus=1, nodeName="n0", activeDeadlineSeconds=600)
    sim.server.create(b.nodes(64, gpus=8), blocker, group, b.pod("driver", group="a", gpus=1))
    await sim.settle()
    assert "minResources asks for 512 nvidia.com/gpu, and the cluster has 511 free" in sim.why("driver")
    assert sim.estimate("driver") == pytest.approx(600, abs=6)


@scenario()
async def test_an_amount_of_zero_is_never_blamed(sim):
    group = b.pod_group("a", 1, minResources={b.GPU: 0, "cpu": 99})
    sim.server.create(b.nodes(1), group, b.pod("p", group="a"))
    await sim.settle()
    assert "minResources asks for 99 cpu, and the cluster has 32 free" in sim.why("p")


@scenario()
async def test_a_new_node_gives_hope_to_min_resources_though_no_pod_fits_on_it(sim):
    sim.server.create(b.node("n0", gpus=4, cpu=8), b.pod("low", gpus=4, nodeName="n0"))
    sim.server.create(b.pod_group("a", 1, minResources={"cpu": "100"}), b.pod("a-0", group="a", gpus=4))
    await sim.settle(20)
    sim.server.create(b.node("n1", cpu=128))
    await sim.settle(20)
    assert "of 2 nodes" in sim.why("a-0")
