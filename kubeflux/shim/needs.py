"""What a gang needs now, given which of its members are bound, waiting or missing."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from kubeflux.framework import Gang
from kubeflux.shim.cache import GangCache, GangInfo
from kubeflux.shim.marks import goes_whole
from kubeflux.workloads.model import Declaration, Incomplete, Role
from kubeflux.workloads.succeeded import has_succeeded
from kuberuntime.objects.core import Pod
from kuberuntime.objects.meta import parse_time
from kuberuntime.pod_resources import pod_requests
from sidecar.api.annotations import EXPECTED_RUNTIME, TEAM, duration_in
from sidecar.api.phrases import counted
from sidecar.api.runtime import run_limit
from sidecar.api.teams import KAI_QUEUE, NO_TEAM, queue_named_by
from sidecar.api.wire import Part, Shape


@dataclass(slots=True)
class Need:
    """A role, reduced to what is still to be placed."""

    role: Role
    pods: int
    """How many more it takes to reach the minimum."""
    waiting: list[Pod]
    parts: list["Need"]
    beside: list[str]
    """The nodes of its live members."""
    counted: int
    """Members that count towards the minimum: those that are bound and live, or have succeeded."""

    def all_waiting(self) -> Iterator[Pod]:
        yield from self.waiting
        for part in self.parts:
            yield from part.all_waiting()

    def minimum_among(self, placed: Collection[str]) -> list[str]:
        """The uids of as few of the placed pods as meet every minimum."""
        chosen = dict.fromkeys(uid for part in self.parts for uid in part.minimum_among(placed))
        for pod in self.all_waiting():
            if len(chosen) >= self.pods:
                break
            if pod.metadata.uid in placed:
                chosen[pod.metadata.uid] = None
        return list(chosen)


@dataclass(frozen=True, slots=True)
class Compiled:
    """What PreFilter made of a candidate's pods. Its attempts share this, so none may change it."""

    shapes: list[Shape]
    tree: Part
    edition: int


@dataclass
class Candidate:
    """A gang with enough members waiting."""

    info: GangInfo
    declared: Declaration
    need: Need
    gang: Gang
    runtime: float | None
    since: float
    """When its oldest waiting pod was made."""
    survivors: list[str]
    """The uids of its live members, if those are too few to run."""
    team: str = ""
    compiled: Compiled | None = field(default=None, init=False)
    service: bool = field(init=False)
    """Its pods do not run to completion."""
    _polite: bool = field(init=False)

    def __post_init__(self) -> None:
        self.service = any(pod.spec.restart_policy == "Always" for pod in self.gang.pods)
        self._polite = any(pod.spec.preemption_policy == "Never" for pod in self.gang.pods)

    @property
    def only_late(self) -> bool:
        """No pod of it waits. It needs room for members that are yet to be made."""
        return self.gang.pods[0].uid in self.declared.late

    @property
    def optional(self) -> bool:
        """The gang runs without these pods."""
        return len(self.need.beside) >= max(self.declared.root.total_minimum, 1)

    @property
    def may_preempt(self) -> bool:
        return self.declared.may_preempt and not (self._polite or self.optional)

    @cached_property
    def wants_devices(self) -> bool:
        """By a claim, or as an extended resource such as nvidia.com/gpu."""
        return any(
            pod.spec.resource_claims or any("/" in name for name in pod_requests(pod))
            for pod in self.gang.pods
        )

    @property
    def urgent(self) -> bool:
        """Room is being wasted until it is placed."""
        return self.info.life.nominated or bool(self.need.pods and self.need.beside)


def assess(
    gangs: GangCache, info: GangInfo, held_back: Callable[[Pod], str | None]
) -> Candidate | Incomplete | None:
    """None if no pod is waiting. `held_back` says why a pod is not ready, if it is not."""
    pending = waiting_pods(gangs, info)
    if not (pending or info.life.awaiting):
        return None
    declared = gangs.read_whole(info)
    if isinstance(declared, Incomplete):
        return declared if pending else None
    if not pending and declared.late <= info.life.kept:
        return None
    reasons = {pod.metadata.uid: why for pod in pending if (why := held_back(pod))}
    ready = {pod.metadata.uid for pod in pending} - reasons.keys() | declared.late
    need = _need(declared.root, gangs, ready)
    pods = [pod for pod in need.all_waiting() if not (pending and pod.uid in declared.late)]
    if (short := _short(need)) is not None or not pods:
        return _incomplete(info, short, next(iter(reasons.values()), None))
    try:
        return _candidate(gangs, info, declared, need, pods)
    except ValueError as error:
        return Incomplete(f"{info.id}: {error}", reason="SchedulerError")


