"""Suppositions: a manifest that is submitted, a node that is drained, and nodes that are added."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from kubeflux.shim.templates import IMAGINED, imagine
from kuberuntime import kinds
from kuberuntime.cache import StaticCache
from kuberuntime.keys import HOSTNAME
from kuberuntime.kinds import Kind
from kuberuntime.objects.apps import Deployment, Job, ReplicaSet, StatefulSet
from kuberuntime.objects.core import Pod, PodStatus, PodTemplate
from kuberuntime.objects.meta import ObjectMeta, OwnerReference, format_time
from sidecar.wire import MAX_IMAGINED

MAX_ADDED = 100_000
_UNSCHEDULED_KINDS = (
    "Service",
    "ConfigMap",
    "Secret",
    "ServiceAccount",
    "Role",
    "RoleBinding",
    "NetworkPolicy",
)


def submit(
    cache: StaticCache, documents: list[Any], source: str, namespace: str, names: list[str], now: float
) -> list[Pod]:
    """Returns the pods that it would make. One that names another scheduler is taken to name the first of ours."""
    objects = [_read(each, f"{source}: {where}", namespace, now) for where, each in _flatten(documents)]
    for kind, obj in filter(None, objects):
        if kind is not kinds.POD:
            cache.put(obj, kind)
    pods = []
    for _, obj in filter(None, objects):
        for pod in _pods_of(obj, cache, source):
            if pod.spec.scheduler_name not in names:
                pod = replace(pod, spec=replace(pod.spec, scheduler_name=names[0]))
            if pod.metadata.key in cache.store(kinds.POD):
                raise ValueError(f"{source}: the pod {pod.metadata.key} exists already")
            cache.put(pod, kinds.POD)
            pods.append(pod)
    return pods


def drain(cache: StaticCache, name: str, now: float) -> list[Pod]:
    """Returns the pods that are evicted. Those with an owner come back, waiting."""
    node = cache.store(kinds.NODE).get(name)
    if node is None:
        raise ValueError(f"there is no node {name}")
    cache.put(replace(node, spec=replace(node.spec, unschedulable=True)), kinds.NODE)
    evicted = []
    for pod in [
        each for each in cache.store(kinds.POD).values() if each.spec.node_name == name and not each.finished
    ]:
        owner = pod.metadata.controller
        if owner is None or owner.kind not in ("DaemonSet", "Node"):
            evicted.append(pod)
            cache.remove(kinds.POD, pod.metadata.key)
            if owner is not None:
                meta = replace(
                    pod.metadata, uid=f"{IMAGINED}{pod.metadata.key}", creation_timestamp=format_time(now)
                )
                cache.put(Pod(meta, replace(pod.spec, node_name=""), PodStatus()), kinds.POD)
    return evicted


class Clones:
    """Empty copies of a node, with its devices and NUMA zones."""

    def __init__(self, cache: StaticCache, like: str) -> None:
        node = cache.store(kinds.NODE).get(like)
        if node is None:
            raise ValueError(f"there is no node {like}")
        self._cache, self._node = cache, node
        self._slices = [
            each for each in cache.store(kinds.RESOURCE_SLICE).values() if each.spec.node_name == like
        ]
        self._topology = cache.store(kinds.NODE_RESOURCE_TOPOLOGY).get(like)
        self._made: list[list[tuple[Kind[Any], str]]] = []

    def resize(self, count: int) -> None:
        while len(self._made) > count:
            for kind, key in self._made.pop():
                self._cache.remove(kind, key)
        while len(self._made) < count:
            objects = list(self._clone(f"{self._node.metadata.name}-new{len(self._made) + 1}"))
            for kind, obj in objects:
                self._cache.put(obj, kind)
            self._made.append([(kind, obj.metadata.key) for kind, obj in objects])

    def _clone(self, name: str) -> Iterator[tuple[Kind[Any], Any]]:
        node, meta = self._node, ObjectMeta(name, uid=f"{IMAGINED}{name}")
        labels = {**node.metadata.labels, HOSTNAME: name}
        taints = tuple(each for each in node.spec.taints if not each.key.startswith("node.kubernetes.io/"))
        yield (
            kinds.NODE,
            replace(node, metadata=replace(meta, labels=labels), spec=type(node.spec)(taints=taints)),
        )
        for number, each in enumerate(self._slices):
            spec = replace(
                each.spec, node_name=name, pool=replace(each.spec.pool, name=f"{each.spec.pool.name}-{name}")
            )
            yield kinds.RESOURCE_SLICE, replace(each, metadata=ObjectMeta(f"{name}-{number}"), spec=spec)
        if self._topology is not None:
            zones = tuple(
                replace(
                    zone,
                    resources=tuple(replace(each, available=each.allocatable) for each in zone.resources),
                )
                for zone in self._topology.zones
            )
            attributes = tuple(each for each in self._topology.attributes if "Fingerprint" not in each.name)
            yield (
                kinds.NODE_RESOURCE_TOPOLOGY,
                replace(self._topology, metadata=meta, zones=zones, attributes=attributes),
            )


def _flatten(documents: list[Any]) -> Iterator[tuple[str, Any]]:
    for number, document in enumerate(documents, 1):
        items = document.get("items") if isinstance(document, dict) else document
        if isinstance(items, list):
            yield from ((f"document {number}, item {index}", item) for index, item in enumerate(items, 1))
        else:
            yield f"document {number}", document


def _read(document: Any, where: str, namespace: str, now: float) -> tuple[Kind[Any], Any] | None:
    if not (
        isinstance(document, dict)
        and all(isinstance(document.get(key), str) for key in ("apiVersion", "kind"))
    ):
        raise ValueError(f"{where} is not a manifest: it needs an apiVersion and a kind")
    if document["kind"] in _UNSCHEDULED_KINDS:
        return None
    kind = kinds.lookup(document["apiVersion"], document["kind"])
    if kind is None or kind.type is dict:
        raise ValueError(
            f"{where}: we cannot tell which pods a {document['kind']} in {document['apiVersion']} makes"
        )
    try:
        obj = kind.from_dict(document)
    except ValueError as error:
        raise ValueError(f"{where}: {error}") from None
    meta = obj.metadata
    if not (name := meta.name or str((document.get("metadata") or {}).get("generateName", "")).rstrip("-")):
        raise ValueError(f"{where} has no metadata.name")
    meta = replace(meta, name=name, namespace=(meta.namespace or namespace) if kind.namespaced else "")
    return kind, replace(
        obj,
        metadata=replace(meta, uid=f"{IMAGINED}{kind.kind}-{meta.key}", creation_timestamp=format_time(now)),
    )


def _pods_of(obj: Any, cache: StaticCache, source: str) -> Iterator[Pod]:
    classes, meta = cache.store(kinds.PRIORITY_CLASS).values(), obj.metadata
    if isinstance(obj, Pod):
        yield imagine(PodTemplate(meta, obj.spec), meta, classes)
    if not isinstance(obj, Job | Deployment | ReplicaSet | StatefulSet):
        return
    if isinstance(obj, Job):
        spec = obj.spec
        count = spec.parallelism if spec.completions is None else min(spec.parallelism, spec.completions)
        owner = OwnerReference("batch/v1", "Job", meta.name, meta.uid, True)
    else:
        count = obj.spec.replicas
        owner = OwnerReference(
            "apps/v1",
            "StatefulSet" if isinstance(obj, StatefulSet) else "ReplicaSet",
            meta.name,
            meta.uid,
            True,
        )
    if count > MAX_IMAGINED:
        raise ValueError(f"{source}: {meta.name} has {count} pods, and the limit is {MAX_IMAGINED}")
    if isinstance(obj, Deployment):
        cache.put(ReplicaSet(meta, obj.spec), kinds.REPLICA_SET)
    for index in range(count):
        made = ObjectMeta(
            f"{meta.name}-{index}",
            meta.namespace,
            creation_timestamp=meta.creation_timestamp,
            owner_references=(owner,),
        )
        yield imagine(obj.spec.template, made, classes)
