"""NUMA zones, devices and volumes, on a real API server."""

import json

import pytest
import yaml

from kubeflux.lab import builders as b
from kuberuntime import kinds
from tests.support import cards
from tests.support.commands import kubeflux

NRT = kinds.NODE_RESOURCE_TOPOLOGY


@pytest.mark.parametrize("policy", ["single-numa-node", "restricted"])
async def test_kubelet_admits_every_pod_while_the_exporter_lags(cluster, policy):
    await cluster.create(b.numa_node(f"n{i}", policy=policy) for i in range(2))
    kubelet = cluster.start_kubelet(default_runtime=0.3)
    cluster.start_exporter(kubelet, period=1.5)
    await cluster.poll(NRT, "n1", bool)
    cluster.start_scheduler()
    await cluster.create(b.pod(f"p{i}", cpu=2 + i % 5, gpus=1 + i * 7 % 4) for i in range(40))

    def phases():
        return {pod["status"]["phase"] for pod in cluster.named("p").values()}

    await cluster.eventually(lambda: len(cluster.named("p")) == 40 and phases() <= {"Succeeded", "Failed"})
    assert phases() == {"Succeeded"}


async def test_published_topology_is_kept_current(cluster, tmp_path):
    await cluster.create(b.node("node0", gpus=8))
    await kubeflux("graph", "generate", "--racks", 1, "--nodes", 2, tmp_path / "g.json")
    done = await kubeflux(
        "graph", "publish", tmp_path / "g.json", "--kubeconfig", cluster.kubeconfig, "-o", "json"
    )
    assert json.loads(done.out) == {"node0": "created", "node1": "skipped: the cluster has no such node"}
    cluster.start_scheduler()
    await cluster.create(b.gang("a", 2, gpus=3))
    await cluster.bound("a-", 2)
    await cluster.create(b.pod("b", gpus=2))
    await cluster.waiting("b", naming="NUMA")

    def free(nrt):
        return [
            each["available"] for zone in nrt["zones"] for each in zone["resources"] if each["name"] == b.GPU
        ]

    held = (await cluster.poll(NRT, "node0", lambda nrt: free(nrt) == ["1", "1"]))["metadata"]["annotations"][
        "kubeflux.io/held"
    ]
    assert [zone[b.GPU] for zone in json.loads(held)["zones"].values()] == ["3", "3"]
    await cluster.finish("a-0", "a-1")
    await cluster.poll(NRT, "node0", lambda nrt: sorted(free(nrt)) == ["2", "4"])


def uses(*names):
    return {"resourceClaims": [{"name": f"c{i}", "resourceClaimName": name} for i, name in enumerate(names)]}


async def allocated(cluster):
    claims = await cluster.list(kinds.RESOURCE_CLAIM)
    return {
        claim["metadata"]["name"]: claim["status"] for claim in claims if claim["status"].get("allocation")
    }


async def test_the_server_keeps_what_is_written_of_shares_and_partitions(cluster):
    policy = {"default": "10Gi", "validRange": {"min": "10Gi", "step": "10Gi"}}
    await cluster.create(
        b.node("n0"), b.device_class(), cards.pool("n0", 1, 1, **policy), b.pod_group("a", 3)
    )
    for name, request in {"a-0": cards.share(25), "a-1": cards.share(50), "a-2": cards.partition(2)}.items():
        await cluster.create(b.resource_claim(name, request), b.pod(name, group="a", **uses(name)))
    cluster.start_scheduler()
    await cluster.bound("a-", 3)
    results = [each["allocation"]["devices"]["results"][0] for each in (await allocated(cluster)).values()]
    assert [each.get("consumedCapacity") for each in results] == [
        {"memory": "30Gi"},
        {"memory": "50Gi"},
        None,
    ]
    assert len({each.get("shareID") for each in results}) == 3


