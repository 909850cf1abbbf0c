"""Which pods a preemptor may take, and which must then go together. Only the jobs that are asked for are read."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain

from kuberuntime import kinds
from sidecar.api.groups import volcano_task_minimums
from sidecar.api.ids import GangId
from sidecar.api.wire import Minimum, Preempt, Victim
from sidecar.policy import victims
from sidecar.policy.budgets import Allowances, Budgets
from sidecar.policy.lineup import GROUPS_WITH_MINIMUMS, Job, Lineup
from sidecar.policy.precedence import stays
from sidecar.policy.reclaim import ByQuota
from sidecar.policy.victims import Allowance, Grade, Loss, Resort, Unit
from sidecar.state.context import Context
from sidecar.state.records import NodeInfo, PodInfo


class Groups:
    """The minimums of other schedulers' groups."""

    def __init__(self, context: Context) -> None:
        self._pod_groups = context.cache.digest(kinds.POD_GROUP, lambda group: group.spec.min_member)
        self._volcano_groups = context.cache.digest(kinds.VOLCANO_POD_GROUP, lambda group: group.spec)

    def minimums(self, gang: GangId, pods: list[PodInfo]) -> list[Minimum]:
        """A job goes whole unless its group names a minimum."""
        kind, key = gang.kind, gang.key
        uids = [pod.uid for pod in pods]
        if kind == "VolcanoPodGroup" and (spec := self._volcano_groups.get(key)):
            return [Minimum(max(spec.min_member, 1), uids)] + [
                Minimum(minimum, [each.uid for each in pods if each.pod and each.pod.task == task])
                for task, minimum in volcano_task_minimums(spec).items()
            ]
        return [Minimum((kind == "PodGroup" and self._pod_groups.get(key)) or len(uids), uids)]


