"""Matches on a graph file. Time is the clock's, and a job is gone at its end."""

import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from fluxion.ledger import Hold, Ledger, first_jobid
from fluxion.matcher import Matcher
from fluxion.results import Allocation, NoFit, Reservation, Resource
from fluxion.walk.planner import HORIZON
from graphs import Graph
from graphs.usage import NodeUse, usage_of
from graphs.writer import dump_graph
from jobspec import Jobspec
from jobspec.constraints import Hostlist
from jobspec.tree import Count, Request
from kuberuntime.keys import ZONE
from sidecar.public.backend import UNIT_BYTES, Job, Pods


@dataclass(frozen=True, slots=True)
class _Room:
    parts: Sequence[Allocation | Reservation]
    nodes: list[str]


class GraphBackend:
    def __init__(self, graph: Graph, policy: str, clock: Callable[[], float] = time.time) -> None:
        self._graph, self._matcher, self._clock = graph, Matcher(graph, policy), clock
        self._is_fluences = graph.names[0] == "k8scluster0"
        self._ledger: Ledger[_Room] = Ledger(self._release, first_jobid(clock()) + 1)

    def allocate(self, spec: Jobspec, or_reserve: bool, key: str, owner: str) -> Job | NoFit:
        matched = self._matcher.match_allocate(spec, or_reserve, self._now())
        if isinstance(matched, NoFit):
            return matched
        end = matched.at + spec.duration if 0 < spec.duration < HORIZON else 0
        return self._keep([matched], key, owner, end, [])

    def allocate_pods(self, pods: Pods, key: str, owner: str) -> Job | NoFit:
        """One match for each pod, since a jobspec cannot say that slots may, but need not, share a node."""
        now, refusal, most = self._now(), NoFit("the graph has no nodes", False), -1
        for nodes in self._zones if pods.one_zone else [None]:
            spec, taken = self._pod_spec(pods, nodes), list[Allocation | Reservation]()
            while len(taken) < pods.count:
                matched = self._matcher.match_allocate(spec, now=now)
                if isinstance(matched, NoFit):
                    if len(taken) > most:
                        most = len(taken)
                        room = f"room for {most} of {pods.count} pods{' in one zone' * pods.one_zone}"
                        refusal = NoFit(f"{room}: {matched.reason}", matched.satisfiable)
                    break
                taken.append(matched)
            else:
                return self._keep(taken, key, owner, 0, [self._node_of(each) for each in taken])
            for each in taken:
                self._matcher.cancel(each.jobid)
        return refusal

    def unsatisfiable(self, spec: Jobspec) -> str | None:
        return self._matcher.why_unsatisfiable(spec)

    def cancel(self, jobid: int) -> Job | None:
        now = self._now()
        return _job(hold, now) if (hold := self._ledger.cancel(jobid)) else None

    def find(self, key: str) -> Job | None:
        now = self._now()
        return _job(hold, now) if (hold := self._ledger.find(key)) else None

    def jobs(self) -> list[Job]:
        now = self._now()
        return [_job(hold, now) for hold in self._ledger.holds()]

    def held_by(self, owner: str) -> int:
        self._now()
        return sum(hold.owner == owner for hold in self._ledger.holds())

    def resources(self, jobid: int) -> Mapping[str, Resource]:
        return {path: each for part in self._parts(jobid) for path, each in part.resources.items()}

    def jgf(self, jobid: int) -> bytes:
        parts = self._parts(jobid)
        return dump_graph(self._graph, {at: each for part in parts for at, each in part.vertices().items()})

    def graph(self) -> Graph:
        return self._graph

    def usage(self) -> dict[str, NodeUse]:
        now = self._now()
        held = {
            job.key or str(job.jobid): [
                path for path, each in self.resources(job.jobid).items() if each.exclusive
            ]
            for job in self.jobs()
            if job.start <= now
        }
        return usage_of(self._graph, held)

    def _now(self) -> int:
        now = int(self._clock())
        self._ledger.expire(now)
        return now

    def _parts(self, jobid: int) -> Sequence[Allocation | Reservation]:
        return hold.room.parts if (hold := self._ledger.get(jobid)) else ()

    def _release(self, room: _Room) -> None:
        for part in room.parts:
            self._matcher.cancel(part.jobid)

    def _keep(
        self, parts: Sequence[Allocation | Reservation], key: str, owner: str, end: int, nodes: list[str]
    ) -> Job:
        hold = self._ledger.open(_Room(parts, nodes), key or None, owner, end or None)
        return _job(hold, int(self._clock()))

    def _pod_spec(self, pods: Pods, nodes: Hostlist | None) -> Jobspec:
        amounts = {"core": pods.cores, "gpu": pods.gpus, "memory": -(-pods.memory // self._memory_unit)}
        inside = tuple(Request(kind, Count(n, n), exclusive=True) for kind, n in amounts.items() if n)
        return Jobspec((Request("node", children=inside),), constraint=nodes, skips_levels=True)

    @cached_property
    def _memory_unit(self) -> int:
        unit = next((self._graph.units[vertex] for vertex in self._graph.of_type("memory")), "MB")
        return UNIT_BYTES.get(unit, 2**20)

    @cached_property
    def _zones(self) -> list[Hostlist]:
        """By the zone label, else by parent. Fluence gives each node a subnet of its own, named after the zone."""
        graph, zones = self._graph, defaultdict[str | int, set[str]](set)
        for node in graph.of_type("node"):
            parent = max(graph.parents[node], 0)
            subnet = graph.basenames.get(parent, parent) if self._is_fluences else parent
            zones[graph.properties.get(node, {}).get(ZONE, subnet)].add(graph.names[node])
        return [Hostlist(frozenset(names)) for names in zones.values()]

    def _node_of(self, job: Allocation | Reservation) -> str:
        """Fluence's graphs keep the Kubernetes name in `basename`, and add an index to `name`."""
        graph = self._graph
        node = next(vertex for vertex in job.vertices() if graph.type_of(vertex) == "node")
        return graph.basenames.get(node, graph.names[node]) if self._is_fluences else graph.names[node]


def _job(hold: Hold[_Room], now: int) -> Job:
    """A reservation is an allocation once its time has come."""
    start, end = hold.room.parts[0].at, int(hold.expires or 0)
    return Job(hold.jobid, str(hold.key or ""), hold.owner, start, end, start > now, hold.room.nodes)
