"""The ResourceClaim that a scheduler makes for a pod's extended resources, where a DRA driver serves them."""

from collections.abc import Iterator, Mapping
from hashlib import sha256
from typing import NamedTuple

from kuberuntime.objects.core import Pod, PodSpec
from kuberuntime.objects.dra import DeviceRequest, ExactDeviceRequest
from kuberuntime.quantity import whole

IMPLICIT = "deviceclass.resource.kubernetes.io/"
"""Before the name of any DeviceClass."""
_KEPT_OF_NAME = 200


class Served(NamedTuple):
    request: DeviceRequest
    resource: str
    containers: list[int]
    """Those that get its devices, counted from the first init container."""


def extended_claim_name(pod_name: str, uid: str) -> str:
    """The same at every try, so that a creation in doubt leaves no second claim."""
    stem = pod_name[:_KEPT_OF_NAME].rstrip(".")
    return f"{stem}-extended-resources-{sha256(uid.encode()).hexdigest()[:8]}"


def extended_claim_of(pod: Pod) -> str:
    """The name of the claim that some scheduler has made for the pod, or ""."""
    status = pod.status.extended_resource_claim_status
    return status.resource_claim_name if status else ""


def served_requests(spec: PodSpec, classes: Mapping[str, str]) -> list[Served]:
    """`classes` names the DeviceClass of each resource. Requests are named as kube-scheduler names them."""
    return [each for resource in sorted(classes) for each in _requests(spec, resource, classes[resource])]


def _requests(spec: PodSpec, resource: str, device_class: str) -> Iterator[Served]:
    """An init container borrows the devices of one later container, or else the init containers share a request.

    Kubernetes 1.34 allows a container only one request for each resource, so it cannot borrow from several.
    """
    containers = (*spec.init_containers, *spec.containers)
    asked = (whole(each.resources.requests.get(resource, 0)) for each in containers)
    counts = {index: count for index, count in enumerate(asked) if count}
    brief = [i for i in counts if i < len(spec.init_containers) and containers[i].restart_policy != "Always"]
    users = {index: [index] for index in counts if index not in brief}
    for index in sorted(brief, key=counts.__getitem__, reverse=True):
        lenders = (
            each for each in users if (each > index or each in brief) and counts[each] >= counts[index]
        )
        users.setdefault(min(lenders, key=counts.__getitem__, default=index), []).append(index)
    for index, using in sorted(users.items()):
        name = f"container-{index}-request-{sorted(containers[index].resources.requests).index(resource)}"
        exactly = ExactDeviceRequest(device_class_name=device_class, count=counts[index])
        yield Served(DeviceRequest(name, exactly), resource, using)
