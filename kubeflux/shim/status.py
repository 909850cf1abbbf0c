"""The read model: the queue and any one gang, as the scheduler sees them now. Reading changes nothing."""

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain

import msgspec

from kubeflux.shim.cache import GangCache, GangInfo
from kubeflux.shim.cycle import Rejected
from kubeflux.shim.finding import NoSuchGang, find_gang, names_of
from kubeflux.shim.lifecycle import State
from kubeflux.shim.needs import live_pods, waiting_pods
from kubeflux.shim.prefilter import Attempts
from kubeflux.shim.queue.gang_queue import GangQueue
from kubeflux.shim.queue.order import Entry
from kubeflux.shim.reports import Report, Reports
from kubeflux.shim.scheduling import Binds
from kubeflux.shim.session import Session
from kubeflux.shim.standing import standings
from kubeflux.shim.views import Explanation, Running, Standings, Status, Waiting
from kuberuntime.objects.meta import format_time
from sidecar.api import wire
from sidecar.api.ids import GangId
from sidecar.api.phrases import counted
from sidecar.api.teams import NO_TEAM, team_named_by

_MOST_AHEAD = 64  # behind more, it would take too long to find out who would get new room
_UNTRIED = Report("", "none", "it has not had its turn yet")
_QUEUES = {State.GATHERING: "gated", State.RUNNING: "gated", State.BACKOFF: "backoff"}
_YEAR_10000 = 253402300800


