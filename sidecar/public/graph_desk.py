"""Matches on a graph file. Time is the clock's, and a job is gone at its end."""

import heapq
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fluxion.ledger import first_jobid
from fluxion.matcher import Matcher
from fluxion.results import Allocation, NoFit, Reservation, Resource
from graphs import Graph
from graphs.model import NODE_TYPES
from graphs.usage import NodeUse, usage_of
from graphs.writer import dump_graph
from jobspec import Jobspec, parse_jobspec
from sidecar.public.desk import UNIT_BYTES, Job, Pods


class GraphDesk:
    def __init__(self, graph: Graph, policy: str, clock: Callable[[], float] = time.time) -> None:
        self._graph, self._matcher, self._clock = graph, Matcher(graph, policy), clock
        self._last_jobid = first_jobid(clock())
        self._jobs: dict[int, tuple[Job, Sequence[Allocation | Reservation]]] = {}
        self._keys: dict[str, Job] = {}
        self._owners: Counter[str] = Counter()
        self._ends: list[tuple[int, int]] = []

    def allocate(self, spec: Jobspec, or_reserve: bool, key: str, owner: str) -> Job | NoFit:
        matched = self._matcher.match_allocate(spec, or_reserve, self._now())
        if isinstance(matched, NoFit):
            return matched
        end = matched.at + spec.duration if spec.duration else 0
        return self._keep([matched], key, owner, end, [])

    def allocate_pods(self, pods: Pods, key: str, owner: str) -> Job | NoFit:
        """One match for each pod, since a jobspec cannot say that slots may, but need not, share a node."""
        graph, now = self._graph, self._now()
        zones: dict[int, list[str]] = {}
        for node in graph.of_type(*NODE_TYPES) if pods.one_zone else ():
            zones.setdefault(graph.parents[node], []).append(graph.names[node])
        refusal = NoFit("the graph has no nodes", False)
        for hosts in zones.values() if pods.one_zone else [None]:
            spec, taken = self._pod_spec(pods, hosts), list[Allocation | Reservation]()
            while len(taken) < pods.count:
                matched = self._matcher.match_allocate(spec, now=now)
                if isinstance(matched, NoFit):
                    refusal = NoFit(
                        f"room for {len(taken)} of {pods.count} pods: {matched.reason}", matched.satisfiable
                    )
                    break
                taken.append(matched)
            else:
                return self._keep(taken, key, owner, 0, [self._node_of(each) for each in taken])
            for each in taken:
                self._matcher.cancel(each.jobid)
        return refusal

    def unsatisfiable(self, spec: Jobspec) -> str | None:
        if self._matcher.satisfiable(spec):
            return None
        refusal = self._matcher.match_allocate(spec, now=self._now())
        assert isinstance(refusal, NoFit)
        return refusal.reason

    def cancel(self, jobid: int) -> Job | None:
        if jobid not in self._jobs:
            return None
        job, parts = self._jobs.pop(jobid)
        for part in parts:
            self._matcher.cancel(part.jobid)
        self._keys.pop(job.key, None)
        self._owners -= {job.owner: 1}
        if len(self._ends) > 2 * len(self._jobs) + 64:
            self._ends = sorted(entry for entry in self._ends if entry[1] in self._jobs)
        return job

    def find(self, key: str) -> Job | None:
        self._now()
        return self._keys.get(key)

    def jobs(self) -> list[Job]:
        self._now()
        return [job for job, _ in self._jobs.values()]

    def held_by(self, owner: str) -> int:
        self._now()
        return self._owners[owner]

    def resources(self, jobid: int) -> Mapping[str, Resource]:
        return {path: each for part in self._jobs[jobid][1] for path, each in part.resources.items()}

    def jgf(self, jobid: int) -> bytes:
        found = ((self._graph.find(path), each) for path, each in self.resources(jobid).items())
        return dump_graph(
            self._graph, {at: (each.amount, each.exclusive) for at, each in found if at is not None}
        )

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
        while self._ends and self._ends[0][0] <= now:
            self.cancel(heapq.heappop(self._ends)[1])
        return now

    def _keep(
        self, parts: Sequence[Allocation | Reservation], key: str, owner: str, end: int, nodes: list[str]
    ) -> Job:
        self._last_jobid += 1
        job = Job(self._last_jobid, key, owner, parts[0].at, end, isinstance(parts[0], Reservation), nodes)
        self._jobs[job.jobid] = job, parts
        self._owners[owner] += 1
        if key:
            self._keys[key] = job
        if end:
            heapq.heappush(self._ends, (end, job.jobid))
        return job

    def _pod_spec(self, pods: Pods, hosts: list[str] | None) -> Jobspec:
        unit = next((self._graph.units[vertex] for vertex in self._graph.of_type("memory")), "MB")
        amounts = {
            "core": pods.cores,
            "gpu": pods.gpus,
            "memory": -(-pods.memory // UNIT_BYTES.get(unit, 2**20)),
        }
        inside = [{"type": kind, "count": count} for kind, count in amounts.items() if count]
        slot = {"type": "slot", "count": 1, "label": "pod", "with": inside}
        system: dict[str, Any] = {"duration": 0, **({"constraints": {"hostlist": hosts}} if hosts else {})}
        return parse_jobspec(
            {
                "version": 1,
                "resources": [{"type": "node", "count": 1, "with": [slot]}],
                "tasks": [{"command": ["pod"], "slot": "pod", "count": {"per_slot": 1}}],
                "attributes": {"system": system},
            }
        )

    def _node_of(self, job: Allocation | Reservation) -> str:
        """Fluence's graphs keep the Kubernetes name in `basename`, and add an index to `name`."""
        graph = self._graph
        vertices = (graph.find(path) for path in job.resources)
        node = next(each for each in vertices if each is not None and graph.type_of(each) in NODE_TYPES)
        return (
            graph.basenames.get(node, graph.names[node])
            if graph.names[0] == "k8scluster0"
            else graph.names[node]
        )
