"""What is kept of a ResourceClaim."""

from msgspec import Struct
from msgspec.msgpack import encode

from kuberuntime.objects.core import NodeSelector
from kuberuntime.objects.dra import ResourceClaim
from sidecar.facets.devices.counts import Counts, counts_allocated
from sidecar.facets.devices.shares import Holding, holdings_of

MAX_CONSUMERS = 256


class KeptClaim(Struct, frozen=True, gc=False):
    uid: str
    key: str
    spec: bytes
    owner: str
    """The uid of the pod that it was made for, if any."""
    terminating: bool
    full: bool
    devices: tuple[Holding, ...] | None
    """Those that it occupies; None until it is allocated."""
    nodes: NodeSelector | None
    counts: Counts
    """Of its allocation."""


def digest(claim: ResourceClaim) -> KeptClaim:
    meta, allocation = claim.metadata, claim.status.allocation
    results = allocation.devices.results if allocation else ()
    return KeptClaim(
        meta.uid,
        meta.key,
        b"" if allocation else encode(claim.spec.devices),
        meta.controller.uid if meta.controller else "",
        meta.deletion_timestamp is not None,
        len(claim.status.reserved_for) >= MAX_CONSUMERS,
        holdings_of(results) if allocation else None,
        allocation.node_selector if allocation else None,
        counts_allocated(claim) if allocation else (),
    )
