"""What we write on a pod just before we delete it."""

import msgspec

from kubeflux.shim.cache import PREEMPTED
from kuberuntime.objects.core import Pod
from sidecar.api.annotations import DISRUPTED_BY, DISRUPTION


class Mark(msgspec.Struct, omit_defaults=True):
    """Later versions only add fields."""

    v: int
    by: str
    """The process."""
    whole: bool = False
    """All of the pod's gang goes."""
    untracked: bool = False
    """The mark took the Job controller's finalizer off."""


def read_mark(pod: Pod) -> Mark | None:
    """None also for text that is not ours."""
    text = pod.metadata.annotations.get(DISRUPTION)
    try:
        return None if text is None else msgspec.json.decode(text, type=Mark)
    except (msgspec.DecodeError, RecursionError):
        return None


def is_preempted(pod: Pod) -> bool:
    return any((each.reason, each.status) == (PREEMPTED, "True") for each in pod.status.conditions)


def goes_whole(pod: Pod) -> bool:
    """Whether all of its gang is being deleted, so that no new member may count on it."""
    return DISRUPTED_BY in pod.metadata.labels and (mark := read_mark(pod)) is not None and mark.whole
