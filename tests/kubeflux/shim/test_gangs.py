"""Each way of declaring a gang, and the topology that it may ask for."""

from collections import Counter

import pytest

from kubeflux.lab import builders as b
from kuberuntime import kinds
from tests.support.sim.scenarios import scenario

KUEUE = "kueue.x-k8s.io/"


def owned(owner, count, **shape):
    """The owner, and pods as its controller would make them."""
    reference = {key: owner[key] for key in ("apiVersion", "kind")} | {
        "name": owner["metadata"]["name"],
        "uid": "u",
        "controller": True,
    }
    pods = [b.pod(f"a-{i}", gpus=8, **shape) for i in range(count)]
    return [owner, *(pod | {"metadata": pod["metadata"] | {"ownerReferences": [reference]}} for pod in pods)]


def replicas(kind, labels=None, **spec):
    return b.manifest("apps/v1", kind, "a", "default", labels, spec={"replicas": 3, **spec})


def members(count=3, **shape):
    return [b.pod(f"a-{i}", gpus=8, **shape) for i in range(count)]


def group(api_version, kind, **spec):
    return b.manifest(api_version, kind, "a", "default", spec=spec)


SIZE = {"fluence.group-size": "3"}
GANG_OF_3 = {"gang": {"minCount": 3}}
GANGS = {
    "PodGroup": b.gang("a", 3, gpus=8),
    "Job": owned(b.job("a", 5, 3), 3),
    "Fluence's labels on pods": members(group="a", labels=SIZE),
    "ReplicaSet": owned(replicas("ReplicaSet", SIZE), 3),
    "parallel StatefulSet": owned(replicas("StatefulSet", SIZE, podManagementPolicy="Parallel"), 3),
    "Volcano": [
        group("scheduling.volcano.sh/v1beta1", "PodGroup", minMember=3),
        *members(annotations={"scheduling.k8s.io/group-name": "a"}),
    ],
    "Kueue": members(
        labels={KUEUE + "pod-group-name": "a"}, annotations={KUEUE + "pod-group-total-count": "3"}
    ),
    "native PodGroup": [
        group("scheduling.k8s.io/v1alpha2", "PodGroup", schedulingPolicy=GANG_OF_3),
        *members(schedulingGroup={"podGroupName": "a"}),
    ],
    "native Workload": [
        *members(workloadRef={"name": "a", "podGroup": "g"}),
        group("scheduling.k8s.io/v1alpha1", "Workload", podGroups=[{"name": "g", "policy": GANG_OF_3}]),
    ],
}
NOT_GANGS = {
    "a Job that opts out": owned(b.job("a", 3, asks={"kubeflux.io/gang": "false"}), 3),
    "a plain ReplicaSet": owned(replicas("ReplicaSet"), 3),
    "an ordered StatefulSet": owned(replicas("StatefulSet", SIZE), 3),
    "an owner that never shows": owned(replicas("ReplicaSet"), 3)[1:],
}


@pytest.mark.parametrize("kind", GANGS)
@scenario()
async def test_a_gang_starts_whole(sim, kind):
    sim.server.create(b.nodes(2, gpus=8), GANGS[kind])
    await sim.settle(5)
    assert sim.placed() == {}
    assert sim.why("a-0").startswith("Unschedulable") and "room for 2 of 3 pods" in sim.why("a-0")
    sim.server.create(b.node("n2", gpus=8))
    await sim.settle()
    assert len(sim.placed()) == 3


@pytest.mark.parametrize("kind", NOT_GANGS)
@scenario()
async def test_other_pods_start_one_by_one(sim, kind):
    sim.server.create(b.nodes(2, gpus=8), NOT_GANGS[kind])
    await sim.settle(5)
    assert len(sim.placed()) == 2


@scenario()
async def test_a_jobs_last_wave_is_placed_singly_though_its_finished_pods_are_gone(sim):
    job, pod = owned(b.job("a", 3, 4), 1)
    sim.server.create(b.node("n0", gpus=8), job | {"status": {"succeeded": 3}})
    pod["metadata"]["ownerReferences"][0]["uid"] = sim.server.get(kinds.JOB, "default/a").uid
    sim.server.create(pod)
    await sim.settle()
    assert sim.placed() == {"a-0": "n0"}


