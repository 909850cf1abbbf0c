"""Reads a NodeResourceTopology into a report, and a pod into what kubelet would align."""

import re
from collections.abc import Hashable, Iterable, Mapping
from functools import lru_cache
from typing import TypeVar, cast

import xxhash
from msgspec import Struct

from fluxion.numa.model import (
    MAX_AMOUNT,
    MAX_RESOURCES,
    MAX_ZONES,
    NumaDemand,
    NumaTopology,
    Step,
    Table,
    TopologyPolicy,
    is_memory,
    tabulate,
)
from kuberuntime.objects.core import Container, Pod, PodSpec
from kuberuntime.objects.topology import NodeResourceTopology, Zone
from kuberuntime.quantity import amount
from sidecar.api.annotations import HELD, PUBLISHED

T = TypeVar("T")

_POLICIES = {
    "none": TopologyPolicy.NONE,
    "best-effort": TopologyPolicy.BEST_EFFORT,
    "restricted": TopologyPolicy.RESTRICTED,
    "single-numa-node": TopologyPolicy.SINGLE_NUMA_NODE,
}
_USUAL_THREADS = 2
_FLAGS = {"true": True, "false": False}
_LEGACY = {"SingleNUMANode": "single-numa-node", "Restricted": "restricted", "BestEffort": "best-effort"}


class Report(Struct, frozen=True, gc=False):
    layout: NumaTopology
    available: Table
    fingerprint: str


class Topology(Struct, frozen=True, gc=False):
    """What is kept of one object."""

    node: str
    report: Report
    held: str
    """Our annotation, as it stands."""
    published: tuple[Zone, ...] | None
    """The zones of an object that we own."""


def read_topology(nrt: NodeResourceTopology) -> Topology | None:
    """None if kubelet aligns nothing there."""
    attributes, notes = {each.name: each.value for each in nrt.attributes}, nrt.metadata.annotations
    legacy = re.fullmatch(
        r"(\w+?)(?:(Container|Pod)Level)?", nrt.topology_policies[0] if nrt.topology_policies else ""
    )
    policy = _POLICIES.get(attributes.get("topologyManagerPolicy", ""))
    if policy is None:
        policy = _POLICIES[_LEGACY.get(legacy[1], "none") if legacy else "none"]
    scope = attributes.get("topologyManagerScope", "")
    pod_scope = scope == "pod" if scope in ("pod", "container") else bool(legacy and legacy[2] == "Pod")
    zones = sorted(
        (zone for zone in nrt.zones if zone.type == "Node"), key=lambda zone: (len(zone.name), zone.name)
    )
    names = tuple(zone.name for zone in zones)
    resources = tuple(sorted({each.name for zone in zones for each in zone.resources}))
    threads, whole_cores, prefers_closest = _read_options(attributes, notes)
    if (policy is TopologyPolicy.NONE and not whole_cores) or not resources:
        return None
    if len(zones) > MAX_ZONES or len(resources) > MAX_RESOURCES:
        raise ValueError(f"zones: the limits are {MAX_ZONES} NUMA zones and {MAX_RESOURCES} resources")

    def table(field: str) -> Table:
        amounts = {
            z.name: {each.name: amount(each.name, getattr(each, field)) for each in z.resources}
            for z in zones
        }
        return tabulate(names, resources, amounts)

    allocatable = table("allocatable")
    capacity = tuple(map(max, table("capacity"), allocatable))
    layout = _shared(
        NumaTopology(
            *(policy, pod_scope, names, resources, capacity, allocatable),
            *(threads, whole_cores, prefers_closest, _read_distances(zones)),
        )
    )
    fingerprint = attributes.get("nodeTopologyPodsFingerprint") or notes.get(
        "topology.node.k8s.io/fingerprint", ""
    )
    report = Report(layout, tuple(map(min, table("available"), allocatable)), fingerprint)
    return Topology(nrt.metadata.name, report, notes.get(HELD, ""), nrt.zones if PUBLISHED in notes else None)


