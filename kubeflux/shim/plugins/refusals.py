"""Keeps a replacement off the node whose kubelet refused the pod before it."""

import asyncio
from collections.abc import Callable

from kubeflux.framework import Pod
from kubeflux.shim.draft import Draft
from kubeflux.shim.roster import Record, Roster

_REFUSALS = (
    *("OutOf", "TopologyAffinityError", "SMTAlignmentError", "UnexpectedAdmissionError"),
    *("NodeAffinity", "NodePorts", "TaintToleration", "PodOSNotSupported", "VolumeAttachmentLimitExceeded"),
)


class KubeletRefusals:
    per_shape = True

    def __init__(self, roster: Roster, duration: float, wake: Callable[[], object]) -> None:
        self._duration, self._wake = duration, wake
        self._avoided: dict[
            str, set[str]
        ] = {}  # by gang, and by owner, since a lone pod's successor is a new gang
        roster.subscribe(self._on_pod)

    def pre_filter(self, cycle: Draft, pod: Pod) -> None:
        if self._avoided:
            names = _names(cycle.candidate.record, pod)
            cycle.shape.avoid = sorted({node for name in names for node in self._avoided.get(name, ())})

    def _on_pod(self, record: Record, old: Pod | None, new: Pod | None) -> None:
        if (
            old
            and new
            and new.status.phase == "Failed"
            and not old.finished
            and new.status.reason.startswith(_REFUSALS)
        ):
            for name in _names(record, new):
                self.avoid(name, new.spec.node_name, self._duration)

    def avoid(self, name: str, node: str, seconds: float) -> None:
        self._avoided.setdefault(name, set()).add(node)
        asyncio.get_running_loop().call_later(seconds, self._forgive, name, node)

    def _forgive(self, name: str, node: str) -> None:
        self._avoided.get(name, set()).discard(node)
        if not self._avoided.get(name):
            self._avoided.pop(name, None)
        self._wake()


def _names(record: Record, pod: Pod) -> list[str]:
    owner = pod.metadata.controller
    return [record.key, owner.uid] if owner else [record.key]
