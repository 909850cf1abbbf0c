"""The pods and claims that Kubernetes' controllers would make of a manifest."""

from collections.abc import Mapping

import xxhash
from msgspec.structs import replace

from kubeflux.answers.claims import make_claim
from kubeflux.answers.manifests import Manifest
from kubeflux.workloads.templates import Admission, job_labels
from kuberuntime import kinds
from kuberuntime.cache import StaticCache
from kuberuntime.objects.apps import Deployment, Job, ReplicaSet, StatefulSet
from kuberuntime.objects.core import ClaimVolumeSource, Pod, PodTemplate, Volume
from kuberuntime.objects.meta import ObjectMeta, OwnerReference
from kuberuntime.objects.storage import PersistentVolumeClaim
from sidecar.api.wire import MAX_IMAGINED

_COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"

_Owner = Job | Deployment | ReplicaSet | StatefulSet
_Claims = Mapping[str, tuple[str, PersistentVolumeClaim]]
"""By the name of a pod's volume: the name of its claim, and the template for that."""


def expand(manifest: Manifest, cache: StaticCache) -> list[Pod] | None:
    """Its pods, or None for a kind that has none. What they depend on is put into the cache."""
    obj = manifest.obj
    if isinstance(obj, Pod):
        return [_pod(manifest, PodTemplate(obj.metadata, obj.spec), obj.metadata, {}, cache)]
    if not isinstance(obj, _Owner):
        return None
    meta, owner = obj.metadata, _put_owner(obj, cache)
    pods = []
    for index in _indexes(obj):
        made = ObjectMeta(
            f"{meta.name}-{index}",
            meta.namespace,
            creation_timestamp=meta.creation_timestamp,
            owner_references=(owner,),
        )
        pods.append(_pod(manifest, obj.spec.template, made, _labels(obj, index), cache))
    return pods


def _put_owner(obj: _Owner, cache: StaticCache) -> OwnerReference:
    meta = obj.metadata
    if isinstance(obj, Job):  # with no status, and its template's labels if it has none
        labels = meta.labels or obj.spec.template.metadata.labels
        cache.put(Job(replace(meta, labels=labels), obj.spec), kinds.JOB)
        return OwnerReference("batch/v1", "Job", meta.name, meta.uid, True)
    if isinstance(obj, Deployment):
        cache.put(ReplicaSet(meta, obj.spec), kinds.REPLICA_SET)
    kind = "StatefulSet" if isinstance(obj, StatefulSet) else "ReplicaSet"
    return OwnerReference("apps/v1", kind, meta.name, meta.uid, True)


def _indexes(obj: _Owner) -> range:
    if isinstance(obj, Job):
        spec, field = obj.spec, "parallelism"
        count = spec.parallelism if spec.completions is None else min(spec.parallelism, spec.completions)
    else:
        count, field = obj.spec.replicas, "replicas"
    if count > MAX_IMAGINED:
        raise ValueError(f"spec.{field}: {count} is over the limit of {MAX_IMAGINED} pods")
    first = obj.spec.ordinals.start if isinstance(obj, StatefulSet) else 0
    return range(first, first + count)


def _labels(obj: _Owner, index: int) -> dict[str, str]:
    """Those that a pod has beside its template's."""
    meta = obj.metadata
    revision = xxhash.xxh32_hexdigest(meta.uid.encode())  # it only has to be unlike any other
    if isinstance(obj, Job):
        own = {} if obj.spec.manual_selector else job_labels(meta.name, meta.uid)
        indexed = {_COMPLETION_INDEX: str(index)} if obj.spec.completion_mode == "Indexed" else {}
        return own | indexed
    if isinstance(obj, StatefulSet):
        return {
            "statefulset.kubernetes.io/pod-name": f"{meta.name}-{index}",
            "apps.kubernetes.io/pod-index": str(index),
            "controller-revision-hash": f"{meta.name}-{revision}",
        }
    return {"pod-template-hash": revision} if isinstance(obj, Deployment) else {}


def _pod(
    manifest: Manifest, template: PodTemplate, meta: ObjectMeta, labels: Mapping[str, str], cache: StaticCache
) -> Pod:
    if claims := _claims(manifest, meta.name):
        volumes = [each for each in template.spec.volumes if each.name not in claims]
        for volume, (name, claim) in claims.items():
            make_claim(cache, claim, name, meta.namespace)
            volumes.append(Volume(volume, ClaimVolumeSource(name)))
        template = replace(template, spec=replace(template.spec, volumes=tuple(volumes)))
    return Admission(cache).admit(template, meta, labels)


def _claims(manifest: Manifest, pod: str) -> _Claims:
    claims = {volume: (f"{pod}-{volume}", claim) for volume, claim in manifest.ephemeral.items()}
    for claim in manifest.obj.spec.volume_claim_templates if isinstance(manifest.obj, StatefulSet) else ():
        claims[claim.metadata.name] = f"{claim.metadata.name}-{pod}", claim
    return claims
