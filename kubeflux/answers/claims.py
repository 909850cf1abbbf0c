"""A PersistentVolumeClaim that does not exist yet, as admission and the volume controller would leave it."""

from msgspec.structs import replace

from kubeflux.workloads.templates import IMAGINED
from kuberuntime import kinds
from kuberuntime.cache import StaticCache
from kuberuntime.objects.meta import ObjectMeta
from kuberuntime.objects.storage import (
    DEFAULT_CLASS_KEYS,
    ClaimReference,
    PersistentVolume,
    PersistentVolumeClaim,
    PersistentVolumeSpec,
    StorageClass,
    VolumeNodeAffinity,
    VolumeStatus,
)
from kuberuntime.volume_matching import allowed_by, size_of, suits

_BOUND = VolumeStatus("Bound")
_BIND_COMPLETED = {"pv.kubernetes.io/bind-completed": "yes"}


def make_claim(cache: StaticCache, template: PersistentVolumeClaim, name: str, namespace: str) -> None:
    """A claim of that name that exists already is kept, with its volume."""
    meta = ObjectMeta(name, namespace, uid=f"{IMAGINED}claim-{namespace}/{name}")
    if meta.key in cache.store(kinds.PERSISTENT_VOLUME_CLAIM):
        return
    spec = template.spec
    if spec.storage_class_name is None:
        spec = replace(spec, storage_class_name=_default_class(cache))
    claim = PersistentVolumeClaim(meta, spec)
    if (volume := _volume_at_once(cache, claim)) is not None:
        taken = replace(volume.spec, claim_ref=ClaimReference(namespace, name, meta.uid))
        cache.put(PersistentVolume(volume.metadata, taken, _BOUND), kinds.PERSISTENT_VOLUME)
        claim = PersistentVolumeClaim(
            replace(meta, annotations=_BIND_COMPLETED),
            replace(spec, volume_name=volume.metadata.name),
            _BOUND,
        )
    cache.put(claim, kinds.PERSISTENT_VOLUME_CLAIM)


def _default_class(cache: StaticCache) -> str | None:
    """Of several, the newest, and then the first by name."""
    classes = sorted(
        (each.metadata for each in cache.store(kinds.STORAGE_CLASS).values()), key=lambda meta: meta.name
    )
    marked = [meta for meta in classes if "true" in map(meta.annotations.get, DEFAULT_CLASS_KEYS)]
    return max(marked, key=lambda meta: meta.creation_timestamp or "").name if marked else None


def _volume_at_once(cache: StaticCache, claim: PersistentVolumeClaim) -> PersistentVolume | None:
    """None if there is none to be had, or if choosing one is left to the scheduler."""
    spec, volumes = claim.spec, cache.store(kinds.PERSISTENT_VOLUME)
    if spec.volume_name:
        named = volumes.get(spec.volume_name)
        return named if named and _suits(named, claim) else None
    volumes.index("status", lambda each: (each.status.phase,))
    free = [each for each in volumes.lookup("status", "Available") if _suits(each, claim)]
    storage = cache.store(kinds.STORAGE_CLASS).get(spec.storage_class_name or "")
    if promised := [each for each in free if each.spec.claim_ref]:
        return promised[0]
    if storage and storage.volume_binding_mode == "WaitForFirstConsumer":
        return None
    if free:
        return min(free, key=lambda each: (size_of(each), each.metadata.name))
    return (
        _provisioned(storage, claim)
        if storage and storage.provisioner != "kubernetes.io/no-provisioner"
        else None
    )


def _suits(volume: PersistentVolume, claim: PersistentVolumeClaim) -> bool:
    if holder := volume.spec.claim_ref:
        return not holder.uid and f"{holder.namespace}/{holder.name}" == claim.metadata.key
    return suits(volume, claim.spec)


def _provisioned(storage: StorageClass, claim: PersistentVolumeClaim) -> PersistentVolume:
    """Where the provisioner will put it cannot be known, so it reaches every node that the class allows."""
    reach = VolumeNodeAffinity(nodes) if (nodes := allowed_by(storage)) else None
    return PersistentVolume(
        ObjectMeta(claim.uid.replace("/", ".")), PersistentVolumeSpec(node_affinity=reach)
    )
