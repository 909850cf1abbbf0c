"""The other tests trust these helpers."""

import pytest
import yaml

from kubeflux import crds
from kubeflux.lab import builders as b
from kuberuntime import kinds
from kuberuntime.errors import ApiError


async def test_every_builder_is_accepted_and_wiped(cluster, janitor):
    await cluster.priority("high", 10)
    await cluster.create(
        b.namespace("team"),
        b.numa_node("n0"),
        b.gang("g", 2, namespace="team", priorityClassName="high"),
        b.job("j", 2),
        b.nrt("n0", [{b.GPU: (1, 4)}]),
        b.device_class(),
        b.resource_slice("n0", [b.device("gpu-0", memory="80Gi", numa=0, model="x")]),
        b.resource_claim("c"),
        b.resource_claim_template("t"),
    )
    await cluster.eventually(lambda: len(cluster.named()) == 4)
    await cluster.patch(kinds.POD, "team/g-0", {"metadata": {"finalizers": ["example.com/stay"]}})
    await cluster.delete(kinds.CRD, "noderesourcetopologies.topology.node.k8s.io")
    await janitor.wipe(cluster)
    for kind in (kinds.POD, kinds.NODE, kinds.JOB, kinds.POD_GROUP, kinds.NODE_RESOURCE_TOPOLOGY):
        assert await cluster.list(kind) == []
    await cluster.create(b.namespace("team"), b.priority_class("high", 1), b.device_class(), b.nrt("n0", []))


async def test_no_test_inherits_a_log(cluster, janitor):
    earlier = cluster.spawn("--help", name="run")
    await cluster.eventually(lambda: earlier.returncode is not None)
    assert "Usage" in earlier.output()
    del cluster.spawned["run"]  # as a test does with a process that was meant to fail
    janitor.restore_processes()
    assert cluster.plane.spawn("run", "true").output() == ""


async def test_the_audit_sees_an_overbooking_bind(cluster):
    await cluster.create(b.node("n0", gpus=8), b.pod("a", gpus=8), b.pod("b", gpus=8), b.pod("c", gpus=1))
    await cluster.bind("a", "n0")
    await cluster.finish("a")
    await cluster.bind("b", "n0")
    await cluster.bound("b")
    await cluster.eventually(lambda: len(cluster.nodes))
    assert cluster.audit.faults() == []
    await cluster.bind("c", "n0")
    await cluster.bound("c")
    assert cluster.audit.faults() == [f"{b.GPU} on n0 was overbooked by 1"]
    cluster.audit.enabled = False


async def test_our_pod_group_refuses_nonsense(cluster):
    await cluster.create(b.pod_group("good", minResources={"cpu": "1500m", "memory": "1Gi", b.GPU: 8}))
    for spec in ({"minMember": 0}, {"minResources": {"cpu": "lots"}}):
        with pytest.raises(ApiError, match="422"):
            await cluster.create(b.pod_group("bad", **spec))


def fields(schema, path=""):
    found = {(path, schema.get("type"), *sorted(schema.get("required", ())))}
    for name, child in schema.get("properties", {}).items():
        if f"{path}.{name}" not in (".apiVersion", ".kind", ".metadata"):
            found |= fields(child, f"{path}.{name}")
    return found | (fields(schema["items"], f"{path}[]") if "items" in schema else set())


@pytest.mark.parametrize(
    "ours",
    [each for each in crds.load() if each not in crds.own()],
    ids=lambda definition: definition["spec"]["names"]["kind"],
)
def test_our_definitions_have_the_community_fields(shared, ours):
    published = [
        each
        for path in (shared / "crds").glob("*.yaml")
        for each in yaml.load_all(path.read_text(), yaml.CSafeLoader)
    ]
    theirs = next(each for each in published if each and each["metadata"]["name"] == ours["metadata"]["name"])
    (mine,) = ours["spec"]["versions"]
    other = next(version for version in theirs["spec"]["versions"] if version["name"] == mine["name"])
    assert fields(mine["schema"]["openAPIV3Schema"]) == fields(other["schema"]["openAPIV3Schema"])


def test_typed_objects_get_distinct_uids():
    first, second = (b.typed(b.pod("p", namespace=namespace)) for namespace in "xy")
    assert first.spec.scheduler_name == "kubeflux"
    assert first.metadata.uid != second.metadata.uid