async def test_a_gang_shares_one_claim_and_revisits_a_choice_that_blocks_a_member(cluster):
    large = [f"device.capacity['{b.DRIVER}'].memory == quantity('81920Mi')"]
    await cluster.create(b.nodes(2), b.device_class())
    await cluster.create(
        b.resource_slice("n1", [b.device("big", memory="80Gi"), *(b.device(n, memory="40Gi") for n in "xy")])
    )
    await cluster.create(
        b.resource_claim("any"),
        b.resource_claim("ours"),
        b.resource_claim("large", b.device_request(selectors=large)),
    )
    await cluster.create(
        b.pod_group("a", 2),
        b.pod("a-0", group="a", **uses("any", "ours")),
        b.pod("a-1", group="a", **uses("ours", "large")),
    )
    cluster.start_scheduler()
    assert await cluster.bound("a-", 2) == {"a-0": "n1", "a-1": "n1"}
    status = await allocated(cluster)
    assert status["large"]["allocation"]["devices"]["results"][0]["device"] == "big"
    assert sorted(each["name"] for each in status["ours"]["reservedFor"]) == ["a-0", "a-1"]


async def test_a_gang_gets_its_gpus_from_a_plugin_and_a_driver_and_its_claim_ends_with_its_pod(cluster):
    await cluster.create(b.node("plugin", gpus=2), b.node("dra"), b.resource_slice("dra", 3))
    await cluster.create(b.device_class(extended_resource=b.GPU), b.device_taint_rule("sick", device="gpu-0"))
    await cluster.gang("a", 2, gpus=2, initContainers=[b.container("fetch", gpus=1)])
    cluster.start_scheduler()
    on = {node: name for name, node in (await cluster.bound("a-", 2)).items()}
    ((name, status),) = (await allocated(cluster)).items()
    results = status["allocation"]["devices"]["results"]
    assert [each["device"] for each in results] == ["gpu-1", "gpu-2"]
    mapping = {"resourceName": b.GPU, "requestName": results[0]["request"]}
    assert (await cluster.get(kinds.POD, on["dra"]))["status"]["extendedResourceClaimStatus"] == {
        "resourceClaimName": name,
        "requestMappings": [mapping | {"containerName": each} for each in ("main", "fetch")],
    }
    await cluster.finish(on["dra"])
    await cluster.create(b.pod("next", gpus=2))
    assert await cluster.bound("next", 1) == {"next": "dra"}
    assert name not in await allocated(cluster)


async def test_a_cel_error_is_reported_and_leftover_claims_are_swept(cluster):
    broken = b.device_request(selectors=[f"device.attributes['{b.DRIVER}'].missing == 1"])
    await cluster.create(
        b.node("n0"),
        b.device_class(),
        b.resource_slice("n0", 1),
        b.resource_claim("broken", broken),
        b.resource_claim("left"),
    )
    _, waiting = await cluster.create(
        b.pod("bad", **uses("broken")), b.pod("half", group="absent", **uses("left"))
    )
    result = {"request": "gpu", "driver": b.DRIVER, "pool": "n0", "device": "gpu-0"}
    consumer = {"resource": "pods", "name": "half", "uid": waiting["metadata"]["uid"]}
    status = {"allocation": {"devices": {"results": [result]}}, "reservedFor": [consumer]}
    await cluster.patch(kinds.RESOURCE_CLAIM, "left", {"status": status}, subresource="status")
    cluster.start_scheduler()
    await cluster.waiting("bad", reason="SchedulerError", naming="missing")
    assert await allocated(cluster) == {}


async def test_the_sample_devices_and_claims_work(cluster, shared):
    def read(name):
        return [each for each in yaml.safe_load_all((shared / "samples/devices" / name).read_text()) if each]

    (h100,) = read("resourceslice-nvidia-h100.yaml")
    h100["metadata"] = {"name": "h100"}
    profiles = ["1g.5gb", "1g.5gb", "2g.10gb", "3g.20gb"]
    mig = [b.device(f"mig-{i}", type="mig", profile=each, parentUUID="u") for i, each in enumerate(profiles)]
    await cluster.create(
        b.node(h100["spec"]["nodeName"]), b.node("n1"), read("deviceclasses-nvidia.yaml"), h100
    )
    await cluster.create(
        b.resource_slice("n1", mig, driver="gpu.nvidia.com"), b.device_class("gpu.example.com")
    )
    await cluster.create(b.resource_slice("n1", [b.device("old", memory="80Gi", model="LATEST-GPU-MODEL")]))
    await cluster.create(b.resource_claim_template("whole", b.device_request(device_class="gpu.nvidia.com")))
    samples = [
        each for name in ("claims-nvidia-mig.yaml", "claims-first-available.yaml") for each in read(name)
    ]
    templates = [each for each in samples if each["kind"] == "ResourceClaimTemplate"]
    names = ["whole", *(each["metadata"]["name"] for each in templates)]
    await cluster.create(each | {"metadata": {"name": each["metadata"]["name"]}} for each in templates)
    await cluster.create(
        b.pod(f"p{i}", resourceClaims=[{"name": "c", "resourceClaimTemplateName": n}])
        for i, n in enumerate(names[:3])
    )
    cluster.start_scheduler()
    await cluster.bound("p", 3)


