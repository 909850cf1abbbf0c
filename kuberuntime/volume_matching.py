"""Which PersistentVolume suits which claim, by the volume controller's rules."""

from kuberuntime.objects.core import NodeSelector, NodeSelectorTerm
from kuberuntime.objects.meta import Requirement
from kuberuntime.objects.storage import (
    PersistentVolume,
    PersistentVolumeClaim,
    PersistentVolumeClaimSpec,
    StorageClass,
)
from kuberuntime.quantity import whole
from kuberuntime.selectors import matches_labels


def allowed_by(storage: StorageClass) -> NodeSelector | None:
    terms = tuple(
        NodeSelectorTerm(
            tuple(Requirement(each.key, "In", each.values) for each in term.match_label_expressions)
        )
        for term in storage.allowed_topologies
    )
    return NodeSelector(terms) if terms else None


def size_of(volume: PersistentVolume) -> int:
    return whole(volume.spec.capacity.get("storage", 0))


def is_free(volume: PersistentVolume) -> bool:
    return (
        volume.spec.claim_ref is None
        and volume.status.phase == "Available"
        and not volume.metadata.deletion_timestamp
    )


def is_promised(volume: PersistentVolume, claim: PersistentVolumeClaim) -> bool:
    """Whether the volume controller will bind the two. A retained volume names an earlier claim, by its uid."""
    holder = volume.spec.claim_ref
    return (
        holder is not None
        and f"{holder.namespace}/{holder.name}" == claim.metadata.key
        and holder.uid in ("", claim.uid)
        and not volume.metadata.deletion_timestamp
        and _is_enough(volume, claim.spec)
    )


def suits(volume: PersistentVolume, claim: PersistentVolumeClaimSpec) -> bool:
    return (
        volume.spec.storage_class_name == (claim.storage_class_name or "")
        and _is_enough(volume, claim)
        and (claim.selector is None or matches_labels(claim.selector, volume.metadata.labels))
    )


def _is_enough(volume: PersistentVolume, claim: PersistentVolumeClaimSpec) -> bool:
    offered = volume.spec
    return (
        offered.volume_mode == claim.volume_mode
        and (offered.volume_attributes_class_name or "") == (claim.volume_attributes_class_name or "")
        and set(claim.access_modes) <= set(offered.access_modes)
        and size_of(volume) >= whole(claim.resources.requests.get("storage", 0))
    )