class Candidates:
    """For one choice of victims. `named` are earlier choices' victims."""

    def __init__(
        self,
        context: Context,
        lineup: Lineup,
        groups: Groups,
        budgets: Budgets,
        precedence: ByQuota,
        asked: Preempt,
        named: Mapping[str, Victim],
    ) -> None:
        self._pods, self._now, self._attempt = context.pods, context.clock(), asked.attempt
        self._lineup, self._groups, self._may_take = lineup, groups, precedence.may_take
        self._allowances = Allowances(budgets) if budgets else None
        undeletable = set(asked.undeletable)
        saved = {named[uid].gang for uid in undeletable if uid in named and named[uid].whole}
        self._doomed = named.keys() - undeletable
        if saved:
            self._doomed = {uid for uid in self._doomed if named[uid].gang not in saved}
        self._named, self._nodes, self._precedence = named, context.nodes, precedence
        self._tariff = precedence.tariff(asked.attempt, self._doomed)
        self._spared = undeletable | lineup.dependants.drivers_of(asked.attempt)
        self._units: dict[Job, list[Unit]] = {}
        self._editions: dict[Job, int] = {}  # as read

    def going(self, leaving: list[PodInfo]) -> list[PodInfo]:
        """`leaving`, and the earlier victims whose deletion does not show yet."""
        doomed = (pod for uid in self._named if uid in self._doomed and (pod := self._pods.get(uid)))
        # A team may be out of debt by the time that the last of its victims shows as terminating.
        reclaims = self._precedence.is_within_quota(self._attempt)
        return leaving + [
            pod for pod in doomed if stays(pod) and (reclaims or self._may_take(self._attempt, pod))
        ]

    def still_owed(self, units: list[Unit], named: Mapping[str, Victim]) -> bool:
        """Whether the teams can spare these now, after all the victims that have been `named` meanwhile."""
        tariff = self._precedence.tariff(self._attempt, named)
        copies = [unit.copy() for unit in units if unit.loss]
        if tariff is None:
            return True
        if not all(map(tariff.admits, copies)):
            return False
        victims.ration(copies)
        return not any(unit.withdrawn for unit in copies)

    def still_stand(self, units: list[Unit]) -> bool:
        """Whether these would be read the same now, but for jobs that have ended."""
        lineup, pods = self._lineup, {pod for unit in units if unit.loss for pod in unit.pods}
        staying = [pod for pod in pods if self._pods.get(pod.uid) is pod and stays(pod)]
        led = (each for pod in staying for each in lineup.dependants.of(pod)) if lineup.dependants else ()
        return all(self._editions.get(job) == job.edition for job in map(lineup.job_of, staying)) and all(
            each in pods for each in led if self._is_staying(each)
        )

    def offers(self, nodes: list[str] | None, only_there: bool, must_break: bool) -> Iterator[list[Unit]]:
        """First the units on the `nodes` that a gang is pinned to. A driver elsewhere may take pods there with it."""
        offered = self._on(nodes or [])
        if offered:
            yield offered
        if not only_there or self._lineup.dependants:
            yield from self._cheapest_first(set(offered), must_break)

    def _on(self, nodes: list[str]) -> list[Unit]:
        units = (
            unit
            for node in filter(None, map(self._nodes.get, nodes))
            for pod in node.pods.values()
            for unit in self._units_of(self._lineup.job_of(pod))
            if _is_on(unit, node)
        )
        return list(dict.fromkeys(units))

    def _cheapest_first(self, offered: set[Unit], must_break: bool) -> Iterator[list[Unit]]:
        """Each unit, with the others on its nodes that are no graver a loss: room is of use only in one piece.

        Those that would break a budget come last, unless it is known that the preemptor `must_break` one.
        """
        cleared: dict[NodeInfo, Grade] = {}
        for unit in self._walk(must_break):
            if unit is None:
                yield []
                continue
            grade, found = unit.grade, [unit]
            for pod in unit.pods:
                if cleared.get(pod.node) != grade:
                    cleared[pod.node] = grade
                    for neighbour in pod.node.pods.values():
                        units = self._units_of(self._lineup.job_of(neighbour))
                        found += [each for each in units if each.grade <= grade and _is_on(each, pod.node)]
            if new := [each for each in dict.fromkeys(found) if each not in offered]:
                offered.update(new)
                yield new

    def _walk(self, must_break: bool) -> Iterator[Unit | None]:
        """None for a unit that is put off, so that a long walk can be set aside."""
        lineup, below_quota, protected = self._lineup, [], []
        extras = (unit for job in lineup.elastic(self._attempt) for unit in self._units_of(job))
        wholes = (
            unit for job in lineup.cheapest_first(self._attempt, self._now) for unit in self._units_of(job)
        )
        for unit in chain(
            (each for each in extras if each.loss is Loss.EXTRA),
            (each for each in wholes if each.loss is Loss.WHOLE),
        ):
            if unit.protected and not must_break:
                protected.append(unit)
                yield None
            elif unit.resort is Resort.BELOW_QUOTA:
                below_quota.append(unit)
                yield None
            else:
                yield unit
        yield from below_quota
        yield from protected

    def _units_of(self, job: Job) -> list[Unit]:
        units = self._units.get(job)
        if units is None:
            units = self._units[job] = self._read(job, self._dependants_from(job))
            if self._tariff:
                units[:] = filter(self._tariff.admits, units)
            if self._allowances:
                for unit in units:
                    self._allowances.attach(unit)
        return units

    def _read(self, job: Job, dependants: Mapping[str, list[str]]) -> list[Unit]:
        units = self._alone(job, dependants)
        if not (dependants and units and units[-1].loss is Loss.WHOLE):
            return units
        family = dict.fromkeys(
            self._lineup.job_of(self._pods[uid]) for uids in dependants.values() for uid in uids
        )
        others = (unit for each in family if each is not job for unit in self._alone(each, dependants))
        own = units.pop()
        wholes = [own, *(unit for unit in others if unit.loss is Loss.WHOLE)]
        joined = victims.with_dependants(own, wholes, dependants)
        return [*units, joined] if joined else units

    def _alone(self, job: Job, dependants: Mapping[str, list[str]]) -> list[Unit]:
        """Its extras, and then the whole of it, without other jobs that depend on it."""
        attempt, running = self._attempt, job.running
        self._editions.setdefault(job, job.edition)
        staying = [pod for pod in self._lineup.members(job) if self._is_staying(pod)]
        pods = [
            pod
            for pod in staying
            if pod.uid not in self._spared and stays(pod) and self._may_take(attempt, pod)
        ]
        if not pods:
            return []
        priority = max([pod.priority for pod in pods])
        if running:
            if running.spared or not self._may_take(attempt, pods[0], running.priority):
                return []
            if running.priority is not None:
                priority = max(priority, running.priority)
            minimums = running.minimums
        elif not all(pod.pod and self._may_take(attempt, pod) for pod in job.pods if self._is_staying(pod)):
            return []
        else:
            minimums = (
                self._groups.minimums(job.gang, staying) if job.gang.kind in GROUPS_WITH_MINIMUMS else []
            )
        units: list[Unit] = []
        size = len(minimums[0].uids) if minimums else len(staying)
        if minimums and size > minimums[0].minimum:
            uids = {pod.uid for pod in staying}
            allowances = [_allowance(minimum, uids) for minimum in minimums]
            units += victims.extras(job.gang, pods, priority, allowances, dependants)
        if len(pods) == size:
            units.append(victims.whole(job.gang, pods, priority, self._now))
        return units

    def _dependants_from(self, job: Job) -> dict[str, list[str]]:
        """By driver's uid, for this job and every job that depends on it."""
        lineup, found = self._lineup, dict[str, list[str]]()
        if not lineup.dependants:
            return found
        reached, frontier = {job}, [job]
        while frontier:
            for pod in filter(self._is_staying, lineup.members(frontier.pop())):
                if led := list(filter(self._is_staying, lineup.dependants.of(pod))):
                    found[pod.uid] = [each.uid for each in led]
                    jobs = [each for each in dict.fromkeys(map(lineup.job_of, led)) if each not in reached]
                    reached.update(jobs)
                    frontier += jobs
        return found

    def _is_staying(self, info: PodInfo) -> bool:
        return info.uid not in self._doomed and not (info.pod and info.pod.terminating)


def _is_on(unit: Unit, node: NodeInfo) -> bool:
    """A whole job was found by a pod of it on the node."""
    return unit.loss is Loss.WHOLE or unit.pods[0].node is node


def _allowance(minimum: Minimum, staying: set[str]) -> Allowance:
    uids = staying.intersection(minimum.uids)
    return Allowance(len(uids) - minimum.minimum, uids)


def going_anyway(pods: Iterable[PodInfo], named: Mapping[str, Victim]) -> list[Unit]:
    """A gang's earlier victims stay together, in case nobody has asked for their deletion after all."""
    units = []
    together: dict[GangId, Unit] = {}
    for pod in pods:
        if victim := named.get(pod.uid):
            together.setdefault(victim.gang, Unit(Loss.NONE, victim.gang, [])).pods.append(pod)
        else:
            units.append(Unit(Loss.NONE, pod.gang, [pod]))
    return [*together.values(), *units]
