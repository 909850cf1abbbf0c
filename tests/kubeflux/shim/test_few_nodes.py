"""Pods that few nodes admit cost only those nodes, and claims and volumes wake only for pods that await them."""

import random

from kubeflux.lab import builders as b
from kuberuntime import kinds
from sidecar.facets import node_rules
from sidecar.facets.volumes import capacities, facet, shelves
from sidecar.policy import precedence, victims
from tests.support.sim.hardware import mounts, storage_class, uses, volume, volume_claim
from tests.support.sim.scenarios import scenario

STORAGE = "storage.k8s.io/v1"


def count_calls(monkeypatch, module, name):
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *arguments: calls.append(arguments) or function(*arguments))
    return calls


def wakes(sim):
    return sim.allocator.engine.events._unsent.reshaped


def bound_volume(name, node):
    claim = volume_claim(name)
    claim["spec"]["volumeName"] = name
    claim["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
    return [volume(name, node, claimRef={"namespace": "default", "name": name}), claim]


def capacity(node, size):
    fields = {"storageClassName": "local", "nodeTopology": {"matchLabels": {b.HOST: node}}, "capacity": size}
    return b.manifest(STORAGE, "CSIStorageCapacity", node, "kube-system", **fields)


def selected_node(sim, claim):
    annotations = sim.server.get(kinds.PERSISTENT_VOLUME_CLAIM, f"default/{claim}").metadata.annotations
    return annotations.get("volume.kubernetes.io/selected-node")


@scenario()
async def test_a_local_volume_is_judged_on_its_own_node_alone(sim, monkeypatch):
    judged = count_calls(monkeypatch, facet, "matches_node")
    sim.server.create(b.nodes(40), b.pod_group("g", 5))
    for i in range(5):
        sim.server.create(bound_volume(f"v{i}", f"n{7 * i}"), b.pod(f"g-{i}", group="g", **mounts(f"v{i}")))
    await sim.settle()
    sim.server.create(b.nodes(10, "m"))
    await sim.settle()
    assert sim.placed() == {f"g-{i}": f"n{7 * i}" for i in range(5)}
    assert len(judged) == 5


@scenario()
async def test_a_pod_that_names_a_node_waits_for_it_and_no_other_is_judged(sim, monkeypatch):
    judged = count_calls(monkeypatch, node_rules, "matches_node")
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["late"]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    sim.server.create(b.nodes(20), b.pod("p", affinity={"nodeAffinity": required}))
    await sim.settle()
    assert "node affinity" in sim.why("p") and not judged
    sim.server.create(b.node("late"))
    await sim.settle()
    assert sim.placed() == {"p": "late"}


@scenario()
async def test_a_selector_follows_labels_and_nodes_as_they_come_and_go(sim):
    chance, pools = random.Random(1), {}
    sim.server.create(b.nodes(30, "other"))
    for step in range(40):
        name = f"n{chance.randrange(5)}"
        if name in pools and chance.random() < 0.3:
            sim.server.remove(kinds.NODE, name)
            del pools[name]
        else:
            pools[name] = chance.choice("ab")
            sim.server.create(b.node(name, cpu=1, labels={"pool": pools[name]}))
        await sim.settle()
        wanted = sorted(name for name, pool in pools.items() if pool == "a")
        names = [f"p{step}-{i}" for i in range(len(wanted) + 1)]
        sim.server.create([b.pod(name, cpu=1, nodeSelector={"pool": "a"}) for name in names])
        await sim.settle()
        assert sorted(sim.placed().values()) == wanted
        sim.remove(*names)


@scenario()
async def test_a_change_of_capacity_costs_its_own_node_and_only_growth_wakes(sim, monkeypatch):
    driver = b.manifest(STORAGE, "CSIDriver", "lvm", spec={"storageCapacity": True})
    sim.server.create(b.nodes(20), driver, storage_class("local", "lvm"), volume_claim("v"))
    sim.server.create([capacity(f"n{i}", "500Mi") for i in range(20)], b.pod("p", **mounts("v")))
    await sim.settle()
    matched, before = count_calls(monkeypatch, capacities, "matches_labels"), wakes(sim)
    sim.server.patch(kinds.CSI_STORAGE_CAPACITY, "kube-system/n3", {"capacity": "100Mi"})
    await sim.settle()
    assert wakes(sim) == before and selected_node(sim, "v") is None
    sim.server.patch(kinds.CSI_STORAGE_CAPACITY, "kube-system/n7", {"capacity": "2Gi"})
    await sim.settle()
    assert selected_node(sim, "v") == "n7" and len(matched) == 2


@scenario()
async def test_a_new_free_volume_costs_its_own_node(sim, monkeypatch):
    others = [volume(f"other{i}", f"n{i}", "other") for i in range(20)]
    sim.server.create(b.nodes(20), storage_class("local"), others, volume_claim("v"))
    sim.server.create(b.pod("p", **mounts("v")))
    await sim.settle()
    matched = count_calls(monkeypatch, shelves, "matches_node")
    sim.server.create(volume("mine", "n5"))
    await sim.settle()
    assert sim.server.get(kinds.PERSISTENT_VOLUME, "mine").spec.claim_ref.name == "v"
    assert {name for _, name, _ in matched} == {"n5"}


@scenario()
async def test_only_an_awaited_claim_or_volume_wakes_the_queue(sim):
    sim.server.create(b.nodes(1), b.device_class(), b.resource_slice("n0"), storage_class("local"))
    sim.server.create(b.pod("mounts", **mounts("v")), b.pod("uses", **uses("c")))
    await sim.settle()
    before = wakes(sim)
    sim.server.create(bound_volume("x", "n0"), volume("y", "n0"), b.resource_claim("z"))
    await sim.settle()
    assert wakes(sim) == before
    disk, claim = bound_volume("v", "n0")
    for each in (claim, disk, b.resource_claim("c")):
        sim.server.create(each)
        await sim.settle()
    assert sim.placed() == {"mounts": "n0", "uses": "n0"}


@scenario()
async def test_lone_pods_that_name_one_claim_share_one_allocation(sim):
    sim.server.create(b.nodes(3), b.device_class(), [b.resource_slice(f"n{i}") for i in range(3)])
    sim.server.create(b.resource_claim("c", b.device_request(count=8)))
    sim.server.create([b.pod(f"p{i}", cpu=1 + i, **uses("c")) for i in range(3)])
    await sim.settle(0.5)
    assert len(sim.placed()) == 3 and len(set(sim.placed().values())) == 1


@scenario()
async def test_an_end_wakes_the_pods_that_are_pinned_to_its_node(sim, monkeypatch):
    hour = {b.EXPECTED_RUNTIME: "1h"}
    sim.server.create(b.nodes(101, gpus=1))
    sim.server.create(b.pod(f"old{i}", gpus=1, nodeName=f"n{i}", annotations=hour) for i in range(101))
    for i in range(100):
        sim.server.create(bound_volume(f"v{i}", f"n{i}"), b.pod(f"p{i:02}", gpus=1, **mounts(f"v{i}")))
    await sim.settle(10)
    tried = count_calls(monkeypatch, facet.Volumes, "key")
    sim.remove("old100")
    await sim.settle(10)
    assert "p99" not in {member.name for _, _, member in tried}
    sim.remove("old99")
    await sim.settle(10)
    assert sim.placed("p") == {"p99": "n99"}
    assert "of 101 nodes, 100 have no access to the pod's volume, 1 has too little" in sim.why("p98")


@scenario()
async def test_a_pinned_preemptor_weighs_only_the_pods_of_its_node(sim, monkeypatch):
    sim.server.create(b.nodes(100, gpus=2), bound_volume("v", "n7"))
    for i in range(200):
        sim.server.create(b.pod(f"old{i}", gpus=1, nodeName=f"n{i // 2}", priority=1 - i % 2))
    await sim.settle()
    weighed = count_calls(monkeypatch, victims, "whole")
    read_everywhere = count_calls(monkeypatch, precedence, "stays")
    sim.server.create(b.pod("p", gpus=1, priority=9, **mounts("v")))
    await sim.settle()
    assert [name.rpartition("/")[2] for name in sim.evicted()] == ["old15"]
    assert {pod.node.name for _, pods, *_ in weighed for pod in pods} == {"n7"}
    assert not read_everywhere
