"""Half-bound gangs: how to tell one after a restart, and how to release one that cannot be completed."""

from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from kubeflux.shim.cache import GangCache, GangInfo, PartialBind
from kubeflux.shim.disruption import Disruptor, Target, preempted, released
from kubeflux.shim.marks import is_preempted, read_mark
from kubeflux.shim.needs import Candidate, live_pods
from kubeflux.workloads.model import Incomplete, Role
from kubeflux.workloads.succeeded import has_succeeded
from kuberuntime import kinds
from kuberuntime.api import Api
from kuberuntime.objects.core import Pod
from kuberuntime.objects.meta import parse_time
from sidecar.api.annotations import PLACEMENT, Placement, read_placement

_GRACE = 15.0  # a gang whose time ran out while nobody was scheduling gets one more chance


def recover(gang_cache: GangCache, info: GangInfo, timeout: float, now: float) -> PartialBind | None:
    """What an earlier process knew of this gang, if it left it half bound."""
    witnesses = _witnesses(gang_cache, info) if info.unbound else {}
    if not witnesses:
        return None
    declared, placement = gang_cache.read(info), next(iter(witnesses.values()))

    def was_there(pod: Pod) -> bool:
        """Ended members count, since others may have completed the gang; so their replacements must not."""
        own, made = read_placement(pod.metadata.annotations), pod.metadata.creation_timestamp
        return bool(own and own.attempt == placement.attempt and made and parse_time(made) <= own.at)

    if not isinstance(declared, Incomplete):
        if is_settled(gang_cache, info) or _has_minimum(declared.root, was_there):
            return None
        timeout = declared.timeout or timeout
    return PartialBind(
        placement.attempt, placement.at, max(placement.at + timeout, now + min(timeout, _GRACE))
    )


def is_settled(gang_cache: GangCache, info: GangInfo) -> bool:
    """Whether a gang that was forming has its minimum now, or has nothing bound any more."""
    live = {pod.uid for pod in live_pods(gang_cache, info.pods.values())}
    if not live:
        return True
    declared = gang_cache.read(info)
    return not isinstance(declared, Incomplete) and _has_minimum(
        declared.root, lambda pod: pod.uid in live or has_succeeded(pod)
    )


def _has_minimum(role: Role, counts: Callable[[Pod], bool]) -> bool:
    enough = sum(map(counts, role.all_pods())) >= role.minimum
    return enough and all(_has_minimum(each, counts) for each in role.roles)


def amendments(gang_cache: GangCache, candidate: Candidate) -> list[tuple[Pod, Placement]]:
    """Placements to rewrite, so that a member names an unbound peer if and only if the gang is forming.

    Its unbound peers may have been replaced, or other pods may have completed it.
    """
    info = candidate.info
    witnesses = _witnesses(gang_cache, info) if candidate.need.beside else {}
    if info.forming is None:
        return [(info.pods[uid], replace(each, peers=[])) for uid, each in witnesses.items()]
    peers = candidate.need.minimum_among({pod.uid for pod in candidate.gang.pods})[:1]
    for pod in live_pods(gang_cache, info.pods.values()) if peers and not witnesses else ():
        if placement := read_placement(pod.metadata.annotations):
            return [(pod, replace(placement, peers=peers))]
    return []


async def rewrite_placement(api: Api, pod: Pod, placement: Placement) -> None:
    change = {"uid": pod.uid, "annotations": {PLACEMENT: msgspec.json.encode(placement).decode()}}
    await api.patch(kinds.POD, pod.metadata.key, {"metadata": change}, subresource="status")


async def roll_back(disruptor: Disruptor, gang_cache: GangCache, info: GangInfo, why: str) -> bool:
    """Delete the bound members, so that their owner starts afresh. False if the server refused to delete one.

    Those that show it to be half bound go last, so that a successor can finish what this begins.
    """
    last = _witnesses(gang_cache, info)
    targets = [Target(pod.metadata.key, pod.uid) for pod in live_pods(gang_cache, info.pods.values())]
    for batch in (
        [each for each in targets if each.uid not in last],
        [each for each in targets if each.uid in last],
    ):
        if await disruptor.delete_any(batch, released(why)):
            return False
    return True


async def finish_preemption(disruptor: Disruptor, gang_cache: GangCache, info: GangInfo) -> None:
    """For victims that have the condition and no mark, as the first release left them."""
    live = live_pods(gang_cache, info.pods.values())
    doomed = {pod.uid for pod in live if is_preempted(pod) and not read_mark(pod)}
    if doomed:
        declared, rest = gang_cache.read(info), {pod.uid for pod in live} - doomed
        whole = isinstance(declared, Incomplete) or not _has_minimum(
            declared.root, lambda pod: pod.uid in rest
        )
        targets = [Target(pod.metadata.key, pod.uid, whole) for pod in live if whole or pod.uid in doomed]
        await disruptor.delete_any(targets, preempted("Preempted on node {node}"))


def _witnesses(gang_cache: GangCache, info: GangInfo) -> dict[str, Placement]:
    """The live members that name an unbound peer."""
    unbound = {uid for uid, pod in info.pods.items() if not gang_cache.node_of(pod)}
    placements = (
        (pod, read_placement(pod.metadata.annotations)) for pod in live_pods(gang_cache, info.pods.values())
    )
    return {pod.metadata.uid: each for pod, each in placements if each and unbound.intersection(each.peers)}
