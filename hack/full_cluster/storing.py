"""Volumes, claims, and pods that only a few nodes admit."""

import asyncio
from collections.abc import Callable
from typing import Any

from full_cluster.meter import Meter
from kubeflux.lab import builders as b

Json = dict[str, Any]
_STORAGE = "storage.k8s.io/v1"
_ZONE = "topology.kubernetes.io/zone"


async def local_volumes(meter: Meter, scale: float) -> None:
    """A gang of 500 pods, each with its own bound local volume. Then 100 nodes join."""
    sim, pods = meter.cluster(), int(500 * scale)
    sim.server.create(b.nodes(10 * pods))
    for i in range(pods):
        sim.server.create(_bound(f"v{i}", f"n{10 * i}"))
    await meter.start()
    async with meter.span("gang"):
        await _submit(meter, pods, lambda i: _mounts(f"v{i}"))
        await meter.until(lambda: meter.bound(f"g-{pods - 1}"))
    async with meter.span("nodes join"):
        sim.server.create(b.nodes(100, "m"))
        await sim.settle(1)


async def named_nodes(meter: Meter, scale: float) -> None:
    """500 pods that each name a node, as a DaemonSet's do."""
    sim, pods = meter.cluster(), int(500 * scale)
    sim.server.create(b.nodes(10 * pods))
    await meter.start()
    async with meter.span():
        for i in range(pods):
            term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [f"n{10 * i}"]}]}
            required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
            sim.server.create(b.pod(f"p{i}", affinity={"nodeAffinity": required}))
            await asyncio.sleep(0.001)
        await meter.until(lambda: meter.bound(f"p{pods - 1}"))


async def capacities(meter: Meter, scale: float) -> None:
    """A claim on a node-local CSI driver, then claims of other sizes. The pods are too big to be provisioned for."""
    sim, nodes = meter.cluster(), int(5000 * scale)
    driver = b.manifest(_STORAGE, "CSIDriver", "lvm.example.com", spec={"storageCapacity": True})
    sim.server.create(b.nodes(nodes), driver, _storage_class("lvm.example.com"))
    sim.server.create([_capacity(f"n{i}", "1Ti") for i in range(nodes)])
    await meter.start()
    for size in (10, 11, 12):
        async with meter.span(f"{size}Gi"):
            pod = b.pod(f"p{size}", cpu=999, **_mounts(f"v{size}"))
            sim.server.create(_capacity("n0", f"{900 - size}Gi"), _claim(f"v{size}", f"{size}Gi"), pod)
            await asyncio.sleep(0.005)


async def free_volumes(meter: Meter, scale: float) -> None:
    """Every node has a free local volume. 100 pods come, each after one more volume, and wait for CPUs."""
    sim, nodes = meter.cluster(), int(5000 * scale)
    sim.server.create(b.nodes(nodes), _storage_class("kubernetes.io/no-provisioner"))
    sim.server.create([_volume(f"pv{i}", f"n{i}", "Available") for i in range(nodes)])
    await meter.start()
    async with meter.span():
        for i in range(int(100 * scale)):
            pod = b.pod(f"p{i}", cpu=999, **_mounts(f"v{i}"))
            sim.server.create(_volume(f"more{i}", f"n{i}", "Available"), _claim(f"v{i}"), pod)
            await asyncio.sleep(0.05)


async def named_claims(meter: Meter, scale: float) -> None:
    """50 gangs wait for whole nodes of devices, each pod with a claim by name. Then unrelated claims are made."""
    sim, nodes = meter.cluster(), int(500 * scale)
    _take_a_device_of_each(meter, nodes)
    await meter.start()
    async with meter.span("first look"):
        for gang in (f"g{i}" for i in range(int(50 * scale))):
            sim.server.create(b.pod_group(gang, 4))
            for name in (f"{gang}-{i}" for i in range(4)):
                claim = b.resource_claim(name, b.device_request(count=8))
                sim.server.create(claim, b.pod(name, group=gang, **_uses(name)))
            await asyncio.sleep(0.01)
        await sim.settle(1)
    async with meter.span("unrelated claims"):
        for i in range(10):
            sim.server.create(b.resource_claim(f"x{i}"))
            await asyncio.sleep(1)


async def pinned_queue(meter: Meter, scale: float) -> None:
    """500 pods with local volumes wait on a full cluster, while pods on other nodes end."""
    sim, pods = meter.cluster(), int(500 * scale)
    _fill_up(meter, 10 * pods)
    sim.server.create(each for i in range(pods) for each in _bound(f"v{i}", f"n{10 * i}"))
    await meter.start()
    async with meter.span("first look"):
        for i in range(pods):
            sim.server.create(b.pod(f"p{i}", gpus=8, **_mounts(f"v{i}")))
            await asyncio.sleep(0.002)
        await sim.settle(1)
    async with meter.span("churn"):
        for i in range(20):
            sim.remove(f"old{10 * i + 1}")
            await asyncio.sleep(0.5)


async def pinned_preemptors(meter: Meter, scale: float) -> None:
    """A gang of 500 pods with local volumes preempts on a full cluster."""
    sim, pods = meter.cluster(), int(500 * scale)
    _fill_up(meter, 10 * pods)
    sim.server.create(each for i in range(pods) for each in _bound(f"v{i}", f"n{10 * i}"))
    await meter.start()
    async with meter.span():
        await _submit(meter, pods, lambda i: {"gpus": 8, "priority": 9, **_mounts(f"v{i}")})
        await meter.until(lambda: len(sim.evicted()) >= pods, step=0.5)


