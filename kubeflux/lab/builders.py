"""Manifests as plain dicts, with defaults for everything that a test does not care about.

Keywords in camelCase go into the object's `spec` as they are.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from kuberuntime import keys, kinds
from kuberuntime.objects.meta import format_time
from sidecar.api import annotations as api

Manifest = dict[str, Any]
Strings = Mapping[str, str] | None
Amount = int | str

GPU = "nvidia.com/gpu"
HOST = keys.HOSTNAME
RACK = "example.com/rack"
GROUP_LABEL = "scheduling.x-k8s.io/pod-group"
DRIVER = "gpu.example.com"
DRA = "resource.k8s.io/v1"
NUMA_LAYOUT = "lab.kubeflux.io/numa"
RUNTIME = "lab.kubeflux.io/runtime"
EXIT_CODE = "lab.kubeflux.io/exit-code"
EXPECTED_RUNTIME = api.EXPECTED_RUNTIME
TEAM = api.TEAM
REQUIRED_TOPOLOGY = api.REQUIRED_TOPOLOGY


def manifest(
    api_version: str,
    kind: str,
    name: str,
    namespace: str | None = None,
    labels: Strings = None,
    annotations: Strings = None,
    **fields: Any,
) -> Manifest:
    """Any object; `fields` are its top-level ones."""
    optional = {"namespace": namespace, "labels": dict(labels or {}), "annotations": dict(annotations or {})}
    metadata = {"name": name} | {key: value for key, value in optional.items() if value}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def _amounts(amounts: Mapping[str, Amount | None]) -> dict[str, str]:
    return {resource: str(amount) for resource, amount in amounts.items() if amount}


def node(
    name: str,
    *,
    cpu: Amount = 32,
    memory: Amount = "256Gi",
    gpus: int = 0,
    pods: int = 110,
    extra: Mapping[str, Amount] | None = None,
    rack: str | None = None,
    labels: Strings = None,
    **spec: Any,
) -> Manifest:
    amounts = _amounts({"cpu": cpu, "memory": memory, "pods": pods, GPU: gpus, **(extra or {})})
    ready = {"type": "Ready", "status": "True"}
    status = {"capacity": amounts, "allocatable": dict(amounts), "conditions": [ready]}
    labels = {HOST: name, **({RACK: rack} if rack else {}), **(labels or {})}
    return manifest("v1", "Node", name, labels=labels, spec=spec, status=status)


def nodes(count: int, prefix: str = "n", **shape: Any) -> list[Manifest]:
    """n0, n1, ..."""
    return [node(f"{prefix}{index}", **shape) for index in range(count)]


def numa_node(
    name: str,
    *,
    zones: int = 2,
    cpu: int = 32,
    memory_gib: int = 256,
    gpus: int = 8,
    extra: Mapping[str, int] | None = None,
    policy: str = "single-numa-node",
    scope: str = "container",
    static_cpu: bool = True,
    static_memory: bool = False,
    **shape: Any,
) -> Manifest:
    """A node whose resources the simulated kubelet and exporter divide evenly among NUMA zones."""
    totals = {"cpu": cpu, "memory": memory_gib << 30, GPU: gpus, **(extra or {})}
    if uneven := [resource for resource, total in totals.items() if total % zones]:
        raise ValueError(f"node {name}: {uneven[0]} does not divide into {zones} zones")
    zone = _amounts({resource: total // zones for resource, total in totals.items()})
    flags = {"policy": policy, "scope": scope, "staticCpu": static_cpu, "staticMemory": static_memory}
    built = node(name, cpu=cpu, memory=f"{memory_gib}Gi", gpus=gpus, extra=extra, **shape)
    built["metadata"]["annotations"] = {
        NUMA_LAYOUT: json.dumps({"version": 1, "zones": [zone] * zones, **flags})
    }
    return built


def container(
    name: str = "main",
    *,
    cpu: Amount | None = 1,
    memory: Amount | None = "1Gi",
    gpus: int = 0,
    extra: Mapping[str, Amount] | None = None,
    guaranteed: bool = True,
    **fields: Any,
) -> Manifest:
    """Unless `guaranteed`, CPU and memory have no limit, which makes the pod Burstable."""
    requests = _amounts({"cpu": cpu, "memory": memory, GPU: gpus, **(extra or {})})
    limits = {key: value for key, value in requests.items() if guaranteed or key not in ("cpu", "memory")}
    resources = {"requests": requests, "limits": limits}
    return {"name": name, "image": "registry.invalid/app:1", "resources": resources, **fields}


def pod(
    name: str,
    *,
    cpu: Amount | None = 1,
    memory: Amount | None = "1Gi",
    gpus: int = 0,
    extra: Mapping[str, Amount] | None = None,
    guaranteed: bool = True,
    group: str | None = None,
    scheduler: str = "kubeflux",
    namespace: str = "default",
    labels: Strings = None,
    annotations: Strings = None,
    **spec: Any,
) -> Manifest:
    main = container(cpu=cpu, memory=memory, gpus=gpus, extra=extra, guaranteed=guaranteed)
    labels = {**({GROUP_LABEL: group} if group else {}), **(labels or {})}
    spec = {"schedulerName": scheduler, "restartPolicy": "Never", "containers": [main], **spec}
    return manifest("v1", "Pod", name, namespace, labels, annotations, spec=spec)


def pod_group(
    name: str, minimum: int = 1, *, namespace: str = "default", annotations: Strings = None, **spec: Any
) -> Manifest:
    spec = {"minMember": minimum, **spec}
    return manifest("scheduling.x-k8s.io/v1alpha1", "PodGroup", name, namespace, None, annotations, spec=spec)


def gang(
    name: str,
    size: int,
    *,
    minimum: int | None = None,
    asks: Strings = None,
    namespace: str = "default",
    **shape: Any,
) -> list[Manifest]:
    """A PodGroup annotated with `asks`, then its pods name-0, name-1, ..."""
    group = pod_group(name, minimum or size, namespace=namespace, annotations=asks)
    return [group, *(pod(f"{name}-{rank}", group=name, namespace=namespace, **shape) for rank in range(size))]


def job(
    name: str,
    parallelism: int = 1,
    completions: int | None = None,
    *,
    namespace: str = "default",
    asks: Strings = None,
    spec: Mapping[str, Any] | None = None,
    **shape: Any,
) -> Manifest:
    """`asks` and `spec` are the Job's annotations and fields; `shape` describes its pods, as for `pod`."""
    member = pod(name, **shape)
    marks = {key: value for key, value in member["metadata"].items() if key in ("labels", "annotations")}
    template = {"metadata": marks, "spec": member["spec"]}
    sizes = {"parallelism": parallelism, "completions": completions or parallelism}
    return manifest(
        "batch/v1", "Job", name, namespace, None, asks, spec={**sizes, "template": template, **(spec or {})}
    )


