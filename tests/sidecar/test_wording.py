"""A refusal says only what is so."""

import pytest

from kubeflux.lab import builders as b
from tests.support.sim.stories import story

SLICES = "kubeflux.io/slice-topology"


@story()
async def test_two_shapes_that_each_fit_alone(world):
    world.server.create(b.nodes(4, gpus=8), b.pod_group("a", 19))
    world.server.create(b.pod(f"small-{i}", group="a", gpus=1) for i in range(16))
    world.server.create(b.pod(f"large-{i}", group="a", gpus=8, cpu=2) for i in range(3))
    await world.settle()
    assert "the pods do not fit together; pods like large-0 would fit by themselves" in world.why("small-0")
    assert "room for" not in world.why("small-0")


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
@story()
async def test_topology(world, asks, said):
    world.server.create(
        *(b.nodes(3, rack, gpus=8, rack=rack) for rack in "abc"), b.gang("g", 8, gpus=8, asks=asks)
    )
    await world.settle()
    assert world.why("g-0") == f"Unschedulable: PodGroup default/g waits: {said}"