def _read_options(
    attributes: Mapping[str, str], notes: Mapping[str, str]
) -> tuple[int, bool | None, bool | None]:
    """Threads of a core, full-pcpus-only and prefer-closest-numa-nodes. An annotation outranks the exporter."""

    def read(attribute: str, annotation: str, pattern: str, expected: str) -> str:
        text = notes.get(annotation, attributes.get(attribute, "")).strip().lower()
        if text and not re.fullmatch(pattern, text):
            field = f"annotation {annotation}" if annotation in notes else f"attribute {attribute}"
            raise ValueError(f"{field}: {text!r} is not {expected}")
        return text

    flag = "true|false", "true or false"
    threads = read("threadsPerCore", "kubeflux.io/threads-per-core", "[1-8]", "a number from 1 to 8")
    whole_cores = _FLAGS.get(read("cpuManagerOptionFullPcpusOnly", "kubeflux.io/full-pcpus-only", *flag))
    closest = read(
        "topologyManagerOptionPreferClosestNumaNodes", "kubeflux.io/prefer-closest-numa-nodes", *flag
    )
    return int(threads or (_USUAL_THREADS if whole_cores else 0)), whole_cores, _FLAGS.get(closest)


def _read_distances(zones: list[Zone]) -> tuple[int, ...]:
    """Empty unless every one is given."""
    costs = {(zone.name, cost.name): cost.value for zone in zones for cost in zone.costs}
    distances = tuple(costs.get((zone.name, other.name), 0) for zone in zones for other in zones)
    return distances if all(0 < each <= MAX_AMOUNT for each in distances) else ()


def read_demand(spec: PodSpec) -> NumaDemand | None:
    containers = (*spec.init_containers, *spec.containers)
    guaranteed = spec.resources is None and all(map(_is_guaranteed, containers))
    steps = []
    for number, container in enumerate(containers):
        asked = container.resources.limits or container.resources.requests
        amounts = [(name, amount(name, value)) for name, value in asked.items() if guaranteed or "/" in name]
        if aligned := tuple(sorted(each for each in amounts if _is_aligned(*each))):
            steps.append(
                Step(aligned, number < len(spec.init_containers) and container.restart_policy != "Always")
            )
    return _shared(NumaDemand(tuple(steps))) if steps else None


class Demands:
    """Pods come a job at a time, so most ask for what the one before did."""

    def __init__(self) -> None:
        self._last: tuple[object, NumaDemand | None] = None, None

    def of(self, spec: PodSpec) -> NumaDemand | None:
        if (asks := (spec.containers, spec.init_containers, spec.resources)) != self._last[0]:
            self._last = asks, read_demand(spec)
        return self._last[1]


def read_core_refusal(pod: Pod) -> tuple[str, int] | None:
    """The node and its threads per core, if kubelet refused the pod under full-pcpus-only."""
    if pod.status.reason != "SMTAlignmentError":
        return None
    threads = re.search(r"per core = ([1-8])\b", pod.status.message)
    return pod.spec.node_name, int(threads[1]) if threads else _USUAL_THREADS


def pod_hash(namespace: str, name: str) -> int:
    return xxhash.xxh64_intdigest(name.encode(), xxhash.xxh64_intdigest(namespace.encode()))


def fingerprint(hashes: Iterable[int]) -> str:
    return "pfp0v001" + xxhash.xxh64_hexdigest(
        b"".join(each.to_bytes(8, "little") for each in sorted(hashes))
    )


def _is_guaranteed(container: Container) -> bool:
    requests, limits = container.resources.requests, container.resources.limits
    return all(
        name in limits and amount(name, requests.get(name, limits[name])) == amount(name, limits[name]) > 0
        for name in ("cpu", "memory")
    )


def _is_aligned(name: str, wanted: int) -> bool:
    return wanted > 0 and (wanted % 1000 == 0 if name == "cpu" else is_memory(name) or "/" in name)


def _shared(value: T) -> T:
    """One copy of equal values."""
    return cast(T, _first_seen(value))


@lru_cache(maxsize=4096)
def _first_seen(value: Hashable) -> Hashable:
    return value
