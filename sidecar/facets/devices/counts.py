"""How many devices of each class a claim is charged for."""

from collections import Counter
from functools import lru_cache
from typing import TypeAlias

from msgspec.msgpack import decode

from kuberuntime.objects.dra import DeviceClaim, ResourceClaim

EVERY = -1
"""All of a node's, before a node is chosen."""

Counts: TypeAlias = tuple[tuple[str, int], ...]
"""A class may be named more than once."""


@lru_cache(256)
def counts_asked(spec: bytes) -> Counts:
    """Of a request with alternatives, the most of each class that it might get. Admin access takes no device."""
    counts: list[tuple[str, int]] = []
    for request in decode(spec, type=DeviceClaim).requests:
        most: dict[str, int] = {}
        for way in [request.exactly] if request.exactly else request.first_available:
            if not way.admin_access:
                name, so_far = way.device_class_name, most.get(way.device_class_name, 0)
                most[name] = (
                    EVERY if way.allocation_mode == "All" or so_far == EVERY else max(so_far, way.count)
                )
        counts += most.items()
    return tuple(counts)


def counts_allocated(claim: ResourceClaim) -> Counts:
    classes = {}
    for request in claim.spec.devices.requests:
        classes[request.name] = request.exactly.device_class_name if request.exactly else ""
        classes |= {f"{request.name}/{way.name}": way.device_class_name for way in request.first_available}
    results = claim.status.allocation.devices.results if claim.status.allocation else ()
    return tuple(Counter(classes.get(each.request, "") for each in results if not each.admin_access).items())
