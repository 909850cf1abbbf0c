"""A refusal says only what is so."""

import pytest

from kubeflux.lab import builders as b
from tests.support.sim.scenarios import scenario

SLICES = "kubeflux.io/slice-topology"


@scenario()
async def test_two_shapes_that_each_fit_alone(sim):
    sim.server.create(b.nodes(4, gpus=8), b.pod_group("a", 19))
    sim.server.create(b.pod(f"small-{i}", group="a", gpus=1) for i in range(16))
    sim.server.create(b.pod(f"large-{i}", group="a", gpus=8, cpu=2) for i in range(3))
    await sim.settle()
    assert "the pods do not fit together; pods like large-0 would fit by themselves" in sim.why("small-0")
    assert "room for" not in sim.why("small-0")


@pytest.mark.parametrize(
    ("asks", "said"),
    [
        (
            {b.REQUIRED_TOPOLOGY: b.RACK},
            f"the pods must share one {b.RACK}, and the roomiest (a) has room for 3",
        ),
        (
            {SLICES: f"{b.RACK}=4"},
            f"a group of 4 pods must share one {b.RACK}, and the roomiest (a) has room for 3",
        ),
        (
            {SLICES: f"{b.RACK}=2"},
            f"4 groups of pods must each share one {b.RACK}, and they do not all fit at once",
        ),
    ],
)
@scenario()
async def test_topology(sim, asks, said):
    sim.server.create(
        *(b.nodes(3, rack, gpus=8, rack=rack) for rack in "abc"), b.gang("g", 8, gpus=8, asks=asks)
    )
    await sim.settle()
    assert sim.why("g-0") == f"Unschedulable: PodGroup default/g waits: {said}"