def storage_class(provisioner="kubernetes.io/no-provisioner", **fields):
    return b.manifest(
        "storage.k8s.io/v1",
        "StorageClass",
        "late",
        provisioner=provisioner,
        volumeBindingMode="WaitForFirstConsumer",
        **fields,
    )


def volume(name, node=None, size="10Gi", modes=("ReadWriteOnce",), **spec):
    term = {"matchExpressions": [{"key": b.HOST, "operator": "In", "values": [node]}]}
    spec |= {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}} if node else {}
    spec |= {
        "capacity": {"storage": size},
        "accessModes": modes,
        "storageClassName": "late",
        "csi": {"driver": "disk.example.com", "volumeHandle": name},
    }
    return b.manifest("v1", "PersistentVolume", name, spec=spec)


def claim(name, size="5Gi", modes=("ReadWriteOnce",), **spec):
    spec |= {"accessModes": modes, "storageClassName": "late", "resources": {"requests": {"storage": size}}}
    return b.manifest("v1", "PersistentVolumeClaim", name, "default", spec=spec)


def mounts(name):
    return {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]}


async def test_static_volumes_are_chosen_for_the_whole_gang(cluster):
    await cluster.create(
        b.nodes(3), storage_class(), volume("large", "n0", "20Gi"), claim("small"), claim("big", "15Gi")
    )
    await cluster.create(
        b.pod_group("a", 2),
        b.pod("a-0", group="a", **mounts("small")),
        b.pod("a-1", group="a", **mounts("big")),
    )
    cluster.start_scheduler()
    await cluster.waiting("a-", 2, naming="volume")
    await cluster.create(volume("little", "n2"))
    assert await cluster.bound("a-", 2) == {"a-0": "n2", "a-1": "n0"}


async def test_a_volume_is_provisioned_where_its_class_allows(cluster):
    allowed = [{"matchLabelExpressions": [{"key": b.HOST, "values": ["n1"]}]}]
    await cluster.create(
        b.nodes(2),
        storage_class("disk.example.com", allowedTopologies=allowed),
        claim("c"),
        b.pod("p", **mounts("c")),
    )
    cluster.start_scheduler()
    selected = "volume.kubernetes.io/selected-node"
    meta = (
        await cluster.poll(
            kinds.PERSISTENT_VOLUME_CLAIM, "c", lambda c: selected in c["metadata"].get("annotations", {})
        )
    )["metadata"]
    assert (meta["annotations"][selected], cluster.placed()) == ("n1", {})
    await cluster.create(
        volume("made", "n1", claimRef={key: meta[key] for key in ("namespace", "name", "uid")})
    )
    assert await cluster.bound("p") == {"p": "n1"}


async def test_attach_limits_and_sole_use_hold(cluster):
    driver = {"name": "disk.example.com", "nodeID": "n0", "allocatable": {"count": 2}}
    sole = ("ReadWriteOncePod",)
    await cluster.create(
        b.node("n0"),
        b.manifest("storage.k8s.io/v1", "CSINode", "n0", spec={"drivers": [driver]}),
        storage_class(),
    )
    await cluster.create(
        *(volume(name, modes=sole) for name in "xyz"),
        *(claim(name, modes=sole, volumeName=name) for name in "xyz"),
    )
    await cluster.create(b.pod("first", **mounts("x")))
    cluster.start_scheduler()
    await cluster.bound("first")
    await cluster.create(b.pod("again", **mounts("x")))
    await cluster.waiting("again", naming="ReadWriteOncePod")
    await cluster.create(
        b.pod_group("a", 2), b.pod("a-0", group="a", **mounts("y")), b.pod("a-1", group="a", **mounts("z"))
    )
    await cluster.waiting("a-", 2, naming="limit of attached volumes")
    await cluster.remove("again", "first")
    await cluster.bound("a-", 2)
