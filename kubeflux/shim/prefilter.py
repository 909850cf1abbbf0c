"""Runs PreFilter, Filter and Score over a candidate, to compile what the sidecar is asked."""

from collections.abc import Callable, Collection
from itertools import count

from kubeflux.config import Config
from kubeflux.framework import Node, Pod
from kubeflux.shim.cycle import CycleState
from kubeflux.shim.needs import Candidate, Compiled, Need
from kubeflux.shim.profiles import Profiles
from kubeflux.shim.runtime import Profile
from kubeflux.workloads.templates import spread_of
from sidecar.api.annotations import parse_duration
from sidecar.api.ids import HoldKey, HoldKind
from sidecar.api.wire import Attempt, Member, Part, Reclaim, Shape


class Attempts:
    def __init__(
        self,
        config: Config,
        profiles: Profiles,
        nodes: Collection[Node],
        edition: Callable[[], int],
        identity: str,
        clock: Callable[[], float],
    ) -> None:
        """`nodes` are for users' Filter and Score plugins. `edition` changes with what built-in ones would say."""
        self.drain_after = parse_duration(config.backfill.drain_after)
        reclaim_after = config.backfill.reclaim_after
        self._reclaim_after = None if reclaim_after is None else parse_duration(reclaim_after)
        self._preemption = config.preemption.enabled
        self._profiles, self._nodes, self._clock = profiles, nodes, clock
        self._edition = edition
        self._keys = (HoldKey(HoldKind.ATTEMPT, f"{identity}-{number}") for number in count(1))

    async def prefilter(self, candidate: Candidate) -> CycleState:
        """May raise Rejected."""
        gang, info, now = candidate.gang, candidate.info, self._clock()
        cycle, profile = CycleState(gang, candidate=candidate), self._profiles.of(info)
        compiled = candidate.compiled
        if compiled is None or compiled.edition != self._edition() or profile.has_own_filters:
            compiled = candidate.compiled = await self._compile(cycle, profile)
        may_preempt = self._preemption and profile.name in self._profiles.own and candidate.may_preempt
        cycle.attempt = Attempt(
            info.hold.key if info.hold else next(self._keys),
            info.id,
            compiled.shapes,
            compiled.tree,
            gang.priority,
            candidate.runtime,
            service=candidate.service,
            min_resources={} if candidate.need.counted else candidate.declared.min_resources,
            replaces=candidate.declared.holds,
            vacated=sorted(info.life.assumed | info.life.kept),
            survivors=candidate.survivors,
            # A nominee has its room, and needs no reservation.
            optional=candidate.optional or info.life.nominated,
            drain=now - candidate.since >= self.drain_after,
            preempt=may_preempt and now >= info.life.preempt_at,
            urgent=candidate.urgent,
            ttl=info.hold.ttl if info.hold else None,
            team=candidate.team,
        )
        if may_preempt and self._reclaim_after is not None:
            cycle.attempt.reclaim = Reclaim(candidate.since, self._reclaim_after)
        return cycle

    async def _compile(self, cycle: CycleState, profile: Profile) -> Compiled:
        candidate, shapes, edition = cycle.candidate, _Shapes(cycle, profile, self._nodes), self._edition()
        tree = await shapes.part(candidate.need)
        tree.beside = list(dict.fromkeys(candidate.need.beside))  # a gang stays close even unasked
        tree.minimum = max(tree.minimum, len(candidate.declared.late) + (not candidate.only_late))
        return Compiled(shapes.shapes, tree, edition)


class _Shapes:
    def __init__(self, cycle: CycleState, profile: Profile, nodes: Collection[Node]) -> None:
        self.shapes: list[Shape] = []
        self._cycle, self._profile, self._nodes = cycle, profile, nodes
        self._asks: list[tuple[object, ...]] = []

    async def part(self, need: Need) -> Part:
        members: dict[int, list[Member]] = {}
        for pod in need.waiting:
            members.setdefault(await self._compile(pod), []).append(self._cycle.member)
        parts = [Part(0, shape, alike) for shape, alike in members.items()]
        part = parts[0] if len(parts) == 1 and not need.parts else Part(0, parts=parts)
        for each in need.parts:
            if any(each.all_waiting()):
                part.parts.append(await self.part(each))
        part.minimum, part.required, part.preferred = need.pods, need.role.required, need.role.preferred
        if part.required or part.preferred:
            part.beside = list(dict.fromkeys(need.beside))
        return part

    async def _compile(self, pod: Pod) -> int:
        """The number of the pod's shape."""
        cycle, meta, spec = self._cycle, pod.metadata, pod.spec
        ask = (
            *(spec.containers, spec.init_containers, spec.resources, spec.overhead, spec.host_network),
            *(spec.node_selector, spec.affinity, spec.tolerations),
            spec.topology_spread_constraints and spread_of(pod),
        )
        number = self._asks.index(ask) if ask in self._asks else len(self._asks)
        if new := number == len(self._asks):
            self._asks.append(ask)
            self.shapes.append(Shape(meta.namespace, spreading=self._profile.spreading))
        late = meta.uid in cycle.candidate.declared.late
        cycle.shape, cycle.member = self.shapes[number], Member(meta.uid, meta.name, meta.labels, late=late)
        skipped = await self._profile.pre_filter(cycle, pod, new)
        if new and self._profile.judges_nodes:
            cycle.shape.opinions = self._profile.opinions(cycle, pod, self._nodes, skipped)
        return number
