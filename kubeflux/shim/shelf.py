"""Keeps most finished pods of a long Job out of its gang, so that they cost nothing when the gang is read.

Once as many have succeeded as the Job runs at a time, its minimum is met, and further ones change no decision.
"""

from collections import Counter
from collections.abc import Callable

from kubeflux.workloads.owner_kind import Owner
from kubeflux.workloads.succeeded import counted_by_owner, has_succeeded
from kuberuntime.objects.core import Pod
from sidecar.api.ids import GangId


class Shelf:
    def __init__(self, owner_of: Callable[[Pod], Owner | None]) -> None:
        self._owner_of = owner_of
        self._pods: dict[str, dict[str, Pod]] = {}  # by the Job's uid, like the next two
        self._in_gang: Counter[str] = Counter()
        self.succeeded: Counter[str] = Counter()
        """Of the pods that are on the shelf."""

    def takes(self, gang: GangId, pod: Pod) -> bool:
        """Otherwise the pod joins the gang."""
        if not (uid := _job_of_finished(gang, pod)):
            return False
        job = self._owner_of(pod)
        if job is None or job.uid != uid or self._in_gang[uid] < max(job.size, 1):
            _add(self._in_gang, uid, has_succeeded(pod))
            return False
        self._pods.setdefault(uid, {})[pod.uid] = pod
        _add(self.succeeded, uid, has_succeeded(pod))
        return True

    def left(self, gang: GangId, pod: Pod) -> None:
        if uid := _job_of_finished(gang, pod):
            _add(self._in_gang, uid, -has_succeeded(pod))

    def remove(self, pod: Pod) -> bool:
        """Whether it was on the shelf."""
        owner = pod.metadata.controller if self._pods else None
        if owner is None or self._pods.get(owner.uid, {}).pop(pod.uid, None) is None:
            return False
        _add(self.succeeded, owner.uid, -has_succeeded(pod))
        if not self._pods[owner.uid]:
            del self._pods[owner.uid]
        return True

    def successor_of(self, gone: Pod) -> Pod | None:
        """Takes out a pod to count in the place of one that has left its gang."""
        owner = gone.metadata.controller
        if not (owner and has_succeeded(gone) and self.succeeded[owner.uid]):
            return None
        pod = next(filter(has_succeeded, reversed(self._pods[owner.uid].values())))
        self.remove(pod)
        return pod

    def empty(self, job_uid: str) -> list[Pod]:
        self.succeeded.pop(job_uid, None)
        return list(self._pods.pop(job_uid, {}).values())


def _job_of_finished(gang: GangId, pod: Pod) -> str:
    owner = pod.metadata.controller if pod.finished and gang.kind == "Job" else None
    return owner.uid if owner and counted_by_owner(pod) else ""


def _add(counts: Counter[str], key: str, step: int) -> None:
    counts[key] += step
    if not counts[key]:
        del counts[key]