async def lone_pinned_preemptors(meter: Meter, scale: float) -> None:
    """100 lone pods with local volumes preempt on a full cluster."""
    sim, pods = meter.cluster(), int(100 * scale)
    _fill_up(meter, 50 * pods)
    sim.server.create(each for i in range(pods) for each in _bound(f"v{i}", f"n{50 * i}"))
    await meter.start()
    async with meter.span():
        sim.server.create(b.pod(f"p{i}", gpus=8, priority=9, **_mounts(f"v{i}")) for i in range(pods))
        await meter.until(lambda: len(sim.evicted()) >= pods, step=0.5)


async def claiming_preemptors(meter: Meter, scale: float) -> None:
    """A gang of 150 pods, each with a claim by name, preempts the holders of all devices."""
    sim, pods = meter.cluster(), int(150 * scale)
    _take_a_device_of_each(meter, int(500 * scale))
    sim.server.create(b.resource_claim(f"g-{i}", b.device_request(count=8)) for i in range(pods))
    await meter.start()
    async with meter.span():
        await _submit(meter, pods, lambda i: {"priority": 9, **_uses(f"g-{i}")})
        await meter.until(lambda: len(sim.evicted()) >= pods, step=0.5)


async def zonal_volumes(meter: Meter, scale: float) -> None:
    """A gang of 500 pods, each with a zonal disk, on nodes that can attach one."""
    sim, pods = meter.cluster(), int(500 * scale)
    driver = {"name": "disk.example.com", "nodeID": "id", "allocatable": {"count": 1}}
    for i in range(10 * pods):
        limits = b.manifest(_STORAGE, "CSINode", f"n{i}", spec={"drivers": [driver]})
        sim.server.create(b.node(f"n{i}", labels={_ZONE: f"z{i % 3}"}), limits)
    for i in range(pods):
        disk = {"driver": driver["name"], "volumeHandle": f"v{i}"}
        sim.server.create(_bound(f"v{i}", f"z{i % 3}", key=_ZONE, csi=disk))
    await meter.start()
    async with meter.span():
        await _submit(meter, pods, lambda i: _mounts(f"v{i}"))
        await meter.until(lambda: meter.bound(f"g-{pods - 1}"))


def _fill_up(meter: Meter, nodes: int) -> None:
    meter.sim.server.create(b.nodes(nodes, gpus=8))
    old = b.pod("old", gpus=8, scheduler="default-scheduler", annotations={b.EXPECTED_RUNTIME: "1h"})
    meter.fill(old, ((f"old{i}", f"n{i}", {}) for i in range(nodes)))


def _take_a_device_of_each(meter: Meter, nodes: int) -> None:
    sim = meter.sim
    sim.server.create(b.nodes(nodes), b.device_class(), [b.resource_slice(f"n{i}") for i in range(nodes)])
    for i in range(nodes):
        taken = {"request": "gpu", "driver": b.DRIVER, "pool": f"n{i}", "device": "gpu-0"}
        claim = b.resource_claim(f"c{i}") | {"status": {"allocation": {"devices": {"results": [taken]}}}}
        running = {"nodeName": f"n{i}", "annotations": {b.EXPECTED_RUNTIME: "1h"}, **_uses(f"c{i}")}
        sim.server.create(claim, b.pod(f"v{i}", scheduler="default-scheduler", **running))


def _bound(name: str, place: str, **spec: Any) -> list[Json]:
    claim = _claim(name, volumeName=name)
    claim["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
    return [_volume(name, place, "Bound", claimRef={"namespace": "default", "name": name}, **spec), claim]


async def _submit(meter: Meter, pods: int, fields: Callable[[int], Json]) -> None:
    meter.sim.server.create(b.pod_group("g", pods))
    for i in range(pods):
        meter.sim.server.create(b.pod(f"g-{i}", group="g", **fields(i)))
        if i % 50 == 49:
            await asyncio.sleep(0)


def _uses(claim: str) -> Json:
    return {"resourceClaims": [{"name": "gpu", "resourceClaimName": claim}]}


def _mounts(claim: str) -> Json:
    return {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]}


def _storage_class(provisioner: str) -> Json:
    fields = {"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"}
    return b.manifest(_STORAGE, "StorageClass", "local", **fields)


def _capacity(node: str, size: str) -> Json:
    fields = {"storageClassName": "local", "nodeTopology": {"matchLabels": {b.HOST: node}}, "capacity": size}
    return b.manifest(_STORAGE, "CSIStorageCapacity", node, "kube-system", **fields)


def _claim(name: str, size: str = "1Gi", **spec: Any) -> Json:
    spec |= {"storageClassName": "local", "accessModes": ["ReadWriteOnce"]}
    spec["resources"] = {"requests": {"storage": size}}
    return b.manifest("v1", "PersistentVolumeClaim", name, "default", spec=spec)


def _volume(name: str, place: str, phase: str, key: str = b.HOST, **spec: Any) -> Json:
    term = {"matchExpressions": [{"key": key, "operator": "In", "values": [place]}]}
    spec |= {"storageClassName": "local", "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Ti"}}
    spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
    return b.manifest("v1", "PersistentVolume", name, spec=spec, status={"phase": phase})