def _candidate(
    gangs: GangCache, info: GangInfo, declared: Declaration, need: Need, pods: list[Pod]
) -> Candidate:
    since = parse_time(min(pod.metadata.creation_timestamp or "1970-01-01T00:00:00Z" for pod in pods))
    priority = min(pod.spec.priority for pod in pods) if declared.priority is None else declared.priority
    # A later wave is as old as its pods. At its Job's age it would take the room that is reserved for others.
    later_wave = declared.collected or need.counted > len(need.beside)
    created = parse_time(declared.created) if declared.created and not later_wave else since
    gang = Gang(
        info.reader.kind,
        info.id.namespace,
        info.id.name,
        priority,
        min(created, info.life.queued_since),
        need.pods,
        pods,
        declared.annotations,
    )
    survivors = live_pods(gangs, list(declared.root.all_pods())) if need.pods and need.beside else []
    runtime = _runtime(gangs, declared, pods)
    team = _team(gangs, declared, pods[0]) if gangs.teams else NO_TEAM
    return Candidate(info, declared, need, gang, runtime, since, [pod.uid for pod in survivors], team)


def _team(gangs: GangCache, declared: Declaration, pod: Pod) -> str:
    """Labels are the group's, else the top owner's, else the pod's."""
    owners, labels = gangs.readers.owners, dict(pod.metadata.labels)
    for owner in filter(None, map(owners.get, owners.chain(pod))):
        labels.update(owner.labels)
    labels.update(declared.labels)
    queue = labels.get(KAI_QUEUE) or declared.queue or queue_named_by(pod)
    return gangs.teams.choose(pod.metadata.namespace, labels.get(TEAM, ""), queue)


def waiting_pods(gangs: GangCache, info: GangInfo) -> list[Pod]:
    if not info.unbound:
        return []
    return [
        pod
        for pod in info.pods.values()
        if not (gangs.node_of(pod) or pod.metadata.deletion_timestamp or pod.finished)
    ]


def live_pods(gangs: GangCache, pods: Collection[Pod]) -> list[Pod]:
    return [
        pod
        for pod in pods
        if gangs.node_of(pod) and not (pod.metadata.deletion_timestamp or pod.finished or goes_whole(pod))
    ]


def _need(role: Role, gangs: GangCache, ready: Collection[str]) -> Need:
    parts = [_need(each, gangs, ready) for each in role.roles]
    waiting = [pod for pod in role.pods if pod.metadata.uid in ready]
    beside, count = [], 0
    if len(waiting) < len(role.pods):
        beside = [gangs.node_of(pod) for pod in live_pods(gangs, role.pods)]
        count = len(beside) + sum(map(has_succeeded, role.pods))
    for part in parts:
        beside += part.beside
        count += part.counted
    return Need(
        role, max(role.minimum - count, sum(part.pods for part in parts)), waiting, parts, beside, count
    )


def _short(need: Need) -> Need | None:
    """The innermost role that has too few members."""
    for part in need.parts:
        if (short := _short(part)) is not None:
            return short
    present = sum(1 for _ in need.all_waiting()) if need.parts else len(need.waiting)
    return need if present < need.pods else None


def _incomplete(info: GangInfo, short: Need | None, held_back: str | None) -> Incomplete:
    if short is None or (held_back and short.role.minimum <= 1 and not short.role.name):
        return Incomplete(held_back or f"{info.id} does not list this pod yet")
    present = short.counted + sum(1 for _ in short.all_waiting())
    whose = f"{short.role.name} of {info.id}" if short.role.name else info.id
    message = f"{whose} needs {counted(short.counted + short.pods, 'pod')}, and has {present} ready"
    return Incomplete(f"{message}; {held_back}" if held_back else message)


def _runtime(gangs: GangCache, declared: Declaration, pods: list[Pod]) -> float | None:
    """The annotation, or a deadline if that comes first."""
    job = gangs.readers.owners.of(pods[0])
    deadlines = [pod.spec.active_deadline_seconds for pod in pods]
    stated = duration_in(declared.annotations, EXPECTED_RUNTIME)
    longest_pod = max(each or 0 for each in deadlines) if all(deadlines) else None
    return run_limit(stated, job.deadline if job else None, longest_pod)
