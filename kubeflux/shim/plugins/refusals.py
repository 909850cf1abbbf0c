"""Keeps a replacement off the node whose kubelet refused the pod before it, and tells it why."""

import asyncio
from collections.abc import Callable

from kubeflux.framework import Pod, Status
from kubeflux.shim.cache import GangCache, GangInfo
from kubeflux.shim.cycle import CycleState
from sidecar.api.annotations import read_placement
from sidecar.api.ids import GangId

_REFUSALS = (
    *("OutOf", "TopologyAffinityError", "SMTAlignmentError", "UnexpectedAdmissionError"),
    *("NodeAffinity", "NodePorts", "TaintToleration", "PodOSNotSupported", "VolumeAttachmentLimitExceeded"),
    *("NodeShutdown", "SysctlForbidden", "AppArmor"),
)
_LONGEST_DETAIL = 200


class KubeletRefusals:
    per_shape = True

    def __init__(
        self, gangs: GangCache, duration: float, wake: Callable[[], object], clock: Callable[[], float]
    ) -> None:
        self._duration, self._wake, self._clock = duration, wake, clock
        # By gang, and by owner, since a lone pod's successor is a new gang.
        self._avoided: dict[GangId | str, dict[str, str]] = {}  # each node with what its kubelet said
        self.edition = 0
        for info in gangs.by_id.values():
            for pod in info.pods.values():
                self._on_pod(info, None, pod)
        gangs.subscribe(self._on_pod)

    def pre_filter(self, cycle: CycleState, pod: Pod) -> None:
        if self._avoided:
            names = _names(cycle.candidate.info, pod)
            cycle.shape.avoid = sorted({node for name in names for node in self._avoided.get(name, ())})

    def post_filter(self, cycle: CycleState, why: Status) -> None:
        info = cycle.candidate.info
        names = (
            {name: None for pod in info.pods.values() for name in _names(info, pod)} if self._avoided else {}
        )
        if said := [text for name in names for text in self._avoided.get(name, {}).values() if text]:
            cycle.refused.message += f"; {said[-1]}"

    def _on_pod(self, info: GangInfo, old: Pod | None, new: Pod | None) -> None:
        if new is None or new.status.phase != "Failed" or (old and old.finished):
            return
        reason, never_ran = new.status.reason, old is not None and old.status.phase == "Pending"
        if not (reason.startswith(_REFUSALS) or (never_ran and reason not in ("", "DeadlineExceeded"))):
            return
        seconds = self._duration
        if old is None:  # it failed before we looked, and so soon after its bind
            placement = read_placement(new.metadata.annotations)
            seconds += (placement.at if placement else 0) - self._clock()
        said = f"the kubelet of {new.spec.node_name} refused pod {new.metadata.name} with {reason}"
        if detail := new.status.message.removeprefix("Pod was rejected: ")[:_LONGEST_DETAIL]:
            said += f" ({detail})"
        for name in _names(info, new) if seconds > 0 else ():
            self.avoid(name, new.spec.node_name, min(seconds, self._duration), said)

    def avoid(self, name: GangId | str, node: str, seconds: float, said: str = "") -> None:
        self._avoided.setdefault(name, {})[node] = said
        self.edition += 1
        asyncio.get_running_loop().call_later(seconds, self._forgive, name, node)

    def _forgive(self, name: GangId | str, node: str) -> None:
        self._avoided.get(name, {}).pop(node, None)
        self.edition += 1
        if not self._avoided.get(name):
            self._avoided.pop(name, None)
        self._wake()


def _names(info: GangInfo, pod: Pod) -> list[GangId | str]:
    owner = pod.metadata.controller
    return [info.id, owner.uid] if owner else [info.id]