@scenario()
async def test_volcanos_tasks_each_have_a_minimum(sim):
    def member(name, task):
        return b.pod(name, annotations={"scheduling.k8s.io/group-name": "a", "volcano.sh/task-spec": task})

    spec = {"minMember": 2, "minTaskMember": {"ps": 1, "worker": 1}}
    sim.server.create(b.node("n0"), group("scheduling.volcano.sh/v1beta1", "PodGroup", **spec))
    sim.server.create(member("w0", "worker"), member("w1", "worker"))
    await sim.settle()
    assert sim.why("w0") == "WaitingForGang: ps of VolcanoPodGroup default/a needs 1 pod, and has 0 ready"
    sim.server.create(member("ps", "ps"))
    await sim.settle()
    assert len(sim.placed()) == 3


@scenario()
async def test_min_resources_must_be_free_in_the_cluster(sim):
    sim.server.create(
        b.node("n0", gpus=8), b.pod_group("a", 1, minResources={b.GPU: 16}), b.pod("driver", group="a")
    )
    await sim.settle()
    assert "minResources asks for 16 nvidia.com/gpu, and the cluster has 8 free" in sim.why("driver")
    sim.server.create(b.node("n1", gpus=8))
    await sim.settle()
    assert list(sim.placed()) == ["driver"]


@pytest.mark.parametrize(
    ("annotations", "naming"),
    [
        ({b.EXPECTED_RUNTIME: "soon"}, "kubeflux.io/expected-runtime: 'soon' is not a duration"),
        ({"kubeflux.io/slice-topology": "rack=4,host=3"}, "each size must divide"),
        ({KUEUE + "podset-slice-required-topology": "rack"}, "podset-slice-size must be a whole number"),
        (
            {KUEUE + "podset-slice-required-topology-constraints": "["},
            "podset-slice-required-topology-constraints",
        ),
    ],
)
@scenario()
async def test_a_bad_annotation_is_named_and_stops_nobody_else(sim, annotations, naming):
    sim.server.create(b.node("n0"), b.pod("bad", annotations=annotations), b.pod("good"))
    await sim.settle()
    assert sim.why("bad").startswith("SchedulerError") and naming in sim.why("bad")
    assert list(sim.placed()) == ["good"]


def racks(**sizes):
    return [b.node(f"{rack}{i}", gpus=8, rack=rack) for rack, size in sizes.items() for i in range(size)]


@pytest.mark.parametrize(
    "annotations",
    [
        {"kubeflux.io/slice-topology": f"{b.RACK}=2"},
        {KUEUE + "podset-slice-required-topology": b.RACK, KUEUE + "podset-slice-size": "2"},
    ],
)
@scenario()
async def test_each_slice_of_ranks_shares_a_rack(sim, annotations):
    sim.server.create(racks(a=3, b=1, c=1), b.gang("g", 4, gpus=8, annotations=annotations))
    await sim.settle()
    assert sim.placed() == {}
    sim.server.create(b.node("c1", gpus=8, rack="c"))
    await sim.settle()
    assert "".join(node[0] for _, node in sorted(sim.placed().items())) in ("aacc", "ccaa")


@scenario()
async def test_groves_constraints_nest(sim):
    def within(key):
        return {"topologyConstraint": {"packConstraint": {"required": key}}}

    roles = ("prefill", "decode")
    groups = [
        {
            "name": role,
            "minReplicas": 2,
            "podReferences": [{"name": f"{role}-{i}"} for i in range(2)],
            **within(b.RACK),
        }
        for role in roles
    ]
    layout = {"a0": "x", "a1": "x", "b0": "y", "b1": "y", "c0": "y", "c1": "y", "d0": "x", "e0": "x"}
    sim.server.create(
        b.node(name, gpus=8, rack=name[0], labels={"block": block}) for name, block in layout.items()
    )
    sim.server.create(
        b.manifest(
            "scheduler.grove.io/v1alpha1",
            "PodGang",
            "g",
            "default",
            spec={"podgroups": groups, **within("block")},
        )
    )
    sim.server.create(
        b.pod(f"{role}-{i}", gpus=8, labels={"grove.io/podgang": "g"}) for role in roles for i in range(2)
    )
    await sim.settle()
    assert sorted({node[0] for node in sim.placed(role).values()}.pop() for role in roles) == ["b", "c"]
    assert Counter(node[0] for node in sim.placed().values()) == {"b": 2, "c": 2}


