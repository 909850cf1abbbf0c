"""What a pod takes from its node, by the formula that kubelet and kube-scheduler share.

For each resource: the larger of the steady state (app containers and sidecars) and the hungriest step of
start-up (one init container and the sidecars before it); replaced by the pod-level request where there is
one; plus overhead. Rounding comes last, so sums are exact until then.

Results count CPU in millicores and the rest in whole units, include `"pods": 1`, and leave out zeros.
"""

from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction
from functools import lru_cache

from kuberuntime.objects.core import Container, ContainerStatus, Pod, PodSpec
from kuberuntime.objects.meta import Quantity, ResourceList, find_condition
from kuberuntime.quantity import exact, milli, round_up, whole

ANY_ADDRESS = "0.0.0.0"

_Amounts = dict[str, int | Fraction]


def pod_requests(pod: Pod) -> dict[str, int]:
    """For a pod from the API server. While it is being resized, the larger size counts."""
    spec, status = pod.spec, pod.status
    if len(spec.containers) == 1 and not (spec.init_containers or spec.overhead or spec.resources):
        requests = spec.containers[0].resources.requests
        if not status.container_statuses or _settled(status.container_statuses[0], requests):
            return _round_each(requests)

    statuses = {each.name: each for each in (*status.container_statuses, *status.init_container_statuses)}
    pending = find_condition(status.conditions, "PodResizePending")
    infeasible = pending is not None and pending.reason == "Infeasible"

    def resized(container: Container) -> _Amounts:
        now = statuses.get(container.name)
        if now is None or now.resources is None:
            return _declared(container)
        amounts = {} if infeasible else _declared(container)
        _raise_to(amounts, _amounts(now.resources.requests))
        _raise_to(amounts, _amounts(now.allocated_resources))
        return amounts

    return _finish(spec, _containers_total(spec, resized))


def _containers_total(spec: PodSpec, lasting: Callable[[Container], _Amounts]) -> _Amounts:
    steady: _Amounts = {}
    start_up: _Amounts = {}
    for container in spec.init_containers:
        if container.restart_policy == "Always":
            _add(steady, lasting(container))
        else:
            step = _declared(container)
            _add(step, steady)
            _raise_to(start_up, step)
    for container in spec.containers:
        _add(steady, lasting(container))
    _raise_to(steady, start_up)
    return steady


def _finish(spec: PodSpec, total: _Amounts) -> dict[str, int]:
    if spec.resources:
        total |= {
            name: value for name, value in _amounts(spec.resources.requests).items() if _is_pod_level(name)
        }
    _add(total, _amounts(spec.overhead))
    return {name: round_up(value) for name, value in total.items() if value} | {"pods": 1}


def _round_each(requests: ResourceList) -> dict[str, int]:
    result = {}
    for name, quantity in requests.items():
        if value := milli(quantity) if name == "cpu" else whole(quantity):
            result[name] = value
    result["pods"] = 1
    return result


def _settled(status: ContainerStatus, requests: ResourceList) -> bool:
    return status.resources is None or status.resources.requests == requests == status.allocated_resources


def _is_pod_level(name: str) -> bool:
    return name in ("cpu", "memory") or name.startswith("hugepages-")


def _declared(container: Container) -> _Amounts:
    return _amounts(container.resources.requests)


def _amounts(resources: ResourceList) -> _Amounts:
    return {name: _unrounded(name == "cpu", quantity) for name, quantity in resources.items()}


@lru_cache(maxsize=8192)
def _unrounded(is_cpu: bool, quantity: Quantity) -> int | Fraction:
    value = exact(quantity) * (1000 if is_cpu else 1)
    return value.numerator if value.denominator == 1 else value  # integers add far faster


def _add(total: _Amounts, more: _Amounts) -> None:
    for name, value in more.items():
        total[name] = total.get(name, 0) + value


def _raise_to(total: _Amounts, floor: _Amounts) -> None:
    for name, value in floor.items():
        total[name] = max(total.get(name, 0), value)


def host_ports(spec: PodSpec) -> list[tuple[str, str, int]]:
    """The address, protocol and port of each that the pod keeps while it runs."""
    sidecars = [each for each in spec.init_containers if each.restart_policy == "Always"]
    return [
        (port.host_ip or ANY_ADDRESS, port.protocol, number)
        for container in (*spec.containers, *sidecars)
        for port in container.ports
        if (number := port.host_port or (port.container_port if spec.host_network else 0))
    ]


def claim_names(pod: Pod) -> list[str | None]:
    """The pod's ResourceClaims. None stands for one that is yet to be made from its template."""
    made = {each.name: each.resource_claim_name or "" for each in pod.status.resource_claim_statuses}
    names = (each.resource_claim_name or made.get(each.name) for each in pod.spec.resource_claims)
    return [name for name in dict.fromkeys(names) if name != ""]


def volume_claim_names(pod: Pod) -> list[str]:
    names = (
        volume.persistent_volume_claim.claim_name
        if volume.persistent_volume_claim
        else f"{pod.metadata.name}-{volume.name}"
        for volume in pod.spec.volumes
        if volume.persistent_volume_claim or volume.ephemeral is not None
    )
    return list(dict.fromkeys(names))


def size_of(pods: Iterable[tuple[Mapping[str, int], int]]) -> str:
    """Of so many pods with each of these requests: their devices if they have any, else their CPUs."""
    devices = millicores = 0
    for requests, count in pods:
        devices += count * sum(amount for name, amount in requests.items() if "/" in name)
        millicores += count * requests.get("cpu", 0)
    return str(devices) if devices else f"{millicores}m"
