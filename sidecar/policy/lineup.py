"""The running jobs, kept in the order in which preemption would take them, so that no preemptor looks at them all.

A job's work grows by its size every second, so jobs of one size never change places. Each tier has a sorted shelf
for each size, and a walk merges the shelves.
"""

import heapq
from bisect import bisect_left, insort
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import TypeAlias

from sidecar.api.ids import GangId
from sidecar.api.wire import Attempt, Preempt, Running
from sidecar.policy.dependants import Dependants
from sidecar.policy.precedence import Precedence
from sidecar.state.context import Context
from sidecar.state.followers import FollowsPods
from sidecar.state.records import BoundPod, PodInfo

GROUPS_WITH_MINIMUMS = ("PodGroup", "VolcanoPodGroup")
_MOST_UNFILED = 256

_Entry: TypeAlias = tuple[float, int, "Job"]
"""Minus the sum of its pods' starts, its number, and the job."""


@dataclass(slots=True, eq=False)
class Job:
    gang: GangId
    number: int
    running: Running | None = None
    """What the shim says of it. Without that, it is the pods below that the shim has listed nowhere."""
    pods: list[PodInfo] = field(default_factory=list)
    place: tuple[Hashable, int, _Entry] | None = None
    """Its tier, size and entry."""
    extras_tier: Hashable = None
    edition: int = 0
    """Rises whenever what may be taken of it changes."""


class Lineup(FollowsPods):
    index = -1  # it keeps nothing in a pod's extras

    def __init__(self, context: Context, precedence: Precedence) -> None:
        self.dependants = Dependants()
        self._pods, self._precedence = context.pods, precedence
        self._numbers = count()
        self._seen: dict[GangId, Job] = {}  # as the pods themselves show
        self._by_seat: dict[int, Job] = {}
        self._listed: dict[GangId, Job] = {}  # as the shim says
        self._by_uid: dict[str, Job] = {}
        self._unfiled: dict[Job, None] = {}
        self._shelves: dict[Hashable, dict[int, list[_Entry]]] = {}
        self._elastic: dict[Hashable, dict[Job, None]] = {}

    def seated(self, info: PodInfo) -> None:
        job = self._seen.get(info.gang)
        if job is None:
            job = self._seen[info.gang] = Job(info.gang, next(self._numbers))
        job.pods.append(info)
        self._by_seat[info.seat] = job
        self.dependants.add(info)
        self._touch(job, info.uid)
        if len(self._unfiled) > _MOST_UNFILED:
            self._file_all()

    def bound(self, info: PodInfo) -> None:
        job = self._by_seat[info.seat]
        if job.gang == info.gang:
            self.dependants.remove(info)
            self.dependants.add(info)
            self._touch(job, info.uid)
        else:
            self.leaving(info)
            self.seated(info)

    def changed(self, info: PodInfo, old: BoundPod) -> None:
        self.bound(info)

    def leaving(self, info: PodInfo) -> None:
        job = self._by_seat.pop(info.seat)
        job.pods.remove(info)
        self.dependants.remove(info)
        self._touch(job, info.uid)
        if not job.pods:
            del self._seen[job.gang], self._unfiled[job]
            self._unfile(job)

    def hear(self, asked: Preempt) -> None:
        ended = asked.ended if asked.changes_only else list(self._listed)
        for gang in (*ended, *(each.gang for each in asked.running)):
            if (job := self._listed.pop(gang, None)) and job.running:
                self._unfile(job)
                self._unfiled.pop(job, None)
                for uid in job.running.minimums[0].uids:
                    if self._by_uid.get(uid) is job:
                        del self._by_uid[uid]
                        self._relisted(uid)
        for running in asked.running:
            job = self._listed[running.gang] = Job(running.gang, next(self._numbers), running)
            self._unfiled[job] = None
            for uid in running.minimums[0].uids:
                self._by_uid[uid] = job
                self._relisted(uid)

    def job_of(self, pod: PodInfo) -> Job:
        return self._by_uid.get(pod.uid) or self._by_seat[pod.seat]

    def members(self, job: Job) -> list[PodInfo]:
        if job.running:
            return [pod for uid in job.running.minimums[0].uids if (pod := self._pods.get(uid))]
        return [pod for pod in job.pods if pod.uid not in self._by_uid]

    def reach(self, preemptor: Attempt) -> tuple[Hashable, ...]:
        """The tiers that it may take from."""
        self._file_all()
        return tuple(self._precedence.within_reach(preemptor, self._shelves))

    def elastic(self, preemptor: Attempt) -> Iterator[Job]:
        """Those that may have extras."""
        self._file_all()
        for tier in self._precedence.within_reach(preemptor, self._elastic):
            yield from list(self._elastic.get(tier, ()))

    def cheapest_first(self, preemptor: Attempt, now: float) -> Iterator[Job]:
        """If jobs come or go during the walk, it may miss or repeat one of their neighbours on the shelf."""
        self._file_all()
        for tier in self._precedence.within_reach(preemptor, self._shelves):
            shelves = (_by_work(shelf, size * now) for size, shelf in self._shelves.get(tier, {}).items())
            for _, _, job in heapq.merge(*shelves):
                yield job

    def _touch(self, job: Job, uid: str) -> None:
        self._change(job)
        if listed := self._by_uid.get(uid):
            self._change(listed)

    def _relisted(self, uid: str) -> None:
        if pod := self._pods.get(uid):
            self._change(self._by_seat[pod.seat])

    def _change(self, job: Job) -> None:
        job.edition += 1
        self._unfiled[job] = None

    def _file_all(self) -> None:
        for job in self._unfiled:
            self._unfile(job)
            self._file(job)
        self._unfiled.clear()

    def _file(self, job: Job) -> None:
        pods = [each for each in self.members(job) if not (each.pod and each.pod.terminating)]
        running = job.running
        if not pods or (running and running.spared):
            return
        group_priority = running.priority if running else None
        starts = [each.pod.started for each in pods if each.pod]
        tier, entry = self._precedence.tier(pods, group_priority), (-sum(starts), job.number, job)
        insort(self._shelves.setdefault(tier, {}).setdefault(len(starts), []), entry)
        job.place = tier, len(starts), entry
        if (
            len(running.minimums[0].uids) > running.minimums[0].minimum
            if running
            else job.gang.kind in GROUPS_WITH_MINIMUMS
        ):
            lowest = min(pod.priority for pod in pods)
            job.extras_tier = self._precedence.tier(
                [pod for pod in pods if pod.priority == lowest], group_priority
            )
            self._elastic.setdefault(job.extras_tier, {})[job] = None

    def _unfile(self, job: Job) -> None:
        if job.place:
            (tier, size, entry), job.place = job.place, None
            shelves = self._shelves[tier]
            del shelves[size][bisect_left(shelves[size], entry)]
            if not shelves[size]:
                del shelves[size]
            if not shelves:
                del self._shelves[tier]
        if job.extras_tier is not None:
            tier, job.extras_tier = job.extras_tier, None
            del self._elastic[tier][job]
            if not self._elastic[tier]:
                del self._elastic[tier]


def _by_work(shelf: list[_Entry], size_times_now: float) -> Iterator[_Entry]:
    return ((size_times_now + minus_starts, number, job) for minus_starts, number, job in shelf)
