"""Half-bound gangs: how to tell one after a restart, and how to release one that cannot be completed."""

import asyncio
from collections.abc import Collection

import msgspec

from kubeflux.shim.assessment import Candidate, has_reached, live_pods
from kubeflux.shim.gangs.model import Incomplete
from kubeflux.shim.reporter import Reporter
from kubeflux.shim.roster import Forming, Record, Roster
from kubeflux.shim.writes import delete_pod
from kuberuntime import kinds
from kuberuntime.api import Api
from kuberuntime.objects.core import Pod
from sidecar.annotations import PLACEMENT, Placement, read_placement

_GRACE = 15.0  # a gang whose time ran out while nobody was scheduling gets one more chance


def recover(roster: Roster, record: Record, timeout: float, now: float) -> Forming | None:
    """What an earlier process knew of this gang, if it left it half bound."""
    witnesses = _witnesses(roster, record) if record.unbound else {}
    if not witnesses:
        return None
    declared = roster.read(record)
    if not isinstance(declared, Incomplete):
        timeout = declared.timeout or timeout
    placement = next(iter(witnesses.values()))
    forming = Forming(
        placement.attempt, placement.at, max(placement.at + timeout, now + min(timeout, _GRACE))
    )
    return None if is_settled(roster, record) else forming


def is_settled(roster: Roster, record: Record) -> bool:
    """Whether a gang that was forming has reached its minimum, or has nothing bound any more."""
    if not live_pods(roster, record.pods.values()):
        return True
    declared = roster.read(record)
    return not isinstance(declared, Incomplete) and has_reached(declared.root, roster)


def missing_witness(roster: Roster, candidate: Candidate) -> tuple[Pod, Placement] | None:
    """If the unbound peers were replaced, a live member with a placement that names one of the new pods."""
    record = candidate.record
    if record.forming is None or _witnesses(roster, record):
        return None
    peers = candidate.need.floor_among({pod.uid for pod in candidate.gang.pods})[:1]
    for pod in live_pods(roster, record.pods.values()) if peers else ():
        if placement := read_placement(pod.metadata.annotations):
            return pod, msgspec.structs.replace(placement, peers=peers)
    return None


async def rewrite_placement(api: Api, pod: Pod, placement: Placement) -> None:
    change = {"uid": pod.uid, "annotations": {PLACEMENT: msgspec.json.encode(placement).decode()}}
    await api.patch(kinds.POD, pod.metadata.key, {"metadata": change}, subresource="status")


async def disband(api: Api, roster: Roster, reporter: Reporter, record: Record, why: str) -> None:
    """Delete the bound members, so that their owner starts afresh. A successor can finish what this begins."""
    last = _witnesses(roster, record)
    pods = live_pods(roster, record.pods.values())
    for pod in pods:
        reporter.event(pod, "GangReleased", why, "Releasing", warning=True)
    await _delete(api, [pod for pod in pods if pod.metadata.uid not in last])
    await _delete(api, [pod for pod in pods if pod.metadata.uid in last])


async def _delete(api: Api, pods: Collection[Pod]) -> None:
    await asyncio.gather(*(delete_pod(api, pod.metadata.key, pod.metadata.uid) for pod in pods))


def _witnesses(roster: Roster, record: Record) -> dict[str, Placement]:
    """The live members that name an unbound peer."""
    unbound = {uid for uid, pod in record.pods.items() if not roster.node_of(pod)}
    placements = (
        (pod, read_placement(pod.metadata.annotations)) for pod in live_pods(roster, record.pods.values())
    )
    return {pod.metadata.uid: each for pod, each in placements if each and unbound.intersection(each.peers)}
