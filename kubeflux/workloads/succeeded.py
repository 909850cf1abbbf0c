"""Which members have succeeded. They count towards the gang's minimum, even once their pods are collected.

A Job counts its own. For other pods we keep the names, in memory and on the members that carry on.
"""

from collections import Counter
from collections.abc import Mapping, Sequence

import msgspec

from kubeflux.workloads.model import Declaration
from kubeflux.workloads.owners import Owners
from kuberuntime.objects.core import Pod
from sidecar.api.annotations import COLLECTED

_VERSION = 1
_REMEMBERED = 1000  # names, so that they fit in an annotation


class _Collected(msgspec.Struct):
    v: int
    members: dict[str, str]
    """The role of each, by its pod's name."""


def has_succeeded(pod: Pod) -> bool:
    """A pod that is being deleted may have exited 0 only because it was told to stop.

    If it succeeded first, it is among the collected.
    """
    return pod.status.phase == "Succeeded" and not pod.metadata.deletion_timestamp


def carries_on(pod: Pod) -> bool:
    """Whether this member keeps the gang's run going. After the last such member, new pods are a new run."""
    return pod.status.phase != "Succeeded" and not pod.metadata.deletion_timestamp


def counted_by_owner(pod: Pod) -> bool:
    owner = pod.metadata.controller
    return owner is not None and (owner.api_version, owner.kind) == ("batch/v1", "Job")


def noted_on(pod: Pod) -> dict[str, str]:
    """Empty also for text that is not ours. Later versions only add fields, so they are read too."""
    text = pod.metadata.annotations.get(COLLECTED)
    try:
        return msgspec.json.decode(text, type=_Collected).members if text else {}
    except (msgspec.DecodeError, RecursionError):
        return {}


def note(collected: Mapping[str, str]) -> str:
    return msgspec.json.encode(_Collected(_VERSION, dict(collected))).decode()


def remember(collected: dict[str, str], more: Mapping[str, str]) -> None:
    collected.update(more)
    while len(collected) > _REMEMBERED:
        del collected[next(iter(collected))]


def excuse_collected(
    declared: Declaration, pods: Sequence[Pod], owners: Owners, collected: Mapping[str, str]
) -> None:
    """Lower each minimum by the members that have gone and will not be made again."""
    remade = {pod.metadata.name for pod in pods if not pod.metadata.deletion_timestamp} if collected else ()
    gone = Counter(role for name, role in collected.items() if name not in remade)
    declared.collected = gone.total()
    shown = Counter(owner.uid for pod in pods if has_succeeded(pod) and (owner := pod.metadata.controller))
    for job in owners.jobs_of(pods):
        succeeded = max(job.succeeded - shown[job.uid] - owners.unread_successes.get(job.uid, 0), 0)
        declared.collected += succeeded
        gone[job.task] += succeeded + job.given_up
    if total := gone.total():
        root = declared.root
        root.minimum = max(root.minimum - total, min(root.minimum, 1))
        for role in root.roles:
            role.minimum = max(role.minimum - gone[role.name], 0)
