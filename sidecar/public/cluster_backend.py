"""Matches on a live cluster. A request becomes a gang of pods yet to be made, and its hold lapses in time."""

import uuid
from collections import Counter
from collections.abc import Callable, Mapping

from fluxion.results import NoFit, Resource
from graphs import Graph, GraphBuilder
from graphs.usage import NodeUse
from graphs.writer import dump_graph
from jobspec import Jobspec
from jobspec.schemas import brief
from jobspec.tree import SLOT, Request
from kuberuntime.keys import ZONE
from sidecar.api.annotations import LONGEST, parse_duration
from sidecar.api.ids import GangId, HoldKey
from sidecar.api.wire import MAX_IMAGINED, Attempt, Member, Part, Refused, Shape, Verdict
from sidecar.decision import Ask, Waits
from sidecar.engine import Engine
from sidecar.public.backend import UNIT_BYTES, Job, Pods
from sidecar.public.export import GPU, cluster_graph, cluster_usage
from sidecar.state.allocations import PodHold


class ClusterBackend:
    def __init__(self, engine: Engine, leading: Callable[[], bool] = lambda: True) -> None:
        self._engine, self._ledger, self._leading = engine, engine.ledger, leading
        self._ttl = parse_duration(engine.context.settings.hold_ttl)

    def allocate(self, spec: Jobspec, or_reserve: bool, key: str, owner: str) -> Job | NoFit:
        if or_reserve:
            raise ValueError("or_reserve needs a graph file: on a cluster, `kubeflux whatif` gives the start")
        return self._hold(self._attempt(spec, key), owner)

    def allocate_pods(self, pods: Pods, key: str, owner: str) -> Job | NoFit:
        amounts = {
            "cpu": pods.cores * 1000,
            "memory": pods.memory,
            GPU: pods.gpus,
            "ephemeral-storage": pods.storage,
        }
        shape = Shape("", {name: amount for name, amount in amounts.items() if amount})
        zoned = pods.one_zone and any(ZONE in node.labels for node in self._engine.context.nodes.values())
        tree = Part(pods.count, 0, _members(pods.count), required=ZONE if zoned else None)
        hold, gang = HoldKey.parse(key or uuid.uuid4().hex), GangId("", "", key or "a Fluence match")
        return self._hold(Attempt(hold, gang, [shape], tree, ttl=self._ttl), owner)

    def unsatisfiable(self, spec: Jobspec) -> str | None:
        with self._engine.decider.decide(self._attempt(spec, ""), Ask.WHERE) as decision:
            no_fit = _no_fit(decision.refused) if isinstance(decision, Waits) else None
        return no_fit.reason if no_fit and not no_fit.satisfiable else None

    def cancel(self, jobid: int) -> Job | None:
        hold = self._ledger.get(jobid)
        if hold is None:
            return None
        if hold.expires is None:
            raise ValueError(f"job {jobid} is a gang that the scheduler is binding; delete its pods instead")
        job = self._job(hold)
        self._engine.allocations.cancel(hold)
        return job

    def find(self, key: str) -> Job | None:
        hold = self._ledger.find(HoldKey.parse(key))
        return self._job(hold) if hold and hold.expires else None

    def jobs(self) -> list[Job]:
        return [self._job(hold) for hold in self._ledger.holds()]

    def held_by(self, owner: str) -> int:
        return sum(hold.owner == owner for hold in self._ledger.holds())

    def resources(self, jobid: int) -> Mapping[str, Resource]:
        found = {"/cluster0": Resource(1, False)}
        for node, amounts in self._amounts(jobid).items():
            found[f"/cluster0/{node}"] = Resource(1, False)
            found |= {f"/cluster0/{node}/{name}": Resource(amount, True) for name, amount in amounts.items()}
        return found

    def jgf(self, jobid: int) -> bytes:
        builder = GraphBuilder()
        root = builder.add(None, "cluster")
        for number, (node, amounts) in enumerate(self._amounts(jobid).items()):
            parent = builder.add(root, "node", number, name=node)
            for name, amount in amounts.items():
                builder.add(parent, name, name=name, size=amount)
        return dump_graph(builder.build())

    def graph(self) -> Graph:
        return cluster_graph(self._engine)

    def usage(self) -> dict[str, NodeUse]:
        return cluster_usage(self._engine)

    def _amounts(self, jobid: int) -> dict[str, Counter[str]]:
        amounts: dict[str, Counter[str]] = {}
        for slot in self._engine.allocations.assumed_in(self._ledger.get(jobid)):
            requests = slot.recipe.shape.requests if slot.recipe else {}
            named = {
                "millicpu" if name == "cpu" else name.rpartition("/")[2]: n for name, n in requests.items()
            }
            amounts.setdefault(slot.node.name, Counter()).update(named)
        return amounts

    def _hold(self, attempt: Attempt, owner: str) -> Job | NoFit:
        if not self._leading():
            raise ConnectionError("this is a standby, and only the leader allocates")
        if self._ledger.find(attempt.key):
            raise ValueError(f"the key {str(attempt.key)!r} is the scheduler's")
        outcome = self._engine.allocator.allocate(attempt, owner)
        if isinstance(outcome, Refused):
            return _no_fit(outcome)
        hold = self._ledger.get(outcome.jobid)
        assert hold is not None
        return self._job(hold)

    def _job(self, hold: PodHold) -> Job:
        nodes = [slot.node.name for slot in self._engine.allocations.assumed_in(hold)]
        return Job(
            hold.jobid, str(hold.key), hold.owner, int(hold.start), int(hold.expires or 0), nodes=nodes
        )

    def _attempt(self, spec: Jobspec, key: str) -> Attempt:
        if spec.constraint is not None:
            raise ValueError(
                "attributes.system.constraints needs a graph file; on a cluster, use a node selector"
            )
        key = key or uuid.uuid4().hex
        shapes, parts = [], []
        least = sum(request.count.min for request in spec.resources)
        if least > MAX_IMAGINED:
            raise ValueError(f"resources: {least} pods are over the limit of {MAX_IMAGINED}")
        spare = (MAX_IMAGINED - least) // len(spec.resources)
        for number, request in enumerate(spec.resources):
            if request.type not in ("node", SLOT) or (request.exclusive and request.type == "node"):
                raise ValueError(f"resources[{number}]: on a cluster this must be a slot, or a shared node")
            amounts = _sum(request.children, 1)
            count = request.count
            plain = (count.operator, count.operand) == ("+", 1)
            most = min(count.max or MAX_IMAGINED, count.min + spare) if plain else count.min
            shapes.append(Shape("", dict(amounts), one_per_node=key if request.type == "node" else ""))
            parts.append(Part(count.min, number, _members(most)))
        ttl = min(spec.duration or self._ttl, LONGEST)
        return Attempt(
            HoldKey.parse(key), GangId("match", "", key), shapes, Part(0, parts=parts), runtime=ttl, ttl=ttl
        )


def _no_fit(refused: Refused) -> NoFit:
    return NoFit(refused.message, refused.verdict in (Verdict.NOT_NOW, Verdict.GAVE_UP))


def _members(count: int) -> list[Member]:
    stem = uuid.uuid4().hex
    return [Member(f"{stem}-{number}", f"slot {number}") for number in range(count)]


def _sum(requests: tuple[Request, ...], times: int) -> Counter[str]:
    """What one pod needs. A cluster knows nothing of sockets, so they only multiply."""
    amounts: Counter[str] = Counter()
    for request in requests:
        count = times * request.count.min
        if request.type == "node":
            raise ValueError("a node inside a slot is exclusive, and that needs a graph file")
        if request.type == "core":
            amounts["cpu"] += count * 1000
        elif request.type == "memory":
            if (unit := request.unit or "GB") not in UNIT_BYTES:
                raise ValueError(f"the unit of memory must be B, KB, MB, GB or TB, not {brief(unit)}")
            amounts["memory"] += count * UNIT_BYTES[unit]
        elif not request.children:
            amounts[GPU if request.type == "gpu" else request.type] += count
        amounts += _sum(request.children, count)
    return amounts
