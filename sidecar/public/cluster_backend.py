"""Matches on a live cluster. A request becomes a gang of pods yet to be made, and its hold lapses in time."""

import uuid
from collections.abc import Callable, Mapping

from fluxion.results import NoFit, Resource
from graphs import Graph
from graphs.usage import NodeUse
from graphs.writer import dump_graph
from jobspec import Jobspec
from kuberuntime.keys import ZONE
from sidecar.api.annotations import LONGEST, parse_duration
from sidecar.api.ids import GangId, HoldKey
from sidecar.api.wire import Attempt, Part, Refused, Shape
from sidecar.engine import Engine
from sidecar.public.backend import Job, Pods
from sidecar.public.bookings import Bookings
from sidecar.public.export import cluster_graph, cluster_usage, graph_of
from sidecar.public.hierarchy import Vertex, hierarchy
from sidecar.public.lowering import lower, members, share_of
from sidecar.public.requests import check
from sidecar.public.selection import Selection
from sidecar.state.allocations import PodHold

_FLUENCE_GPU = "nvidia.com/gpu"


class ClusterBackend:
    def __init__(self, engine: Engine, leading: Callable[[], bool] = lambda: True) -> None:
        self._engine, self._ledger, self._leading = engine, engine.ledger, leading
        self._ttl = parse_duration(engine.context.settings.hold_ttl)
        self._bookings = Bookings(engine)

    def allocate(self, spec: Jobspec, or_reserve: bool, key: str, owner: str) -> Job | NoFit:
        check(spec)
        key, seconds = key or uuid.uuid4().hex, min(spec.duration or self._ttl, LONGEST)
        self._check_key(HoldKey.parse(key))
        root, bookings, now = hierarchy(self._engine), self._bookings, self._engine.context.clock()
        bookings.tick(now)

        def fits(start: float) -> bool:
            vacancy = bookings.vacancy(start, seconds)
            with vacancy.supposed():
                return Selection(root, spec, vacancy).find()

        vacancy = bookings.vacancy(now, seconds)
        with vacancy.supposed():
            found = (selection := Selection(root, spec, vacancy)).find()
        if found:
            job = self._hold(lower(selection.picks, vacancy, key, seconds), owner)
            if isinstance(job, Job) and (held := self._ledger.get(job.jobid)):
                bookings.add(held, selection.picks)
            return job
        if never := _why_never(root, spec):
            return NoFit(never, False)
        if not or_reserve:
            return NoFit(selection.shortage, True)
        if (start := bookings.earliest(seconds, fits)) is not None:
            vacancy = bookings.vacancy(start, seconds)
            with vacancy.supposed():
                (later := Selection(root, spec, vacancy)).find()
                if hold := bookings.reserve(lower(later.picks, vacancy, key, seconds), vacancy.terms, owner):
                    bookings.add(hold, later.picks)
                    return self._job(hold)
        return NoFit(f"{selection.shortage}; no known end of a pod frees enough to reserve", True)

    def allocate_pods(self, pods: Pods, key: str, owner: str) -> Job | NoFit:
        amounts = {
            "cpu": pods.cores * 1000,
            "memory": pods.memory,
            _FLUENCE_GPU: pods.gpus,
            "ephemeral-storage": pods.storage,
        }
        shape = Shape("", {name: amount for name, amount in amounts.items() if amount})
        zoned = pods.one_zone and any(ZONE in node.labels for node in self._engine.context.nodes.values())
        tree = Part(pods.count, 0, members(pods.count), required=ZONE if zoned else None)
        hold, gang = HoldKey.parse(key or uuid.uuid4().hex), GangId("", "", key or "a Fluence match")
        return self._hold(Attempt(hold, gang, [shape], tree, ttl=self._ttl), owner)

    def unsatisfiable(self, spec: Jobspec) -> str | None:
        check(spec)
        return _why_never(hierarchy(self._engine), spec)

    def cancel(self, jobid: int) -> Job | None:
        hold = self._ledger.get(jobid)
        if hold is None:
            return None
        if hold.expires is None:
            raise ValueError(f"job {jobid} is a gang that the scheduler is binding; delete its pods instead")
        job = self._job(hold)
        self._engine.allocations.cancel(hold)
        self._bookings.tick(self._engine.context.clock())
        return job

    def find(self, key: str) -> Job | None:
        hold = self._ledger.find(HoldKey.parse(key))
        return self._job(hold) if hold and hold.expires else None

    def jobs(self) -> list[Job]:
        return [self._job(hold) for hold in self._ledger.holds()]

    def held_by(self, owner: str) -> int:
        return sum(hold.owner == owner for hold in self._ledger.holds())

    def resources(self, jobid: int) -> Mapping[str, Resource]:
        share = self._share(hierarchy(self._engine), jobid)
        return {path: Resource(*each) for path, each in share.items()}

    def jgf(self, jobid: int) -> bytes:
        share = self._share(root := hierarchy(self._engine), jobid)
        graph = graph_of(root, share)
        return dump_graph(graph, {at: share.get(path, (1, False)) for at, path in enumerate(graph.paths())})

    def graph(self) -> Graph:
        return cluster_graph(self._engine)

    def usage(self) -> dict[str, NodeUse]:
        return cluster_usage(self._engine)

    def _share(self, root: Vertex, jobid: int) -> dict[str, tuple[int, bool]]:
        hold = self._ledger.get(jobid)
        return share_of(root, self._bookings.picks(hold), self._job(hold).nodes) if hold else {}

    def _check_key(self, key: HoldKey) -> None:
        if not self._leading():
            raise ConnectionError("this is a standby, and only the leader allocates")
        if self._ledger.find(key):
            raise ValueError(f"the key {str(key)!r} is the scheduler's")

    def _hold(self, attempt: Attempt, owner: str) -> Job | NoFit:
        self._check_key(attempt.key)
        outcome = self._engine.allocator.allocate(attempt, owner)
        if isinstance(outcome, Refused):
            return _no_fit(outcome)
        hold = self._ledger.get(outcome.jobid)
        assert hold is not None
        return self._job(hold)

    def _job(self, hold: PodHold) -> Job:
        nodes = [slot.node.name for slot in self._engine.allocations.assumed_in(hold)]
        nodes = nodes or self._bookings.reserved_nodes(hold)
        start, end, reserved = int(hold.start), int(hold.expires or 0), self._bookings.is_reserved(hold)
        return Job(hold.jobid, str(hold.key), hold.owner, start, end, reserved, nodes)


def _why_never(root: Vertex, spec: Jobspec) -> str | None:
    selection = Selection(root, spec, None)
    return None if selection.find() else f"it can never fit: {selection.shortage}"


def _no_fit(refused: Refused) -> NoFit:
    return NoFit(refused.message, not refused.verdict.is_hopeless)
