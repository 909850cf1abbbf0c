"""A kind whose operator makes pods in several roles, some of them only once others run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace as amend
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from kubeflux.workloads.owner_kind import Owner, OwnerKind, PodSet
from kuberuntime.cache import Cache
from kuberuntime.objects.core import Pod
from kuberuntime.objects.meta import Object
from sidecar.api.annotations import REQUIRED_TOPOLOGY

T = TypeVar("T", bound=Object)


class Seat(NamedTuple):
    """A member's place in its gang."""

    role: str
    replica: int = 0
    """Which of the role's alike Jobs it is in."""
    number: int | None = None


class OperatorKind(OwnerKind[T]):
    """Its `Owner` keeps the templates, from which stand-ins are made."""

    name_label = ""
    """The label by which its pods name it, where a pod stands in their chain of owners."""
    shared_labels: tuple[str, ...] = ()
    """Those that all the pods of a gang have alike, and that cannot be foreseen."""
    essential: tuple[str, ...] = ()
    """The roles that even a gang with a lowered minimum needs."""
    maker: str | None = None
    """The role whose pod makes all the others. They never wait for it: if it is not in their gang, it runs outside."""
    ranks_across_roles = False
    exclusive_as_a_whole = False
    """An exclusive domain is for all its roles together, and not one for each."""
    left_to_its_jobs: tuple[str, ...] = ()
    """The annotations that, on one of its Jobs or their pods, are about that Job alone."""
    delegates = False
    """The owner below it says which pods there are."""

    def is_member(self, labels: Mapping[str, str]) -> bool:
        """False for a pod that its operator runs apart from the gang."""
        return True

    def seat(self, labels: Mapping[str, str]) -> Seat:
        return Seat(labels.get(self.role_label, ""))

    def seat_labels(self, owner: Owner, seat: Seat, gang: int = 0) -> dict[str, str]:
        """Those that the operator gives a pod."""
        return {self.role_label: seat.role}

    def stated_minimum(self, obj: T) -> int | None:
        return None

    def gangs(self, obj: T) -> int:
        """How many it makes, each of all its pod sets."""
        return 1

    def gang_name(self, name: str, labels: Mapping[str, str]) -> str:
        return name

    def sets_for(self, owner: Owner, pod: Pod) -> Sequence[PodSet]:
        """Those of this pod's gang."""
        return owner.sets

    def current(self, owner: Owner, pods: Sequence[Pod], of: Callable[[Pod], Owner | None]) -> Sequence[Pod]:
        """Without those from before a restart. `of` gives a pod's controller."""
        return pods

    def is_current(self, job: Owner, pod: Pod) -> bool:
        """Whether one of its Jobs is of the same attempt as the pod."""
        return True

    def delegate(self, obj: T, cache: Cache) -> Object:
        """The object that its operator would make below it."""
        raise NotImplementedError

    def owner(self, obj: T) -> Owner:
        sets = tuple(self.pod_sets(obj))
        return replace(super().owner(obj), sets=sets, minimum=self.stated_minimum(obj))

    def foreseen(self, obj: T) -> Sequence[PodSet]:
        """One job, but for Jobs that ask for their own domains. Stages other than the largest have no pods."""
        running = {each.role for each in largest_stage(self.pod_sets(obj))}
        whole = obj.metadata.annotations.keys() & self.left_to_its_jobs
        return [
            amend(
                as_job(each, each.role) if each.is_placed_apart and not whole else amend(each, replicas=1),
                count=each.count if each.role in running else 0,
            )
            for each in super().foreseen(obj)
            if self.can_label(each)
        ]

    def can_label(self, pods: PodSet) -> bool:
        """Whether these pods can be made to use a hold."""
        return bool(pods.path)


def as_job(pods: PodSet, job: str) -> PodSet:
    """Each replica is a gang of its own, in one domain if it takes one."""
    meta = pods.template.metadata
    level = {REQUIRED_TOPOLOGY: pods.exclusive} if pods.exclusive else {}
    template = replace(pods.template, metadata=replace(meta, annotations=level | meta.annotations))
    return amend(pods, job=job, template=template)


def largest_stage(sets: Sequence[PodSet]) -> list[PodSet]:
    """The most pods that run at once; of equals, the later."""
    stages = [
        [each for each in sets if each.after <= done and each.role not in done]
        for done in dict.fromkeys(each.after for each in reversed(sets))
    ]
    return max(stages, key=lambda stage: sum(each.count for each in stage), default=[])


def number(labels: Mapping[str, str], key: str) -> int | None:
    text = labels.get(key, "")
    return int(text) if len(text) < 19 and text.isascii() and text.isdigit() else None