def namespace(name: str, labels: Strings = None) -> Manifest:
    return manifest("v1", "Namespace", name, labels=labels)


def node_reservation(name: str, start: float, end: float, labels: Strings = None, **spec: Any) -> Manifest:
    """Times are seconds since 1970."""
    spec |= {
        "start": format_time(start),
        "end": format_time(end),
        "nodeSelector": {"matchLabels": labels or {}},
    }
    kind = kinds.NODE_RESERVATION
    return {"apiVersion": kind.api_version, "kind": kind.kind, "metadata": {"name": name}, "spec": spec}


def team(name: str, **spec: Any) -> Manifest:
    """Unless it is told whom to admit, it admits the namespace `default`."""
    spec = spec if "namespaceSelector" in spec else {"namespaces": ["default"], **spec}
    return {"apiVersion": kinds.TEAM.api_version, "kind": "Team", "metadata": {"name": name}, "spec": spec}


def priority_class(name: str, value: int, **fields: Any) -> Manifest:
    return manifest("scheduling.k8s.io/v1", "PriorityClass", name, value=value, **fields)


def nrt(
    name: str,
    zones: Sequence[Mapping[str, Amount | tuple[Amount, Amount]]],
    *,
    policy: str = "single-numa-node",
    scope: str = "container",
    fingerprint: str | None = None,
    attributes: Strings = None,
) -> Manifest:
    """Each zone maps a resource to (available, allocatable), or to one amount if all of it is free."""
    facts = {"topologyManagerPolicy": policy, "topologyManagerScope": scope, **(attributes or {})}
    if fingerprint:
        facts["nodeTopologyPodsFingerprint"] = fingerprint
    return manifest(
        "topology.node.k8s.io/v1alpha2",
        "NodeResourceTopology",
        name,
        attributes=[{"name": key, "value": value} for key, value in facts.items()],
        zones=[_zone(index, len(zones), resources) for index, resources in enumerate(zones)],
    )


