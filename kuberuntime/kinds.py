"""The scheme: where each kind lives in the API, and what it decodes to."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Generic, TypeAlias, TypeVar, cast
from urllib.parse import quote

import msgspec

from kuberuntime.objects import apps, core, dra, gangs, kubeflux, storage, topology
from kuberuntime.objects.meta import Object, ObjectMeta

T = TypeVar("T")
Json: TypeAlias = dict[str, Any]

# kubectl's copy of the whole manifest: large, and full of the fields that the typed objects leave out.
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


@dataclass(frozen=True)
class Kind(Generic[T]):
    group: str
    version: str
    plural: str
    kind: str
    namespaced: bool
    type: type[T]

    def __hash__(self) -> int:
        return hash(self.plural)  # kinds key the tables that every change passes through

    def __str__(self) -> str:
        return f"{self.plural}.{self.group}" if self.group else self.plural

    @cached_property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}" if self.group else self.version

    @cached_property
    def optional(self) -> bool:
        """A custom resource or an unfinished API, which a cluster may lack or keep from us."""
        built_in = "." not in self.group or self.group.endswith(".k8s.io")
        return not (built_in and self.version == "v1")

    @cached_property
    def raw(self) -> Kind[Json]:
        """The same kind with every field, as plain dictionaries."""
        return self.decoded_as(dict)

    def decoded_as(self, type: Any) -> Kind[Any]:
        return replace(self, type=type)

    def path(self, key: str = "", subresource: str = "", *, namespace: str = "") -> str:
        """The URL path of one object, or, without a key, of the collection."""
        path = f"/apis/{self.api_version}" if self.group else f"/api/{self.version}"
        if "/" in key:
            namespace, key = key.split("/", 1)
        if namespace and self.namespaced:
            path += f"/namespaces/{_segment(namespace)}"
        path += f"/{self.plural}/{_segment(key)}" if key else f"/{self.plural}"
        return f"{path}/{subresource}" if subresource else path

    def decode(self, data: bytes | msgspec.Raw) -> T:
        """One object from JSON. Raises a ValueError that names the field."""
        try:
            return trim(self._decoder.decode(data))
        except msgspec.ValidationError:
            return self.from_dict(msgspec.json.decode(data))

    def from_dict(self, document: Json) -> T:
        if self.type is dict:
            return cast(T, msgspec.convert(document, dict))
        # Go writes some empty fields as null. That is rare, so only this slow path allows for it.
        return trim(msgspec.convert(_without_nulls(document), self.type))

    def to_dict(self, obj: T | Json) -> Json:
        """The object as a manifest, with its apiVersion and kind."""
        fields = obj if isinstance(obj, dict) else msgspec.json.decode(msgspec.json.encode(obj))
        return {"apiVersion": self.api_version, "kind": self.kind, **fields}

    @cached_property
    def _decoder(self) -> msgspec.json.Decoder[T]:
        return msgspec.json.Decoder(self.type)


def trim(obj: T) -> T:
    """Drops what a freshly decoded typed object must not keep."""
    if isinstance(obj, Object):
        obj.metadata.annotations.pop(_LAST_APPLIED, None)
    return obj


def metadata_of(obj: Any) -> ObjectMeta:
    """The metadata of a typed or a raw object."""
    if isinstance(obj, dict):
        return msgspec.convert(obj.get("metadata", {}), ObjectMeta)
    return cast(ObjectMeta, obj.metadata)


def _segment(name: str) -> str:
    """Names may come from annotations, and must not steer a request to another path."""
    if name in (".", ".."):
        raise ValueError(f"{name!r} is not a valid name")
    return quote(name, safe="")


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        # Opaque driver parameters are copied into allocations, so they stay as they are.
        return {k: v if k == "opaque" else _without_nulls(v) for k, v in value.items() if v is not None}
    if isinstance(value, list):
        return [_without_nulls(item) for item in value]
    return value


_SCHEME: dict[tuple[str, str], Kind[Any]] = {}


def register(api_version: str, kind: str, plural: str, type: type[T], *, namespaced: bool = True) -> Kind[T]:
    """Adds a kind to the scheme. Doing so again is harmless, unless the two disagree."""
    group, _, version = api_version.rpartition("/")
    new = Kind(group, version, plural, kind, namespaced, type)
    known = _SCHEME.setdefault((api_version, kind), new)
    if known != new:
        raise ValueError(f"{kind} in {api_version} is already registered differently")
    return known


def lookup(api_version: str, kind: str) -> Kind[Any] | None:
    return _SCHEME.get((api_version, kind))


def registered() -> list[Kind[Any]]:
    return list(_SCHEME.values())


POD = register("v1", "Pod", "pods", core.Pod)
NODE = register("v1", "Node", "nodes", core.Node, namespaced=False)
NAMESPACE = register("v1", "Namespace", "namespaces", core.Namespace, namespaced=False)
PRIORITY_CLASS = register(
    "scheduling.k8s.io/v1", "PriorityClass", "priorityclasses", core.PriorityClass, namespaced=False
)
LIMIT_RANGE = register("v1", "LimitRange", "limitranges", core.LimitRange)
RUNTIME_CLASS = register(
    "node.k8s.io/v1", "RuntimeClass", "runtimeclasses", core.RuntimeClass, namespaced=False
)
POD_DISRUPTION_BUDGET = register(
    "policy/v1", "PodDisruptionBudget", "poddisruptionbudgets", core.PodDisruptionBudget
)
LEASE = register("coordination.k8s.io/v1", "Lease", "leases", core.Lease)
EVENT: Kind[Json] = register("events.k8s.io/v1", "Event", "events", dict)
CONFIG_MAP: Kind[Json] = register("v1", "ConfigMap", "configmaps", dict)
CRD = register(
    "apiextensions.k8s.io/v1",
    "CustomResourceDefinition",
    "customresourcedefinitions",
    Object,
    namespaced=False,
)

PERSISTENT_VOLUME_CLAIM = register(
    "v1", "PersistentVolumeClaim", "persistentvolumeclaims", storage.PersistentVolumeClaim
)
PERSISTENT_VOLUME = register(
    "v1", "PersistentVolume", "persistentvolumes", storage.PersistentVolume, namespaced=False
)
_STORAGE = "storage.k8s.io/v1"
STORAGE_CLASS = register(_STORAGE, "StorageClass", "storageclasses", storage.StorageClass, namespaced=False)
CSI_NODE = register(_STORAGE, "CSINode", "csinodes", storage.CSINode, namespaced=False)
CSI_DRIVER = register(_STORAGE, "CSIDriver", "csidrivers", storage.CSIDriver, namespaced=False)
CSI_STORAGE_CAPACITY = register(
    _STORAGE, "CSIStorageCapacity", "csistoragecapacities", storage.CSIStorageCapacity
)
VOLUME_ATTACHMENT = register(
    _STORAGE, "VolumeAttachment", "volumeattachments", storage.VolumeAttachment, namespaced=False
)

JOB = register("batch/v1", "Job", "jobs", apps.Job)
DEPLOYMENT = register("apps/v1", "Deployment", "deployments", apps.Deployment)
REPLICA_SET = register("apps/v1", "ReplicaSet", "replicasets", apps.ReplicaSet)
STATEFUL_SET = register("apps/v1", "StatefulSet", "statefulsets", apps.StatefulSet)

_DRA = "resource.k8s.io/v1"
RESOURCE_SLICE = register(_DRA, "ResourceSlice", "resourceslices", dra.ResourceSlice, namespaced=False)
DEVICE_CLASS = register(_DRA, "DeviceClass", "deviceclasses", dra.DeviceClass, namespaced=False)
RESOURCE_CLAIM = register(_DRA, "ResourceClaim", "resourceclaims", dra.ResourceClaim)
RESOURCE_CLAIM_TEMPLATE = register(
    _DRA, "ResourceClaimTemplate", "resourceclaimtemplates", dra.ResourceClaimTemplate
)

POD_GROUP = register("scheduling.x-k8s.io/v1alpha1", "PodGroup", "podgroups", gangs.PodGroup)
VOLCANO_POD_GROUP = register("scheduling.volcano.sh/v1beta1", "PodGroup", "podgroups", gangs.VolcanoPodGroup)
POD_GANG = register("scheduler.grove.io/v1alpha1", "PodGang", "podgangs", gangs.PodGang)
WORKLOAD = register("scheduling.k8s.io/v1alpha1", "Workload", "workloads", gangs.Workload)

# Kinds whose version depends on the cluster's release, newest first. Use the first that is served.
NATIVE_POD_GROUPS = tuple(
    register(f"scheduling.k8s.io/{version}", "PodGroup", "podgroups", gangs.NativePodGroup)
    for version in ("v1beta1", "v1alpha3", "v1alpha2")
)
DEVICE_TAINT_RULES = tuple(
    register(
        f"resource.k8s.io/{version}",
        "DeviceTaintRule",
        "devicetaintrules",
        dra.DeviceTaintRule,
        namespaced=False,
    )
    for version in ("v1", "v1beta2", "v1alpha3")
)
KUEUE_TOPOLOGIES = tuple(
    register(f"kueue.x-k8s.io/{version}", "Topology", "topologies", topology.Topology, namespaced=False)
    for version in ("v1beta2", "v1beta1", "v1alpha1")
)

NODE_RESOURCE_TOPOLOGY = register(
    "topology.node.k8s.io/v1alpha2",
    "NodeResourceTopology",
    "noderesourcetopologies",
    topology.NodeResourceTopology,
    namespaced=False,
)

NODE_RESERVATION = register(
    "kubeflux.io/v1alpha1", "NodeReservation", "nodereservations", kubeflux.NodeReservation, namespaced=False
)
TEAM = register("kubeflux.io/v1alpha1", "Team", "teams", kubeflux.Team, namespaced=False)
