"""One pass of the scheduler over a cache, with its own queue, plugins and matcher, and no writes."""

from collections import Counter
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import contextmanager
from typing import cast

from msgspec import Struct
from msgspec.structs import replace

from fluxion.pack.model import UNKNOWN
from kubeflux.config import Config
from kubeflux.shim import partial_bind
from kubeflux.shim.build import Parts
from kubeflux.shim.cache import GangInfo
from kubeflux.shim.cycle import Rejected
from kubeflux.shim.needs import Candidate, assess, waiting_pods
from kubeflux.shim.queue import ask_of, line_of
from kubeflux.shim.running import running_below
from kubeflux.workloads.model import Incomplete
from kuberuntime.api import Api
from kuberuntime.cache import StaticCache
from kuberuntime.objects.meta import format_time
from sidecar.api import wire
from sidecar.api.phrases import counted
from sidecar.engine import Engine
from sidecar.rpc.local import LocalAllocator
from sidecar.state.records import PodInfo

_ESTIMATES = 64


class Waiting(Struct, rename="camel"):
    gang: str
    pods: int
    cause: str
    """One word; "none" if it fits now."""
    message: str
    position: int | None = None
    """None for a gang that is not in the queue, since it lacks members or cannot be read."""
    priority: int = 0
    start: str | None = None
    end: str | None = None
    reserved: bool = False
    behind: list[str] = []
    nodes: int = 0
    placement: dict[str, str] = {}
    """Each pod's node, if it fits now or once its victims have gone."""
    victims: list[str] = []


class Running(Struct, rename="camel"):
    gang: str
    pods: int
    nodes: int
    start: str
    end: str | None


