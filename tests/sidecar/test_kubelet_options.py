"""kubelet's own word on the options that exporters leave out."""

import asyncio

import pytest

from kubeflux.lab import builders as b
from kuberuntime import kinds
from kuberuntime.errors import ApiError
from sidecar.api.annotations import KUBELET_OPTIONS
from sidecar.facets.numa.options import options_in
from tests.support.sim.scenarios import scenario

WHOLE_CORES = {"cpuManagerPolicy": "static", "cpuManagerPolicyOptions": {"full-pcpus-only": "true"}}
SAID = '{"v":1,"fullPcpusOnly":true,"preferClosestNumaNodes":false}'


@pytest.mark.parametrize(
    ("config", "text"),
    [
        (WHOLE_CORES, SAID),
        (WHOLE_CORES | {"cpuManagerPolicy": "none"}, ""),
        (WHOLE_CORES | {"cpuManagerPolicyOptions": {"full-pcpus-only": "false"}}, ""),
        (
            {
                "topologyManagerPolicyOptions": {"prefer-closest-numa-nodes": "True"},
                "cpuManagerPolicyOptions": None,
            },
            '{"v":1,"fullPcpusOnly":false,"preferClosestNumaNodes":true}',
        ),
    ],
)
def test_what_a_kubelets_config_says(config, text):
    assert options_in({"kubeletconfig": config}) == text


async def start_with_kubelets(sim, answer, nodes=1):
    """Returns the names of the nodes that are asked, a list that grows."""
    asked, real = [], sim.server.get

    def get(kind, key, subresource="", **options):
        if subresource != "proxy/configz":
            return real(kind, key, **options)
        asked.append(key)
        return answer()

    sim.server.get, zone = get, {"cpu": 8, "memory": "64Gi"}
    sim.server.create(b.nodes(nodes, cpu=16), [b.nrt(f"n{i}", [zone, zone]) for i in range(nodes)])
    sim.asking = asyncio.create_task(sim.allocator.write(sim.api))
    await sim.settle()
    return asked


def noted(sim):
    return sim.server.get(kinds.NODE_RESOURCE_TOPOLOGY, "n0").metadata.annotations.get(KUBELET_OPTIONS)


@scenario()
async def test_no_part_of_a_core_goes_to_a_node_that_says_it_wants_whole_ones_until_it_says_otherwise(sim):
    config = dict(WHOLE_CORES)
    await start_with_kubelets(sim, lambda: {"kubeletconfig": config})
    sim.server.create(b.pod("odd", cpu=3), b.pod("even", cpu=4))
    await sim.settle()
    assert (noted(sim), list(sim.placed())) == (SAID, ["even"])
    config.clear()
    await sim.settle(3700)
    sim.asking.cancel()
    assert (noted(sim), sorted(sim.placed())) == (None, ["even", "odd"])


@scenario()
async def test_without_the_right_hardly_any_kubelet_is_asked(sim):
    def forbid():
        raise ApiError(403, "Forbidden")

    asked = await start_with_kubelets(sim, forbid, nodes=20)
    await sim.settle(3000)
    sim.asking.cancel()
    assert 1 <= len(asked) <= 2


@scenario()
async def test_a_sidecar_starts_where_zones_are_reported_already(sim):
    sim.server.create(b.node("n0", cpu=8), b.nrt("n0", [{"cpu": 8, "memory": "64Gi"}]))
    sim.kill("sidecar")
    sim.start_sidecar()
    sim.server.create(b.pod("p", cpu=2))
    await sim.settle()
    assert sim.placed() == {"p": "n0"}