@scenario()
async def test_a_grove_gang_scales_out_one_by_one_and_in_without_loss(sim):
    def scale(replicas):
        references = [{"name": f"w-{i}"} for i in range(replicas)]
        spec = {"podgroups": [{"name": "w", "minReplicas": 2, "podReferences": references}]}
        sim.server.create(group("scheduler.grove.io/v1alpha1", "PodGang", **spec))
        fresh = (each["name"] for each in references if not sim.server.pod(each["name"]))
        sim.server.create(b.pod(name, gpus=8, labels={"grove.io/podgang": "a"}) for name in fresh)

    sim.server.create(b.nodes(3, gpus=8))
    scale(2)
    await sim.settle()
    scale(4)
    await sim.settle()
    assert sorted(sim.placed()) == ["w-0", "w-1", "w-2"]
    scale(2)
    sim.remove("w-2", "w-3")
    await sim.settle(600)
    assert (sorted(sim.placed()), sim.evicted()) == (["w-0", "w-1"], [])


@scenario()
async def test_a_search_for_devices_that_gives_up_says_so(sim):
    """No two devices match, which shows only once the other request has been served, in any of a million ways."""
    serial = f"{b.DRIVER}/serial"
    constraints = [
        {"requests": ["many"], "distinctAttribute": serial},
        {"requests": ["pair"], "matchAttribute": serial},
    ]
    requests = b.device_request("many", count=10), b.device_request("pair", count=2)
    sim.server.create(
        b.node("n0"),
        b.device_class(),
        b.resource_slice("n0", [b.device(f"gpu-{i}", serial=i) for i in range(24)]),
        b.resource_claim("c", *requests, constraints=constraints),
        b.pod("p", resourceClaims=[{"name": "c", "resourceClaimName": "c"}]),
    )
    await sim.settle()
    assert "the search gave up" in sim.why("p")


@scenario()
async def test_a_preference_widens_to_the_next_well_known_level(sim):
    block, subblock = "cloud.google.com/gce-topology-block", "cloud.google.com/gce-topology-subblock"
    layout = {"n0": "a1", "n1": "a1", "n2": "b1", "n3": "b2", "n4": "b3"}
    sim.server.create(
        b.node(name, gpus=8, labels={block: at[0], subblock: at}) for name, at in layout.items()
    )
    sim.server.create(b.gang("g", 3, gpus=8, asks={"kubeflux.io/preferred-topology": subblock}))
    await sim.settle()
    assert set(sim.placed().values()) == {"n2", "n3", "n4"}


@pytest.mark.parametrize(("strategy", "nodes"), [("pack", 1), ("spread", 3)])
def test_a_profile_packs_or_spreads(strategy, nodes):
    @scenario({"profiles": [{"strategy": strategy}]})
    async def run(sim):
        sim.server.create(b.nodes(3, gpus=8), b.gang("g", 3, gpus=1))
        await sim.settle()
        assert len(set(sim.placed().values())) == nodes

    run()


@scenario()
async def test_a_pod_that_needs_a_neighbour_wakes_when_it_comes(sim):
    near = {"topologyKey": b.HOST, "labelSelector": {"matchLabels": {"app": "db"}}}
    affinity = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [near]}}
    sim.server.create(b.nodes(3), b.pod("web", affinity=affinity))
    await sim.settle()
    assert "pod affinity" in sim.why("web")
    sim.server.create(b.pod("db", labels={"app": "db"}, nodeName="n2", scheduler="other"))
    await sim.settle()
    assert sim.placed("web") == {"web": "n2"}


@pytest.mark.parametrize(
    "preference",
    [
        {
            "affinity": {
                "nodeAffinity": {
                    "preferredDuringSchedulingIgnoredDuringExecution": [
                        {
                            "weight": 1,
                            "preference": {
                                "matchExpressions": [{"key": b.HOST, "operator": "In", "values": ["n1"]}]
                            },
                        }
                    ]
                }
            }
        },
        {
            "affinity": {
                "podAntiAffinity": {
                    "preferredDuringSchedulingIgnoredDuringExecution": [
                        {
                            "weight": 1,
                            "podAffinityTerm": {
                                "topologyKey": b.HOST,
                                "labelSelector": {"matchLabels": {"app": "x"}},
                            },
                        }
                    ]
                }
            }
        },
        {
            "topologySpreadConstraints": [
                {
                    "topologyKey": b.HOST,
                    "whenUnsatisfiable": "ScheduleAnyway",
                    "labelSelector": {"matchLabels": {"app": "x"}},
                }
            ]
        },
    ],
)
@scenario()
async def test_a_preference_outweighs_packing(sim, preference):
    sim.server.create(b.nodes(2), b.pod("x", labels={"app": "x"}, nodeName="n0"), b.pod("p", **preference))
    await sim.settle()
    assert sim.placed("p") == {"p": "n1"}
    sim.server.remove(kinds.NODE, "n1")
    sim.server.create(b.pod("q", **preference))
    await sim.settle()
    assert sim.placed("q") == {"q": "n0"}