@dataclass(eq=False)
class ReadModel:
    _gangs: GangCache
    _queue: GangQueue
    _attempts: Attempts
    _session: Session
    _reports: Reports
    _binds: Binds
    _clock: Callable[[], float]

    def waiting(self) -> list[Waiting]:
        """In the queue's order; then the gangs that are not in it, since they lack members or are backing off."""
        entries = self._in_order()
        rows = [self._row(entry, position) for position, entry in enumerate(entries, 1)]
        queued = {entry.candidate.info for entry in entries}
        others = (self._outside(info) for info in self._gangs if info.unbound and info not in queued)
        return rows + [row for row in others if row]

    def pending_pods(self) -> Counter[str]:
        """By kube-scheduler's names for its queues."""
        blocked = {entry.candidate.info for entry in self._queue if entry.refused}
        pods: Counter[str] = Counter()
        for info in self._gangs.by_id.values():
            queue = "unschedulable" if info in blocked else _QUEUES.get(info.life.state, "active")
            pods[queue] += len(waiting_pods(self._gangs, info))
        return pods

    async def running(self) -> list[Running]:
        """Ours, and other schedulers' jobs that will end."""
        jobs: dict[GangId, list[wire.Bound]] = {}
        for pod in (await self._session.census(self._gangs.scheduler_names)).pods:
            info = self._gangs.info_of(pod.uid)
            jobs.setdefault(info.id if info else pod.gang, []).append(pod)
        running = [
            Running(
                str(gang),
                len(pods),
                len({pod.node for pod in pods}),
                format_time(min(pod.start for pod in pods)),
                known_time(max(_YEAR_10000 if pod.end is None else pod.end for pod in pods)),
                pods[0].team,
            )
            for gang, pods in jobs.items()
        ]
        return by_end(running)

    async def teams(self, census: wire.Counted | None = None) -> Standings:
        """May raise SessionLost."""
        census = census or await self._session.census(None)
        chosen = {
            each.candidate.info: each.candidate.team for each in chain(self._queue, self._binds.entries())
        }
        waiting = (
            (chosen[info] if info in chosen else likely_team(self._gangs, info), len(pods))
            for info in self._gangs
            if (pods := waiting_pods(self._gangs, info))
        )
        return standings(self._gangs.teams, census, waiting)

    async def explain(self, namespace: str, name: str) -> Explanation:
        """`name` is that of a pod, an owner or a group, and may begin with its kind, as in job/train."""
        info = self._find(namespace, name)
        running = {
            pod.metadata.name: self._gangs.node_of(pod) for pod in live_pods(self._gangs, info.pods.values())
        }
        found = Explanation(str(info.id), running, nodes=(await self._session.census(None)).nodes)
        entries = self._in_order()
        entry = next((each for each in entries if each.candidate.info is info), None)
        if entry is None:
            found.waiting = self._outside(info)
            return found
        ahead = entries[: entries.index(entry)]
        found.waiting = row = self._row(entry, len(ahead) + 1)
        with suppress(Rejected):  # the gang's own turn will say so
            said = await self._session.explain(await self._attempt(entry), await self._blocked_among(ahead))
            found.needs, found.removed, found.notes = said.needs, said.removed, said.notes
            found.nearest_miss, found.remedies = said.nearest_miss, said.remedies
            if row.start is None and not row.placement:  # with backfill off, nobody is given an estimate
                row.behind, row.nodes = list(map(str, said.behind)), said.nodes
                _set_times(row, said.start, entry.candidate.runtime)
        return found

    async def answer(self, question: wire.Question) -> None:
        """May raise SessionLost."""
        try:
            view: Standings | Explanation | Status
            if question.teams:
                view = await self.teams()
            elif question.name:
                view = await self.explain(question.namespace, question.name)
            else:
                view = Status(self.waiting(), await self.running())
        except NoSuchGang as error:
            await self._session.answer(question, error=str(error))
        else:
            await self._session.answer(question, msgspec.json.encode(view))

    def _in_order(self) -> list[Entry]:
        return self._queue.arrange(chain(self._queue, self._binds.entries()))

    async def _attempt(self, entry: Entry) -> wire.Attempt:
        return (await self._attempts.prefilter(entry.candidate)).attempt

    async def _blocked_among(self, entries: list[Entry]) -> list[wire.Attempt] | None:
        blocked = [each for each in entries if each.refused and not each.candidate.info.life.assumed]
        if len(blocked) > _MOST_AHEAD:
            return None
        return [await self._attempt(each) for each in blocked]

    def _row(self, entry: Entry, position: int) -> Waiting:
        candidate, info, held = entry.candidate, entry.candidate.info, self._session.held
        pods, report = candidate.gang.pods, self._reports.latest(info) or _UNTRIED
        row = Waiting(
            str(info.id), len(pods), report.cause, report.message, position, candidate.gang.priority
        )
        row.reserved, row.behind, row.nodes = report.reserved, list(map(str, report.behind)), report.nodes
        row.team, start = candidate.team, report.start
        if info.life.state is State.BINDING or report.victims:
            row.placement = {pod.metadata.name: held[pod.uid][1].node for pod in pods if pod.uid in held}
            row.nodes, start = len(set(row.placement.values())), start or self._clock()
            row.victims = [f"{each.namespace}/{each.name}" for each in report.victims]
            row.behind = list(dict.fromkeys(str(each.gang) for each in report.victims))
            after = f"after the preemption of {counted(len(row.victims), 'pod')}" if row.victims else "now"
            part = (
                f" ({len(row.placement)} of {len(pods)} pods)" if 0 < len(row.placement) < len(pods) else ""
            )
            row.message = f"it fits {after}{part}"
        _set_times(row, start, candidate.runtime)
        if report.start is not None:
            row.latest_start, row.approximate = known_time(report.latest), report.far
            row.basis, row.runs = report.grounds.basis, report.grounds.runs
        return row

    def _outside(self, info: GangInfo) -> Waiting | None:
        if (report := self._reports.latest(info)) is None:
            return None
        pods = len(waiting_pods(self._gangs, info))
        return Waiting(str(info.id), pods, report.cause, report.message, team=likely_team(self._gangs, info))

    def _find(self, namespace: str, name: str) -> GangInfo:
        ours = sorted(
            (each for each in self._gangs if each.id.namespace == namespace),
            key=lambda each: not each.unbound,
        )
        gangs: dict[GangId, GangInfo] = {}
        for info in ours:  # a hold has the name of the gang that will use it
            gangs.setdefault(info.id, info)
        owners = self._gangs.readers.owners
        return gangs[
            find_gang(
                {gang: names_of(info.pods.values(), owners) for gang, info in gangs.items()}, namespace, name
            )
        ]


def likely_team(gangs: GangCache, info: GangInfo) -> str:
    """Of a gang outside the queue, which has yet to choose."""
    pod = next(iter(info.pods.values()), None)
    return gangs.teams.team_of(info.id.namespace, team_named_by(pod)) if pod else NO_TEAM


def by_end(running: Iterable[Running]) -> list[Running]:
    return sorted(running, key=lambda each: (each.end is None, each.end, each.gang))


def _set_times(row: Waiting, start: float | None, runtime: float | None) -> None:
    row.start, row.end = (
        known_time(start),
        known_time(start + runtime if start is not None and runtime else None),
    )


def known_time(moment: float | None) -> str | None:
    return format_time(moment) if moment is not None and moment < _YEAR_10000 else None
