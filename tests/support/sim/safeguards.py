"""Each safeguard of the promises, with a way to take it out, and the stress that shows it missing."""

from dataclasses import replace
from typing import NamedTuple
from unittest.mock import patch

from kubeflux.shim.needs import live_pods
from kubeflux.shim.writes import persist
from kuberuntime import kinds
from sidecar.api.annotations import read_placement
from sidecar.facets.numa.account import Account
from tests.support.sim.faults import broken_promises
from tests.support.sim.hardware import Claims, StaleNuma, Volumes
from tests.support.sim.network import Fate
from tests.support.sim.stress import Stress, Workload, binding, marking, matching, taking_room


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
    stress: Stress

    def is_missed(self, seed):
        """Whether a promise breaks without it. A crash does not count, since the stand-in may be at fault."""
        with patch(self.target, self.stand_in):
            broken = broken_promises(seed, self.stress)
        return bool(broken) and not any(each.startswith("crashed") for each in broken)


_CONTESTED = Workload(share_refused=0, gpus=(2, 3), priorities=(0,), run_times=(3,))
_CLAIMS, _VOLUMES = replace(_CONTESTED, hardware=Claims), replace(_CONTESTED, hardware=Volumes)
_LONG = replace(_CONTESTED, gangs=2, sizes=(2, 3), gpus=(2,), run_times=(1000,))
_REFUSED = replace(_CONTESTED, gangs=2, share_refused=1, sizes=(2, 3), gpus=(1,))

SEEDS = range(3)
"""Under its stress, nearly any seed shows a safeguard missing."""

SAFEGUARDS = {
    "a new session restates the binds in doubt": Safeguard(
        "kubeflux.shim.session.Session._restated",
        lambda _: [],
        Stress(_CONTESTED, binding, Fate.SLOW, ("kill_sidecar", "send_rivals")),
    ),
    "a bind in doubt is fenced before its room is released": Safeguard(
        "kubeflux.shim.binding_cycle.fence",
        _read_only,
        Stress(_CONTESTED, binding, Fate.IN_DOUBT, ("send_rivals",), after=0),
    ),
    "a dead shim's binds are fenced": Safeguard(
        "kubeflux.shim.recovery.fence",
        _read_only,
        Stress(_CONTESTED, binding, Fate.SLOW, ("kill_shim", "send_rivals")),
    ),
    "calls of an old session are refused": Safeguard(
        "sidecar.sessions.Sessions.check",
        lambda *_: None,
        Stress(replace(_CONTESTED, gangs=1), matching, Fate.IN_DOUBT, ("withdraw_waiting_gangs",), after=0),
    ),
    "a consistent read comes first": Safeguard(
        "kubeflux.sim.apiserver.Watches.catch_up",
        _nothing,
        Stress(_CONTESTED, binding, None, ("kill_shim", "send_rivals"), lagging="sidecar"),
    ),
    "a slot outlives its node": Safeguard(
        "sidecar.state.allocations.Allocations.may_be_bound",
        lambda *_: False,
        Stress(_CONTESTED, binding, Fate.SLOW, ("replace_its_node", "send_rivals")),
    ),
    "a half-bound gang is found after a restart": Safeguard(
        "kubeflux.shim.recovery.recover",
        lambda *_: None,
        Stress(_REFUSED, binding, None, ("kill_shim",), after=5),
    ),
    "a half-bound gang is released at its deadline": Safeguard(
        "kubeflux.shim.roll_back.PartialBindWriter._delete_members", _nothing, Stress(_REFUSED)
    ),
    "a gang that ran is told from a half-bound one": Safeguard(
        "kubeflux.shim.partial_bind.witnesses_of",
        _any_live_member,
        Stress(_LONG, binding, None, ("lose_its_pod", "kill_shim"), after=2),
    ),
    "the slot of a pod that has gone is released": Safeguard(
        "kubeflux.shim.binding.Binder._on_pod",
        lambda *_: None,
        Stress(_CONTESTED, binding, None, ("lose_its_pod",), lagging="sidecar"),
    ),
    "a write in doubt to a claim or a volume is fenced before its room is released": Safeguard(
        "kubeflux.shim.writes.RoomWrites.fence",
        _nothing,
        Stress(_VOLUMES, taking_room, Fate.IN_DOUBT, ("send_rivals",), after=0),
    ),
    "a dead shim's allocations are fenced": Safeguard(
        "kubeflux.shim.plugins.devices.DynamicResources._undo",
        _nothing,
        Stress(_CLAIMS, taking_room, Fate.SLOW, ("kill_shim", "send_rivals")),
    ),
    "a dead shim's writes to volumes are fenced": Safeguard(
        "kubeflux.shim.plugins.volumes.fence_version",
        _unchanged,
        Stress(_VOLUMES, taking_room, Fate.SLOW, ("kill_shim", "withdraw_waiting_gangs")),
    ),
    "a restart keeps the zones that a stale report lacks": Safeguard(
        "sidecar.facets.numa.account.Account.begin",
        Account.trust,
        Stress(
            replace(_LONG, hardware=StaleNuma, gangs=14, sizes=(1,)),
            binding,
            None,
            ("kill_sidecar",),
            after=14,
        ),
    ),
    "a Job does not count the pods that we delete": Safeguard(
        "kubeflux.shim.disruption._TRACKING", "", Stress(replace(_REFUSED, share_of_jobs=1))
    ),
    "a successor finishes a preemption": Safeguard(
        "kubeflux.shim.disruption.Disruptor._finish_gang",
        _nothing,
        Stress(
            replace(_LONG, gangs=2, sizes=(3,), gpus=(3,), newest_first=True),
            marking,
            None,
            ("kill_shim", "withdraw_waiting_gangs"),
            after=0,
        ),
    ),
}
