"""Each safeguard of the promises, with a way to take it out."""

from typing import NamedTuple

from kubeflux.shim.needs import live_pods
from kubeflux.shim.writes import persist
from kuberuntime import kinds
from sidecar.api.annotations import read_placement
from sidecar.facets.numa.account import Account


async def _nothing(*_):
    return True


async def _read_only(api, key, uid, version=None, bound=False):
    """A fence that looks at the pod and does not change it."""
    return await persist("read", lambda: api.get(kinds.POD, key))


def _any_live_member(gang_cache, info):
    """Witnesses that do not ask whether the gang once had its minimum."""
    pods = live_pods(gang_cache, info.pods.values())
    return {pod.uid: placement for pod in pods if (placement := read_placement(pod.metadata.annotations))}


async def _unchanged(api, kind, meta):
    """The same for a claim or a volume."""
    return await persist("read", lambda: api.get(kind, meta.key))


class Safeguard(NamedTuple):
    target: str
    stand_in: object
    seed: int
    """Tried first, and names the cluster. It drifts with the shim's timing; hack/simulate.py prints a fresh one."""


SAFEGUARDS = {
    "a new session restates the binds in doubt": Safeguard(
        "kubeflux.shim.session.Session._restated", lambda _: [], 16
    ),
    "a bind in doubt is fenced before its room is released": Safeguard(
        "kubeflux.shim.binding_cycle.fence", _read_only, 25
    ),
    "a dead shim's binds are fenced": Safeguard("kubeflux.shim.recovery.fence", _read_only, 0),
    "calls of an old session are refused": Safeguard("sidecar.engine.Engine.check", lambda *_: None, 72),
    "a consistent read comes first": Safeguard("kubeflux.sim.apiserver.Watches.catch_up", _nothing, 600),
    "a slot outlives its node": Safeguard(
        "sidecar.state.allocations.Allocations.may_be_bound", lambda *_: False, 432
    ),
    "a half-bound gang is found after a restart": Safeguard(
        "kubeflux.shim.recovery.recover", lambda *_: None, 24
    ),
    "a half-bound gang is released at its deadline": Safeguard(
        "kubeflux.shim.roll_back.PartialBindWriter._delete_members", _nothing, 6
    ),
    "a gang that ran is told from a half-bound one": Safeguard(
        "kubeflux.shim.partial_bind.witnesses_of", _any_live_member, 69
    ),
    "the slot of a pod that has gone is released": Safeguard(
        "kubeflux.shim.binding.Binder._on_pod", lambda *_: None, 42
    ),
    "a write in doubt to a claim or a volume is fenced before its room is released": Safeguard(
        "kubeflux.shim.writes.RoomWrites.fence", _nothing, 23
    ),
    "a dead shim's allocations are fenced": Safeguard(
        "kubeflux.shim.plugins.devices.DynamicResources._undo", _nothing, 154
    ),
    "a dead shim's writes to volumes are fenced": Safeguard(
        "kubeflux.shim.plugins.volumes.fence_version", _unchanged, 167
    ),
    "a restart keeps the zones that a stale report lacks": Safeguard(
        "sidecar.facets.numa.account.Account.begin", Account.trust, 75
    ),
    "a Job does not count the pods that we delete": Safeguard("kubeflux.shim.disruption._TRACKING", "", 62),
    "a successor finishes a preemption": Safeguard(
        "kubeflux.shim.disruption.Disruptor._finish_gang", _nothing, 98
    ),
}
