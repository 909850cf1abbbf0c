"""Volumes, spread constraints and pod defaults, read as Kubernetes reads them."""

import pytest

from kubeflux.answers.changes import submit
from kubeflux.answers.manifests import read_manifests
from kubeflux.lab import builders as b
from kuberuntime import kinds
from kuberuntime.cache import StaticCache
from kuberuntime.pod_resources import pod_requests
from sidecar.queries.clones import Clones
from tests.support.sim.scenarios import scenario

STORAGE = "storage.k8s.io/v1"
BOUND = {"pv.kubernetes.io/bind-completed": "yes"}
MIGRATED = [
    ("aws-ebs", "ebs.csi.aws.com", "awsElasticBlockStore", "volumeID"),
    ("azure-disk", "disk.csi.azure.com", "azureDisk", "diskURI"),
    ("azure-file", "file.csi.azure.com", "azureFile", "shareName"),
    ("cinder", "cinder.csi.openstack.org", "cinder", "volumeID"),
    ("gce-pd", "pd.csi.storage.gke.io", "gcePersistentDisk", "pdName"),
    ("portworx-volume", "pxd.portworx.com", "portworxVolume", "volumeID"),
    ("vsphere-volume", "csi.vsphere.vmware.com", "vsphereVolume", "volumePath"),
]


def storage_class(provisioner):
    late = "WaitForFirstConsumer"
    return b.manifest(STORAGE, "StorageClass", "s", provisioner=provisioner, volumeBindingMode=late)


def volume(name, size="10Gi", phase="Available", **spec):
    spec = {"capacity": {"storage": size}, "storageClassName": "s", **spec}
    return b.manifest("v1", "PersistentVolume", name, spec=spec, status={"phase": phase})


def claim(name, bound_to=""):
    spec = {"storageClassName": "s", "resources": {"requests": {"storage": "2Gi"}}, "volumeName": bound_to}
    return b.manifest(
        "v1", "PersistentVolumeClaim", name, "default", None, BOUND if bound_to else {}, spec=spec
    )


def mounting(name, **shape):
    return b.pod(name, volumes=[{"name": "d", "persistentVolumeClaim": {"claimName": name}}], **shape)


def attaching(count, driver):
    drivers = [{"name": driver, "allocatable": {"count": count}}]
    return [b.node("n0"), b.manifest(STORAGE, "CSINode", "n0", spec={"drivers": drivers})]


@pytest.mark.parametrize(
    ("uid", "size", "why"),
    [
        pytest.param("earlier", "10Gi", "no volume to bind", id="retained"),
        pytest.param("", "1Gi", "no volume to bind", id="promised-but-too-small"),
        pytest.param("", "10Gi", "is being bound", id="promised"),
    ],
)
@scenario()
async def test_a_claim_waits_only_for_a_volume_that_it_will_get(sim, uid, size, why):
    named = volume("v", size, claimRef={"namespace": "default", "name": "a", "uid": uid})
    sim.server.create(b.node("n0"), storage_class("kubernetes.io/no-provisioner"), named, claim("a"))
    await sim.settle()
    sim.server.create(mounting("a"))
    await sim.settle()
    assert why in sim.why("a")


@pytest.mark.parametrize(("plugin", "driver", "source", "handle"), MIGRATED)
@scenario()
async def test_in_tree_volumes_count_towards_their_drivers_limit(sim, plugin, driver, source, handle):
    sim.server.create(attaching(2, driver), storage_class(f"kubernetes.io/{plugin}"), claim("unbound"))
    inline = b.pod("inline", scheduler="other", nodeName="n0", volumes=[{"name": "d", source: {handle: "i"}}])
    sim.server.create(inline)
    for name, disk in {"first": "1", "over": "2"}.items():
        sim.server.create(volume(name, phase="Bound", **{source: {handle: disk}}), claim(name, name))
        await sim.settle()
        sim.server.create(mounting(name))
    sim.server.create(mounting("unbound"))
    await sim.settle()
    assert sorted(sim.placed()) == ["first", "inline"]
    assert all("limit of attached volumes" in sim.why(name) for name in ("over", "unbound"))
    sim.remove("unbound", "inline")
    await sim.settle()
    assert "over" in sim.placed()


def spreading(name, revision, **labels):
    spread = {
        "topologyKey": b.HOST,
        "labelSelector": {"matchLabels": {"app": "x"}},
        "matchLabelKeys": ["rev"],
    }
    return b.pod(name, labels={"app": "x", "rev": revision, **labels}, topologySpreadConstraints=[spread])


@scenario()
async def test_each_revision_is_spread_by_itself_though_the_api_server_merged_no_keys(sim):
    old = [b.pod(f"old-{i}", nodeName="n0", labels={"app": "x", "rev": "1"}) for i in range(4)]
    sim.server.create(b.nodes(2), old, b.pod_group("g", 4))
    await sim.settle()
    group = {"scheduling.x-k8s.io/pod-group": "g"}
    sim.server.create(spreading(f"rev{rev}-{i}", rev, **group) for rev in "23" for i in range(2))
    await sim.settle()
    assert [sorted(sim.placed(f"rev{rev}").values()) for rev in "23"] == [["n0", "n1"]] * 2


def test_a_supposed_pod_gets_its_namespaces_defaults_and_its_runtimes_overhead():
    item = {"type": "Container", "max": {"cpu": 8, "memory": 64}, "defaultRequest": {"cpu": 1}}
    documents = [
        b.manifest("v1", "Pod", "p", spec={"runtimeClassName": "r", "containers": [{"name": "c"}]}),
        b.manifest("v1", "LimitRange", "l", spec={"limits": [item]}),
        b.manifest("node.k8s.io/v1", "RuntimeClass", "r", overhead={"podFixed": {"cpu": "250m"}}),
    ]
    submit(cache := StaticCache(), list(read_manifests("file", documents, "default", 0)), ["kubeflux"])
    assert pod_requests(cache.store(kinds.POD).get("default/p")) == {"cpu": 1250, "memory": 64, "pods": 1}


def test_a_supposed_node_has_the_attach_limit_of_its_model():
    cache = StaticCache(attaching(2, "disk.example.com"))
    Clones(cache, "n0").resize(1)
    assert cache.store(kinds.CSI_NODE).get("n0-new1").spec.drivers[0].allocatable.count == 2


def test_a_bad_default_is_named():
    document = b.manifest("v1", "LimitRange", "l", spec={"limits": [{"default": {"cpu": "lots"}}]})
    with pytest.raises(ValueError, match=r"file: LimitRange l: spec\.limits\[0\]\.default\.cpu"):
        list(read_manifests("file", [document], "default", 0))