class DryRun:
    def __init__(self, cache: StaticCache, config: Config, now: float) -> None:
        self.cache, self.now = cache, now
        self.engine = Engine(cache, config.sidecar, lambda: now)
        self.parts = Parts(config, cast(Api, None), cache, LocalAllocator(self.engine), lambda: now)
        self._session = self.engine.open(wire.Open("rehearsal")).session
        self._refusals: dict[bytes, tuple[bytes, wire.Refused]] = {}  # by ask, since the books last changed
        self.refused: list[wire.Attempt] = []
        """Those decided so far that still wait, in the queue's order."""

    def running(self) -> list[Running]:
        """Ours, and other schedulers' jobs that will end."""
        gangs: dict[str, list[PodInfo]] = {}
        for tenant in self.engine.context.tenants.values():
            info = self.parts.gang_cache.info_of(tenant.uid)
            if tenant.pod is not None and (info or tenant.end <= UNKNOWN):
                gangs.setdefault(str(info.id if info else tenant.gang), []).append(tenant)
        running = []
        for gang, pods in gangs.items():
            start, end = min(each.pod.started for each in pods if each.pod), max(each.end for each in pods)
            running.append(
                Running(
                    gang, len(pods), len({each.host.name for each in pods}), format_time(start), _time(end)
                )
            )
        return sorted(running, key=lambda each: (each.end is None, each.end, each.gang))

    async def waiting(self, wanted: Collection[GangInfo] = ()) -> list[Waiting]:
        """The `wanted` gangs get an estimate however far back they stand."""
        return [
            self.decide(*turn, turn[0].info in wanted) if isinstance(turn, tuple) else turn
            async for turn in self.turns()
        ]

    async def turns(self) -> AsyncIterator[tuple[Candidate, wire.Attempt, int] | Waiting]:
        """Each gang's attempt and position, in the queue's order; then those that are not in the queue."""
        parts, outside, position = self.parts, [], 0
        for info in [each for each in parts.gang_cache.by_id.values() if each.unbound]:
            info.forming = partial_bind.recover(parts.gang_cache, info, parts.binder.timeout, self.now)
            info.nominated = any(
                pod.status.nominated_node_name for pod in waiting_pods(parts.gang_cache, info)
            )
            try:
                found = assess(parts.gang_cache, info, parts.profile_of(info).held_back)
                if isinstance(found, Candidate):
                    parts.queue.add(found, parts.sort_key(found.gang))
                elif isinstance(found, Incomplete):
                    outside.append(self._outside(info, "gang", found.message))
            except Rejected as error:
                outside.append(self._outside(info, error.cause, str(error)))
        while (entry := parts.queue.pop()) is not None:
            try:
                attempt = (await parts.prefilter(entry.candidate)).attempt
            except Rejected as error:
                outside.append(self._outside(entry.candidate.info, error.cause, str(error)))
                continue
            yield entry.candidate, attempt, (position := position + 1)
        for each in outside:
            yield each

    def decide(
        self, candidate: Candidate, attempt: wire.Attempt, position: int, wanted: bool = False
    ) -> Waiting:
        names = {pod.uid: pod.metadata.name for pod in candidate.gang.pods}
        outcome = self._match(attempt, position, wanted)
        row = Waiting(str(attempt.gang), len(names), "none", "it fits now", position, attempt.priority)
        seats, start = outcome.seats if isinstance(outcome, wire.Placed) else [], self.now
        if isinstance(outcome, wire.Refused) and outcome.preemptible:
            preempted = self.engine.preempt(
                wire.Preempt(self._session, attempt, running_below(self.parts.gang_cache, attempt.priority))
            )
            if not (seats := preempted.seats):
                attempt.preempt = False
                return self.decide(candidate, attempt, position, wanted)
            for victim in preempted.victims:
                self.engine.allocations.set_end(self.engine.context.tenants[victim.uid], self.now)
            row.victims = [f"{each.namespace}/{each.name}" for each in preempted.victims]
            row.behind = list(Counter(str(each.gang) for each in preempted.victims))
            row.cause = "preemption"
            row.message = f"it fits after the preemption of {counted(len(row.victims), 'pod')}"
        elif isinstance(outcome, wire.Refused):
            self.refused.append(attempt)
            row.cause, row.message, row.reserved, row.behind = (
                outcome.cause,
                outcome.message,
                outcome.reserved,
                list(map(str, outcome.behind)),
            )
            planned = self.engine.backfill.plans.get(attempt.gang)
            row.nodes, start = (planned.nodes, planned.start) if planned else (0, UNKNOWN)
        if seats:
            row.placement = {names[seat.uid]: seat.node for seat in seats}
            row.nodes = len(set(row.placement.values()))
            row.message += f" ({len(seats)} of {len(names)} pods)" if len(seats) < len(names) else ""
        row.start, row.end = _time(start), _time(start + (attempt.runtime or UNKNOWN))
        return row

    @contextmanager
    def retrying(self) -> Iterator[None]:
        """While this lasts, the refused gangs have had another turn, and hold or reserve what they could.

        The reservations that they had before are gone until `replan`.
        """
        backfill = self.parts.config.backfill
        attempts = [replace(each, preempt=False, replaces=[]) for each in self.refused]
        self.engine.match(wire.Match(self._session, attempts, True, backfill.depth * backfill.enabled, 0))
        try:
            yield
        finally:
            self.engine.backfill.clear()
            self.engine.release(wire.Release(self._session, holds=[each.key for each in attempts]))

    def replan(self) -> None:
        """Give the refused gangs their estimates and reservations again."""
        for position, attempt in enumerate(self.refused, 1):
            self._match(replace(attempt, preempt=False), position, wanted=False)

    def _match(self, attempt: wire.Attempt, position: int, wanted: bool) -> wire.Placed | wire.Refused:
        """Far back in the queue, as in the scheduler, one refusal answers for all that stand in its line."""
        backfill, ask = self.parts.config.backfill, ask_of(attempt)
        estimates = 2**31 if wanted else max(backfill.estimates, backfill.depth, _ESTIMATES)
        if position > estimates and ask in self._refusals:
            line, refused = self._refusals[ask]
            if line_of(attempt, refused) == line:
                return refused
        match = wire.Match(self._session, [attempt], False, backfill.depth * backfill.enabled, estimates)
        (outcome,) = self.engine.match(match).outcomes
        planned = isinstance(outcome, wire.Refused) and (outcome.start or outcome.reserved)
        if isinstance(outcome, wire.Placed) or outcome.preemptible or planned:
            self._refusals.clear()
        elif _is_plain(attempt) and (known := line_of(attempt, outcome)):
            self._refusals[ask] = known, outcome
        return outcome

    def _outside(self, info: GangInfo, cause: str, message: str) -> Waiting:
        return Waiting(str(info.id), len(waiting_pods(self.parts.gang_cache, info)), cause, message)


def _is_plain(attempt: wire.Attempt) -> bool:
    """Its refusal names none of its pods, and no labels would have changed it."""
    return not (attempt.tree.parts or attempt.shapes[0].affinity)


def _time(moment: float) -> str | None:
    return format_time(moment) if moment < 253402300800 else None  # the year 10000
