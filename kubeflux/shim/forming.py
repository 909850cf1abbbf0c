"""Half-bound gangs: how to tell one after a restart, and how to release one that cannot be completed."""

import asyncio
from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from kubeflux.shim.assessment import Candidate, live_pods
from kubeflux.shim.gangs.model import Incomplete, Role
from kubeflux.shim.reporter import Reporter
from kubeflux.shim.roster import Forming, Record, Roster
from kubeflux.shim.writes import release_pod
from kuberuntime import kinds
from kuberuntime.api import Api
from kuberuntime.objects.core import Pod
from kuberuntime.objects.meta import parse_time
from sidecar.annotations import PLACEMENT, Placement, read_placement

_GRACE = 15.0  # a gang whose time ran out while nobody was scheduling gets one more chance


def recover(roster: Roster, record: Record, timeout: float, now: float) -> Forming | None:
    """What an earlier process knew of this gang, if it left it half bound."""
    witnesses = _witnesses(roster, record) if record.unbound else {}
    if not witnesses:
        return None
    declared, placement = roster.read(record), next(iter(witnesses.values()))

    def was_there(pod: Pod) -> bool:
        """Ended members count, since others may have completed the gang; so their replacements must not."""
        own, made = read_placement(pod.metadata.annotations), pod.metadata.creation_timestamp
        return bool(own and own.attempt == placement.attempt and made and parse_time(made) <= own.at)

    if not isinstance(declared, Incomplete):
        if is_settled(roster, record) or _has_minimum(declared.root, was_there):
            return None
        timeout = declared.timeout or timeout
    return Forming(placement.attempt, placement.at, max(placement.at + timeout, now + min(timeout, _GRACE)))


def is_settled(roster: Roster, record: Record) -> bool:
    """Whether a gang that was forming has its minimum now, or has nothing bound any more."""
    live = {pod.uid for pod in live_pods(roster, record.pods.values())}
    if not live:
        return True
    declared = roster.read(record)
    return not isinstance(declared, Incomplete) and _has_minimum(
        declared.root, lambda pod: pod.uid in live or pod.status.phase == "Succeeded"
    )


def _has_minimum(role: Role, counts: Callable[[Pod], bool]) -> bool:
    enough = sum(map(counts, role.all_pods())) >= role.minimum
    return enough and all(_has_minimum(each, counts) for each in role.roles)


def amendments(roster: Roster, candidate: Candidate) -> list[tuple[Pod, Placement]]:
    """Placements to rewrite, so that a member names an unbound peer if and only if the gang is forming.

    Its unbound peers may have been replaced, or other pods may have completed it.
    """
    record = candidate.record
    witnesses = _witnesses(roster, record) if candidate.need.beside else {}
    if record.forming is None:
        return [(record.pods[uid], replace(each, peers=[])) for uid, each in witnesses.items()]
    peers = candidate.need.floor_among({pod.uid for pod in candidate.gang.pods})[:1]
    for pod in live_pods(roster, record.pods.values()) if peers and not witnesses else ():
        if placement := read_placement(pod.metadata.annotations):
            return [(pod, replace(placement, peers=peers))]
    return []


async def rewrite_placement(api: Api, pod: Pod, placement: Placement) -> None:
    change = {"uid": pod.uid, "annotations": {PLACEMENT: msgspec.json.encode(placement).decode()}}
    await api.patch(kinds.POD, pod.metadata.key, {"metadata": change}, subresource="status")


async def disband(api: Api, roster: Roster, reporter: Reporter, record: Record, why: str) -> bool:
    """Delete the bound members, so that their owner starts afresh. False if the server refused to delete one.

    Those that show it to be half bound go last, so that a successor can finish what this begins.
    """

    async def release(pod: Pod) -> bool:
        """The Event follows the delete: if we die before that, a successor may yet complete the gang."""
        if deleted := await release_pod(api, pod.metadata.key, pod.uid):
            reporter.event(pod, "GangReleased", why, "Releasing", warning=True)
        return deleted

    last = _witnesses(roster, record)
    pods = live_pods(roster, record.pods.values())
    others_gone = all(await asyncio.gather(*(release(pod) for pod in pods if pod.uid not in last)))
    return others_gone and all(await asyncio.gather(*(release(pod) for pod in pods if pod.uid in last)))


def _witnesses(roster: Roster, record: Record) -> dict[str, Placement]:
    """The live members that name an unbound peer."""
    unbound = {uid for uid, pod in record.pods.items() if not roster.node_of(pod)}
    placements = (
        (pod, read_placement(pod.metadata.annotations)) for pod in live_pods(roster, record.pods.values())
    )
    return {pod.metadata.uid: each for pod, each in placements if each and unbound.intersection(each.peers)}
