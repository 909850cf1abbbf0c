"""Tells a half-bound gang from its pods alone, so that a successor can."""

from collections.abc import Callable

from msgspec.structs import replace

from kubeflux.shim.cache import GangCache, GangInfo
from kubeflux.shim.lifecycle import PartialBind
from kubeflux.shim.needs import Candidate, live_pods
from kubeflux.workloads.model import Incomplete, Role
from kubeflux.workloads.succeeded import has_succeeded
from kuberuntime.objects.core import Pod
from kuberuntime.objects.meta import parse_time
from sidecar.api.annotations import Placement, read_placement

_GRACE = 15.0  # a gang whose time ran out while nobody was scheduling gets one more chance


def recover(gangs: GangCache, info: GangInfo, timeout: float, now: float) -> PartialBind | None:
    """What an earlier process knew of this gang, if it left it half bound."""
    witnesses = witnesses_of(gangs, info) if info.unbound else {}
    if not witnesses:
        return None
    declared, placement = gangs.read(info), next(iter(witnesses.values()))

    def bound_in_original_attempt(pod: Pod) -> bool:
        """Count members that have since ended, because the gang may have been whole while they ran.

        Skip pods made after the attempt began, or a member and its replacement would count twice.
        """
        own, made = read_placement(pod.metadata.annotations), pod.metadata.creation_timestamp
        return bool(own and own.attempt == placement.attempt and made and parse_time(made) <= own.at)

    if not isinstance(declared, Incomplete):
        if is_settled(gangs, info) or has_minimum(declared.root, bound_in_original_attempt):
            return None
        timeout = declared.timeout or timeout
    return PartialBind(
        placement.attempt, placement.at, max(placement.at + timeout, now + min(timeout, _GRACE))
    )


def is_settled(gangs: GangCache, info: GangInfo) -> bool:
    """Whether a half-bound gang has its minimum now, or has nothing bound any more."""
    live = {pod.uid for pod in live_pods(gangs, info.pods.values())}
    if not live:
        return True
    declared = gangs.read(info)
    return not isinstance(declared, Incomplete) and has_minimum(
        declared.root, lambda pod: pod.uid in live or has_succeeded(pod)
    )


def has_minimum(role: Role, counts: Callable[[Pod], bool]) -> bool:
    enough = sum(map(counts, role.all_pods())) >= role.minimum
    return enough and all(has_minimum(each, counts) for each in role.roles)


def amendments(gangs: GangCache, candidate: Candidate) -> list[tuple[Pod, Placement]]:
    """Placements to rewrite, so that a member names an unbound peer if and only if the gang is half bound.

    Its unbound peers may have been replaced, or other pods may have completed it.
    """
    info = candidate.info
    witnesses = witnesses_of(gangs, info) if candidate.need.beside else {}
    if info.life.partial is None:
        return [(info.pods[uid], replace(each, peers=[])) for uid, each in witnesses.items()]
    peers = candidate.need.minimum_among({pod.uid for pod in candidate.gang.pods})[:1]
    for pod in live_pods(gangs, info.pods.values()) if peers and not witnesses else ():
        if placement := read_placement(pod.metadata.annotations):
            return [(pod, replace(placement, peers=peers))]
    return []


def witnesses_of(gangs: GangCache, info: GangInfo) -> dict[str, Placement]:
    """The live members that name an unbound peer."""
    unbound = {uid for uid, pod in info.pods.items() if not gangs.node_of(pod)}
    placements = (
        (pod, read_placement(pod.metadata.annotations)) for pod in live_pods(gangs, info.pods.values())
    )
    return {pod.metadata.uid: each for pod, each in placements if each and unbound.intersection(each.peers)}
