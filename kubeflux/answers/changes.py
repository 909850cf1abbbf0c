"""Suppositions: a manifest that is submitted, and a node that is drained."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from msgspec.structs import replace

from kubeflux.answers.claims import make_claim
from kubeflux.answers.manifests import Manifest
from kubeflux.workloads.operator_kind import OperatorKind, Seat, largest_stage
from kubeflux.workloads.registry import owner_kind, owner_kinds
from kubeflux.workloads.templates import IMAGINED, Admission
from kuberuntime import kinds
from kuberuntime.cache import StaticCache
from kuberuntime.objects.core import ClaimVolumeSource, Pod, PodTemplate, Volume
from kuberuntime.objects.meta import ObjectMeta, OwnerReference, format_time
from kuberuntime.objects.storage import PersistentVolumeClaim, VolumeStatus
from sidecar.api.annotations import EXPECTED_RUNTIME, expected_runtime
from sidecar.api.groups import GROUP_LABELS
from sidecar.api.wire import MAX_IMAGINED

MAX_ADDED = 100_000
_KEPT = (kinds.PERSISTENT_VOLUME, kinds.RESOURCE_CLAIM)  # applying one again does not take it from its user


@dataclass(slots=True)
class Submitted:
    sources: dict[str, str] = field(default_factory=dict)
    """The file of each pod that waits, by uid."""
    notes: list[str] = field(default_factory=list)
    """Why there are no more of them."""


def submit(cache: StaticCache, manifests: Sequence[Manifest], names: Sequence[str]) -> Submitted:
    """A pod that names another scheduler is taken to name the first of ours. Order does not matter."""
    _put_objects(cache, manifests)
    submitted, total = Submitted(), 0
    for manifest in manifests:
        try:
            pods = _pods_of(manifest, cache, submitted.notes)
            if (total := total + len(pods or ())) > MAX_IMAGINED:
                raise ValueError(f"it brings the pods to {total}, which is over the limit of {MAX_IMAGINED}")
            for pod in pods or ():
                if pod.metadata.key in cache.store(kinds.POD):
                    raise ValueError(f"the pod {pod.metadata.key} exists already")
                cache.put(_as_ours(pod, names), kinds.POD)
        except ValueError as error:
            raise ValueError(f"{manifest.source}: {manifest.title}: {error}") from None
        if pods == []:
            submitted.notes.append(f"{manifest.title} asks for 0 pods.")
        elif pods and (node := pods[0].spec.node_name):
            submitted.notes.append(
                f"{manifest.title} has the nodeName {node}, so no scheduler checks that it fits."
            )
        elif pods:
            submitted.sources |= {pod.uid: manifest.source for pod in pods}
    return submitted


def _put_objects(cache: StaticCache, manifests: Sequence[Manifest]) -> None:
    """All but pods. Claims go last, since they look for classes and volumes."""
    for manifest in sorted(manifests, key=lambda each: each.kind is kinds.PERSISTENT_VOLUME_CLAIM):
        kind, obj, meta = manifest.kind, manifest.obj, manifest.obj.metadata
        if kind is kinds.POD or (kind in _KEPT and meta.key in cache.store(kind)):
            continue
        if kind is kinds.PERSISTENT_VOLUME_CLAIM:
            make_claim(cache, obj, meta.name, meta.namespace)
        elif kind is kinds.PERSISTENT_VOLUME:
            cache.put(replace(obj, status=VolumeStatus("Available")), kind)
        elif kind is kinds.NAMESPACE:
            labels = meta.labels | {"kubernetes.io/metadata.name": meta.name}
            cache.put(replace(obj, metadata=replace(meta, labels=labels)), kind)
        else:
            cache.put(obj, kind)


def _pods_of(manifest: Manifest, cache: StaticCache, notes: list[str]) -> list[Pod] | None:
    """Those that its controller would make; None for a kind that has none. Their owner and claims are put too."""
    obj, meta, kind = manifest.obj, manifest.obj.metadata, owner_kind(manifest.kind)
    if isinstance(obj, Pod):
        return [_pod(cache, PodTemplate(meta, obj.spec), meta, {}, manifest.ephemeral[()])]
    if kind is None:
        return None
    if isinstance(kind, OperatorKind):
        return _operators_pods(manifest, kind, cache, notes)
    pod_sets, first, pods = kind.pod_sets(obj), kind.owner(obj).first_ordinal, []
    if (count := sum(each.count for each in pod_sets)) > MAX_IMAGINED:
        raise ValueError(f"{kind.count_field}: {count} is over the limit of {MAX_IMAGINED} pods")
    api, controller = kind.submitted(obj)
    cache.put(controller, api)
    owned = ObjectMeta(
        namespace=meta.namespace,
        creation_timestamp=meta.creation_timestamp,
        owner_references=(OwnerReference(api.api_version, api.kind, meta.name, meta.uid, True),),
    )
    for each in pod_sets:
        stem, role = (
            (f"{meta.name}-{each.role}", {kind.role_label: each.role}) if each.role else (meta.name, {})
        )
        for index in range(first, first + each.count):
            made, labels = replace(owned, name=f"{stem}-{index}"), role | kind.pod_labels(obj, index)
            claims = manifest.ephemeral[each.path], kind.claim_templates(obj)
            pods.append(_pod(cache, each.template, made, labels, *claims))
    return pods


def _operators_pods(
    manifest: Manifest, kind: OperatorKind[Any], cache: StaticCache, notes: list[str]
) -> list[Pod]:
    """Late members too, since the first are bound only when all fit. Nothing stands between them and their owner."""
    obj = manifest.obj
    if kind.delegates:
        try:
            made = kind.delegate(obj, cache)
        except ValueError as error:
            raise ValueError(f"{error}; give its file too") from error
        meta = replace(_owned_by(kind, obj.metadata), name=obj.metadata.name, uid=f"{obj.uid}-made")
        obj = replace(made, metadata=replace(meta, annotations=made.metadata.annotations))
        cache.put(obj)
        kind = next(
            each for each in owner_kinds() if isinstance(each, OperatorKind) and each.api.type is type(obj)
        )
    owner, owned, pods = kind.owner(obj), _owned_by(kind, obj.metadata), []
    stage = largest_stage(owner.sets)
    if len(stage) < len(owner.sets):
        roles = ", ".join(each.role for each in stage)
        notes.append(f"{manifest.title} runs in stages. This is its largest: {roles}.")
    if (count := kind.gangs(obj) * sum(each.count for each in stage)) > MAX_IMAGINED:
        raise ValueError(f"{kind.count_field}: {count} is over the limit of {MAX_IMAGINED} pods")
    for gang, each in product(range(kind.gangs(obj)), stage):
        for at in range(each.count):
            replica, index = divmod(at, each.count // each.replicas)
            labels = kind.seat_labels(owner, Seat(each.role, replica, each.first + index), gang)
            name = f"{kind.gang_name(owner.name, labels)}-{each.role}-{each.first + at}"
            claims = manifest.ephemeral.get(each.path, {})
            pods.append(_pod(cache, each.template, replace(owned, name=name), labels, claims))
    return pods


def _owned_by(kind: OperatorKind[Any], meta: ObjectMeta) -> ObjectMeta:
    reference = OwnerReference(kind.api.api_version, kind.api.kind, meta.name, meta.uid, True)
    return ObjectMeta(
        namespace=meta.namespace, creation_timestamp=meta.creation_timestamp, owner_references=(reference,)
    )


def _pod(
    cache: StaticCache,
    template: PodTemplate,
    meta: ObjectMeta,
    labels: Mapping[str, str],
    ephemeral: Mapping[str, PersistentVolumeClaim],
    lasting: Sequence[PersistentVolumeClaim] = (),
) -> Pod:
    claims = {volume: (f"{meta.name}-{volume}", claim) for volume, claim in ephemeral.items()}
    claims |= {each.metadata.name: (f"{each.metadata.name}-{meta.name}", each) for each in lasting}
    if claims:
        volumes = [each for each in template.spec.volumes if each.name not in claims]
        for volume, (name, claim) in claims.items():
            make_claim(cache, claim, name, meta.namespace)
            volumes.append(Volume(volume, ClaimVolumeSource(name)))
        template = replace(template, spec=replace(template.spec, volumes=tuple(volumes)))
    return Admission(cache).admit(template, meta, labels)


def _as_ours(pod: Pod, names: Sequence[str]) -> Pod:
    return (
        pod
        if pod.spec.scheduler_name in names
        else replace(pod, spec=replace(pod.spec, scheduler_name=names[0]))
    )


def drain(cache: StaticCache, name: str, names: Sequence[str], now: float) -> list[Pod]:
    """Returns the pods that are evicted. Those with an owner come back, waiting, and as ours."""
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
                _renew_ephemeral_claims(cache, pod)
                cache.put(_replacement(cache, pod, names, now), kinds.POD)
    return evicted


def _replacement(cache: StaticCache, pod: Pod, names: Sequence[str], now: float) -> Pod:
    meta, spec = replace(pod.metadata, uid=f"{IMAGINED}{pod.metadata.key}"), replace(pod.spec, node_name="")
    if spec.scheduler_name in names:
        return Pod(replace(meta, creation_timestamp=format_time(now)), spec)
    # It stands alone, since its peers are not ours; and it keeps its age, since it would not queue behind ours.
    owner, notes, deadline = meta.controller, meta.annotations, spec.active_deadline_seconds
    if (
        owner
        and owner.kind == "Job"
        and (job := cache.store(kinds.JOB).get(f"{meta.namespace}/{owner.name}"))
    ):
        notes, deadline = notes | job.metadata.annotations, deadline or job.spec.active_deadline_seconds
    meta = replace(
        meta,
        labels={key: value for key, value in meta.labels.items() if key not in GROUP_LABELS},
        annotations={EXPECTED_RUNTIME: notes[EXPECTED_RUNTIME]} if expected_runtime(notes) else {},
        owner_references=(),
    )
    spec = replace(spec, active_deadline_seconds=deadline, workload_ref=None, scheduling_group=None)
    return _as_ours(Pod(meta, spec), names)


def _renew_ephemeral_claims(cache: StaticCache, pod: Pod) -> None:
    """They go with the pod, so their volumes do not tie its replacement to the node."""
    kind, meta = kinds.PERSISTENT_VOLUME_CLAIM, pod.metadata
    for volume in pod.spec.volumes:
        if volume.ephemeral is not None and (old := cache.store(kind).get(f"{meta.key}-{volume.name}")):
            cache.remove(kind, old.metadata.key)
            make_claim(
                cache, replace(old, spec=replace(old.spec, volume_name="")), old.metadata.name, meta.namespace
            )
