import random

import pytest

from kubeflux.lab import builders as b
from kubeflux.sim.clock import simulate
from kubeflux.sim.cluster import SimCluster
from tests.support.sim.scenarios import scenario
from tests.support.topologies import topology

BLOCK, CLIQUE = "cloud.google.com/gce-topology-block", "nvidia.com/gpu.clique"
KEYS = [
    *(BLOCK, CLIQUE, "topology.k8s.aws/network-node-layer-3", "kubernetes.azure.com/agentpool"),
    *("network.topology.nvidia.com/leaf", "fabric.topograph.run/tier-0", "topology.kubernetes.io/zone"),
]


def striped(key=BLOCK):
    """Three domains of four nodes, such that no two neighbours by name share one."""
    return [b.node(f"n{i:02}", gpus=8, labels={key: f"d{i % 3}", "row": str(i // 3)}) for i in range(12)]


async def domains(sim, *manifests):
    sim.server.create(*manifests)
    await sim.settle()
    return sorted(int(node[1:]) % 3 for node in sim.placed("a-").values())


@pytest.mark.parametrize("key", KEYS)
@pytest.mark.parametrize(("size", "fewest"), [(4, 1), (7, 2), (12, 3)])
@scenario()
async def test_a_gang_takes_the_fewest_domains(sim, key, size, fewest):
    found = await domains(sim, striped(key), b.gang("a", size, gpus=8))
    assert (len(found), len(set(found))) == (size, fewest)


@scenario()
async def test_a_graph_needs_no_labels(sim):
    sim.set_topology(topology({f"rack{r}": [f"n{i}" for i in range(r, 12, 3)] for r in range(3)}))
    assert len(set(await domains(sim, b.nodes(12, gpus=8), b.gang("a", 4, gpus=8)))) == 1


@pytest.mark.parametrize("home", range(3))
@scenario()
async def test_a_replacement_goes_beside_its_gang(sim, home):
    group, survivor, replacement = b.gang("a", 2, gpus=8)
    survivor["spec"]["nodeName"] = f"n{home:02}"
    assert await domains(sim, striped(), group, survivor, replacement) == [home, home]


@pytest.mark.parametrize(
    "config", [{"sidecar": {"closeByDefault": False}}, {"profiles": [{"strategy": "spread"}]}]
)
def test_a_site_can_choose_otherwise(config):
    @scenario(config)
    async def check(sim):
        assert await domains(sim, striped(), b.gang("a", 3, gpus=8)) == [0, 1, 2]

    check()


IN_ROW = {
    "weight": 1,
    "preference": {"matchExpressions": [{"key": "row", "operator": "In", "values": ["2"]}]},
}
APART = {
    "maxSkew": 1,
    "topologyKey": BLOCK,
    "whenUnsatisfiable": "ScheduleAnyway",
    "labelSelector": {"matchLabels": {"app": "a"}},
}


@pytest.mark.parametrize(
    "wish",
    [
        {"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [IN_ROW]}}},
        {"topologySpreadConstraints": [APART], "labels": {"app": "a"}},
    ],
)
@scenario()
async def test_a_pods_own_preference_wins(sim, wish):
    assert await domains(sim, striped(), b.gang("a", 3, gpus=8, **wish)) == [0, 1, 2]


@pytest.mark.parametrize(("key", "used"), [("spare", 3), ("DeletionCandidateOfClusterAutoscaler", 1)])
@scenario()
async def test_a_soft_taint_wins_unless_it_only_marks_an_idle_node(sim, key, used):
    nodes = striped()
    for node in nodes[3:]:
        node["spec"] = {"taints": [{"key": key, "effect": "PreferNoSchedule"}]}
    assert len(set(await domains(sim, nodes, b.gang("a", 3, gpus=8)))) == used


@scenario()
async def test_a_gang_without_devices_is_not_drawn_to_nvlink(sim):
    linked = [b.node(f"x{i}", gpus=8, labels={CLIQUE: "c"}) for i in range(2)]
    sim.server.create(b.nodes(2), linked, b.pod("busy", cpu=8, nodeName="n0"), b.gang("a", 2))
    await sim.settle()
    assert set(sim.placed("a-").values()) == {"n0"}


@pytest.mark.parametrize("seed", range(20))
def test_a_gang_that_fits_at_all_does_not_wait_to_be_close(seed):
    async def started(close):
        rng, sim = random.Random(seed), SimCluster({"sidecar": {"closeByDefault": close}})
        sim.start()
        sizes = [rng.choice([2, 4, 8]) for _ in range(30)]
        for i, size in enumerate(sizes):
            labels = {BLOCK: f"d{rng.randrange(5)}"} if rng.random() < 0.8 else {}
            sim.server.create(b.node(f"n{i}", gpus=size, labels=labels))
        asks = []
        while sum(asks) < 0.93 * sum(sizes):
            asks.append(rng.choice([1, 2, 2, 3, 4]))
        sim.server.create(b.pod_group("a", len(asks)))
        sim.server.create(b.pod(f"a-{i}", gpus=each, group="a") for i, each in enumerate(asks))
        await sim.settle()
        return len(sim.placed())

    assert simulate(started(True)) >= simulate(started(False))
