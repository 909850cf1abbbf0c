"""The scheduler's own steps over a cache, until every gang has had its turn. What would be written is only noted."""

import asyncio
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from kubeflux.config import Config
from kubeflux.shim.build import Core
from kubeflux.shim.cache import GangCache, GangInfo
from kubeflux.shim.cycle import CycleState
from kubeflux.shim.disruption import Cause, Target
from kubeflux.shim.finding import NoSuchGang
from kubeflux.shim.needs import Candidate
from kubeflux.shim.queue.blocked import ask_of, equivalence_class
from kubeflux.shim.queue.order import Entry
from kubeflux.shim.recovery import restore_states
from kubeflux.shim.reports import Report, Reports
from kubeflux.shim.session import Session
from kubeflux.shim.views import Explanation, Running, Standings, Status, Waiting
from kuberuntime import kinds
from kuberuntime.cache import StaticCache
from kuberuntime.objects.meta import format_time
from sidecar.api import wire
from sidecar.api.annotations import parse_duration
from sidecar.api.history import StoredHistory
from sidecar.api.topology import Topology
from sidecar.engine import Engine
from sidecar.rpc.local import LocalAllocator


class DryRun:
    def __init__(
        self,
        cache: StaticCache,
        config: Config,
        now: float,
        topology: Topology | None = None,
        history: StoredHistory | None = None,
    ) -> None:
        def clock() -> float:
            return now

        self._cache, self._now, self._tasks = cache, now, asyncio.TaskGroup()
        self._timeout, self._started = parse_duration(config.gangs.timeout), False
        names = [each.scheduler_name for each in config.profiles]
        self.gangs = GangCache(cache, names, clock, watched=False)
        self._allocator = _Allocator(Engine(cache, config.sidecar, clock, topology, history), config)
        self._session, noted = Session(self._allocator, _nothing), _Noted(cache, now)
        reports = Reports(noted, clock)
        core = Core(
            config, cache, self.gangs, self._session, reports, noted, noted, self._tasks, _nothing, clock
        )
        self._forecaster = core.forecaster
        self._scheduling, self._read_model = core.scheduling(noted), core.read_model(noted)

    async def status(self) -> Status:
        running = await self.running()
        return Status(await self.waiting(), running)

    async def running(self) -> list[Running]:
        """Ask before `waiting`, which supposes that victims have been deleted."""
        await self._open()
        return await self._read_model.running()

    async def waiting(self) -> list[Waiting]:
        await self._schedule()
        return self._read_model.waiting()

    async def planned_nodes(self) -> dict[str, list[str]]:
        await self._schedule()
        return {str(gang): nodes for gang, nodes in self._allocator.engine.planned_nodes().items()}

    async def teams(self) -> Standings:
        await self._open()
        census = await self._session.census(None)  # before the gangs that would start are given room
        await self._schedule()
        return await self._read_model.teams(census)

    async def explain(self, namespace: str, name: str) -> Explanation:
        await self._schedule()
        try:
            return await self._read_model.explain(namespace, name)
        except NoSuchGang:
            key = f"{namespace}/{name.lower().rpartition('/')[2]}"
            if (pod := self._cache.store(kinds.POD).get(key)) is None:
                raise
        raise ValueError(
            f"pod {key} is for the scheduler {pod.spec.scheduler_name}; "
            "if that is a name of ours, give it with --scheduler-name"
        )

    async def _open(self) -> None:
        if not self._session.id:
            await self._session.open(lambda _: asyncio.sleep(0))

    async def _schedule(self) -> None:
        if self._started:
            return
        await self._open()
        self._started, self.gangs.on_dirty = True, _nothing
        restore_states(self.gangs, self._timeout, self._now)
        self._scheduling.begin()
        async with self._tasks:
            while await self._scheduling.step():
                pass
        await self._forecaster.play()


class _Noted:
    """Stands in for everything that writes."""

    saturated = False

    def __init__(self, cache: StaticCache, now: float) -> None:
        self._cache, self._now = cache, now
        self._placed: list[Entry] = []

    def start(self, entry: Entry, cycle: CycleState, placed: wire.Placed) -> None:
        self._placed.append(entry)

    def entries(self) -> Iterable[Entry]:
        return self._placed

    async def delete_all(self, targets: Sequence[Target], cause: Cause) -> set[str]:
        for pod in filter(None, map(self._cache.store(kinds.POD).get, (each.key for each in targets))):
            meta = replace(pod.metadata, deletion_timestamp=format_time(self._now))
            self._cache.put(replace(pod, metadata=meta), kinds.POD)
        return set()

    def publish(self, info: GangInfo, report: Report | None, news: bool) -> None: ...
    def amend(self, candidate: Candidate) -> None: ...
    def roll_back(self, info: GangInfo) -> None: ...
    def requeue(self, info: GangInfo, waited: float) -> None: ...


class _Allocator(LocalAllocator):
    """Far back in the queue, one refusal answers for its class."""

    def __init__(self, engine: Engine, config: Config) -> None:
        super().__init__(engine)
        self._estimates = max(config.backfill.estimates, config.backfill.depth)
        self._turns = 0
        self._refusals: dict[bytes, tuple[bytes, wire.Refused]] = {}  # by ask, since the books last changed

    async def match(self, request: wire.Match) -> wire.Matched:
        outcomes = []
        for number, attempt in enumerate(request.attempts):
            one = replace(request, attempts=[attempt], replan=request.replan and not number)
            outcomes.append(outcome := await self._outcome(one, attempt))
            if isinstance(outcome, wire.Refused) and outcome.preemptible:
                break
        return wire.Matched(outcomes)

    async def _outcome(self, request: wire.Match, attempt: wire.Attempt) -> wire.Placed | wire.Refused:
        self._turns, ask = self._turns + 1, ask_of(attempt)
        if self._turns > self._estimates and ask in self._refusals:
            key, refused = self._refusals[ask]
            if equivalence_class(attempt, refused) == key:
                return refused
        (outcome,) = (await super().match(request)).outcomes
        if isinstance(outcome, wire.Placed) or outcome.preemptible or outcome.start or outcome.reserved:
            self._refusals.clear()
        elif _is_plain(attempt) and (known := equivalence_class(attempt, outcome)):
            self._refusals[ask] = known, outcome
        return outcome


def _is_plain(attempt: wire.Attempt) -> bool:
    """Its refusal names none of its pods, and no labels would have changed it."""
    return not (attempt.tree.parts or attempt.shapes[0].affinity)


def _nothing() -> None:
    pass