def _zone(index: int, count: int, resources: Mapping[str, Amount | tuple[Amount, Amount]]) -> Manifest:
    pairs = {key: value if isinstance(value, tuple) else (value, value) for key, value in resources.items()}
    return {
        "name": f"node-{index}",
        "type": "Node",
        "costs": [{"name": f"node-{other}", "value": 10 if other == index else 21} for other in range(count)],
        "resources": [
            {"name": key, "available": str(free), "allocatable": str(total), "capacity": str(total)}
            for key, (free, total) in pairs.items()
        ],
    }


def device(name: str, *, memory: str | None = None, **attributes: bool | int | str) -> Manifest:
    types = {bool: "bool", int: "int", str: "string"}
    described = {key: {types[type(value)]: value} for key, value in attributes.items()}
    return {
        "name": name,
        "attributes": described,
        "capacity": {"memory": {"value": memory}} if memory else {},
    }


def resource_slice(node: str, devices: int | Sequence[Manifest] = 8, *, driver: str = DRIVER) -> Manifest:
    """A node's whole pool: the given devices, or so many plain ones named gpu-0, gpu-1, ..."""
    listed = (
        [device(f"gpu-{index}") for index in range(devices)] if isinstance(devices, int) else list(devices)
    )
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": driver, "nodeName": node, "pool": pool, "devices": listed}
    return manifest(DRA, "ResourceSlice", f"{node}-{driver}", spec=spec)


def _selectors(expressions: Iterable[str]) -> list[Manifest]:
    return [{"cel": {"expression": expression}} for expression in expressions]


def device_class(name: str = "gpu", *, driver: str = DRIVER, extended_resource: str = "") -> Manifest:
    spec: Manifest = {"selectors": _selectors([f"device.driver == '{driver}'"])}
    if extended_resource:
        spec["extendedResourceName"] = extended_resource
    return manifest(DRA, "DeviceClass", name, spec=spec)


def device_taint_rule(name: str, *, effect: str = "NoSchedule", **selector: Any) -> Manifest:
    """Its taint's key is its name."""
    spec = {"deviceSelector": selector, "taint": {"key": name, "effect": effect}}
    return manifest("resource.k8s.io/v1alpha3", "DeviceTaintRule", name, spec=spec)


def device_request(
    name: str = "gpu", *, count: int = 1, device_class: str = "gpu", selectors: Iterable[str] = ()
) -> Manifest:
    exactly = {"deviceClassName": device_class, "allocationMode": "ExactCount", "count": count}
    return {"name": name, "exactly": {**exactly, "selectors": _selectors(selectors)}}


def resource_claim(
    name: str, *requests: Manifest, constraints: Sequence[Manifest] = (), namespace: str = "default"
) -> Manifest:
    """For one device of the class "gpu", unless requests are given."""
    devices = {"requests": list(requests) or [device_request()], "constraints": list(constraints)}
    return manifest(DRA, "ResourceClaim", name, namespace, spec={"devices": devices})


def resource_claim_template(name: str, *requests: Manifest, **options: Any) -> Manifest:
    claim = resource_claim(name, *requests, **options)
    return claim | {"kind": "ResourceClaimTemplate", "spec": {"spec": claim["spec"]}}


def typed(manifest: Manifest) -> Any:
    """The manifest as its kuberuntime struct. One without a UID gets one made from its name."""
    kind = kinds.lookup(manifest["apiVersion"], manifest["kind"])
    if kind is None:
        raise ValueError(f"{manifest['kind']} in {manifest['apiVersion']} is not a known kind")
    metadata = {"uid": f"uid-{kinds.metadata_of(manifest).key.replace('/', '-')}", **manifest["metadata"]}
    return kind.from_dict(manifest | {"metadata": metadata})
