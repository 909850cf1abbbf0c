"""Every node, with its rack, its GPUs and the pods that are bound to it."""

from collections import Counter
from collections.abc import Mapping, Sequence

from msgspec import Struct

from fluxion.pack.model import UNKNOWN
from kuberuntime import kinds
from kuberuntime.cache import Cache
from kuberuntime.keys import HOSTNAME
from kuberuntime.objects.dra import Device, ResourceSliceSpec
from sidecar.api.ids import GangId
from sidecar.policy.usage import is_gpu
from sidecar.state.context import Context
from sidecar.state.records import NodeInfo

_CLOSING = (
    "node.kubernetes.io/unschedulable",
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/unreachable",
)


class Occupant(Struct, gc=False):
    uid: str
    name: str
    node: str
    gang: GangId
    team: str
    requests: Mapping[str, int]
    gpus: float
    """A card that several pods use, whole or in parts, is divided evenly among them."""
    start: float
    end: float | None
    service: bool


class DeviceUse(Struct, gc=False):
    name: str
    driver: str
    users: Sequence[str]
    """The keys of pods."""


class NodeUse(Struct, gc=False):
    name: str
    rack: str
    closed: bool
    """It is cordoned, or not ready."""
    allocatable: Mapping[str, int]
    gpus: int
    pods: list[Occupant]


def occupancy(context: Context, levels: Sequence[Sequence[str]]) -> list[NodeUse]:
    """`levels` are chains of topology keys, each widest first."""
    key, (cards, shares) = _rack_key(list(context.nodes.values()), levels), _cards(context.cache)
    counted: dict[int, int] = {}  # pods share their mappings of requests

    def gpus(amounts: Mapping[str, int]) -> int:
        if id(amounts) not in counted:
            counted[id(amounts)] = sum(count for name, count in amounts.items() if is_gpu(name))
        return counted[id(amounts)]

    def occupants(node: NodeInfo) -> list[Occupant]:
        return [
            Occupant(
                uid,
                each.name,
                node.name,
                each.gang,
                each.team,
                pod.requests,
                shares.get(uid) or gpus(pod.requests),
                pod.started,
                each.end if each.end < UNKNOWN else None,
                each.end > UNKNOWN,
            )
            for uid, each in node.pods.items()
            if (pod := each.pod)
        ]

    return [
        NodeUse(
            node.name,
            node.domains.get(key, ""),
            any(taint.key in _CLOSING for taint in node.taints),
            node.allocatable,
            gpus(node.allocatable) or cards[node.name],
            occupants(node),
        )
        for node in context.nodes.values()
    ]


def devices_on(cache: Cache, node: str) -> list[DeviceUse]:
    users = _users(cache)
    return [
        DeviceUse(device.name, spec.driver, list(users.get(_id(spec, device), {}).values()))
        for spec in (each.spec for each in cache.store(kinds.RESOURCE_SLICE).values())
        for device in spec.devices
        if node == (spec.node_name or device.node_name)
    ]


def _rack_key(nodes: Sequence[NodeInfo], levels: Sequence[Sequence[str]]) -> str:
    """A key that is called rack; else the narrowest level that groups nodes."""
    keys = {key for node in nodes for key in node.domains}
    named = sorted(key for key in keys if key.rpartition("/")[2] == "rack")
    grouping = (
        key
        for chain in levels
        for key in reversed(chain)
        if key != HOSTNAME and len({node.domains.get(key) for node in nodes}) < len(nodes)
    )
    return named[0] if named else next(grouping, "")


def _cards(cache: Cache) -> tuple[Counter[str], dict[str, float]]:
    """How many GPUs DRA drivers offer on each node, and how many each pod has. Partitions count as their card."""
    users, cards = _users(cache), dict[tuple[str, str, str], set[str]]()
    for spec in (each.spec for each in cache.store(kinds.RESOURCE_SLICE).values()):
        for device in spec.devices if "gpu" in spec.driver else ():
            card = device.consumes_counters[0].counter_set if device.consumes_counters else device.name
            place = spec.node_name or device.node_name, spec.pool.name, card
            cards.setdefault(place, set()).update(users.get(_id(spec, device), ()))
    shares: dict[str, float] = {}
    for uids in cards.values():
        for uid in uids:
            shares[uid] = shares.get(uid, 0) + 1 / len(uids)
    return Counter(node for node, _, _ in cards), shares


def _users(cache: Cache) -> dict[tuple[str, str, str], dict[str, str]]:
    """For each allocated device, the keys of its pods by uid."""
    users: dict[tuple[str, str, str], dict[str, str]] = {}
    for claim in cache.store(kinds.RESOURCE_CLAIM).values():
        if allocation := claim.status.allocation:
            pods = {each.uid: f"{claim.metadata.namespace}/{each.name}" for each in claim.status.reserved_for}
            for result in (each for each in allocation.devices.results if not each.admin_access):
                users.setdefault((result.driver, result.pool, result.device), {}).update(pods)
    return users


def _id(spec: ResourceSliceSpec, device: Device) -> tuple[str, str, str]:
    return spec.driver, spec.pool.name, device.name
