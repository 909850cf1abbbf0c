"""Gangs of several shapes on a cluster that is just too full for them."""

import pytest

from kubeflux.lab import builders as b
from tests.support.sim.hardware import uses
from tests.support.sim.scenarios import scenario

HOUR = {b.EXPECTED_RUNTIME: "1h"}
NO_BUDGET = {"sidecar": {"searchBudget": 1}}


def two_shapes(priority):
    """With one GPU of each node taken, the nodes have enough in all, and for each shape alone."""
    sizes = [4, 4, 2, 2, 2]
    pods = [b.pod(f"g-{i}", group="g", gpus=gpus, priority=priority) for i, gpus in enumerate(sizes)]
    olds = [b.pod(f"old-{i}", gpus=1, nodeName=f"n{i}", annotations=HOUR) for i in range(2)]
    return [*b.nodes(2, gpus=8), *olds, b.pod_group("g", len(sizes)), *pods]


@scenario(NO_BUDGET)
async def test_a_gang_that_the_search_gave_up_on_has_room_reserved(sim):
    sim.server.create(two_shapes(priority=0))
    await sim.settle()
    assert "the search gave up" in sim.why("g-0") and "reserved" in sim.why("g-0")
    assert sim.estimate("g-0") == pytest.approx(3600, abs=10)


@scenario(NO_BUDGET)
async def test_a_gang_that_the_search_gave_up_on_preempts_by_a_plan_that_fits(sim):
    sim.server.create(two_shapes(priority=10))
    await sim.settle()
    assert len(sim.evicted()) == 1
    sim.remove(*sim.evicted())
    await sim.settle()
    assert len(sim.placed("g-")) == 5


@pytest.mark.parametrize("owned", [True, False])
@scenario()
async def test_two_roles_that_lack_one_node_of_devices_get_a_verdict_and_a_start(sim, owned):
    taken = [{"request": "gpu", "driver": b.DRIVER, "pool": "n0", "device": f"gpu-{i}"} for i in range(8)]
    sim.server.create(
        b.nodes(16),
        b.device_class(),
        [b.resource_slice(f"n{i}") for i in range(16)],
        b.resource_claim("old") | {"status": {"allocation": {"devices": {"results": taken}}}},
        b.pod("old", nodeName="n0", annotations=HOUR, **uses("old")),
        b.pod_group("g", 32),
        [b.pod(f"g-{i}", group="g", cpu=1 + i % 2, **uses(f"g-{i}")) for i in range(32)],
    )
    for name in (f"g-{i}" for i in range(32)):
        claim = b.resource_claim(name, b.device_request(count=4))
        owner = {"apiVersion": "v1", "kind": "Pod", "name": name, "uid": sim.server.pod(name).uid}
        claim["metadata"]["ownerReferences"] = [owner | {"controller": True}] if owned else []
        sim.server.create(claim)
    await sim.settle()
    assert "gave up" not in sim.why("g-0")
    assert sim.estimate("g-0") == pytest.approx(3600, abs=10)
