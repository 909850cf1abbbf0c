"""Which pods a preemptor may take, and which must then go together."""

from collections.abc import Iterable, Iterator, Mapping

from kuberuntime import kinds
from kuberuntime.selectors import matches_labels
from sidecar.api.groups import volcano_task_minimums
from sidecar.api.ids import GangId
from sidecar.api.wire import Minimum, Preempt, Running, Victim
from sidecar.policy import victims
from sidecar.policy.dependants import dependants_among, drivers_of
from sidecar.policy.precedence import Precedence
from sidecar.policy.victims import Allowance, Loss, Unit
from sidecar.state.context import Context
from sidecar.state.records import PodInfo


class Candidates:
    def __init__(self, context: Context, precedence: Precedence) -> None:
        self._pods, self._precedence = context.pods, precedence
        self._budgets = context.cache.store(kinds.POD_DISRUPTION_BUDGET)
        self._budgets.index("namespace", lambda budget: (budget.metadata.namespace,))
        self._pod_groups = context.cache.digest(kinds.POD_GROUP, lambda group: group.spec.min_member)
        self._volcano_groups = context.cache.digest(kinds.VOLCANO_POD_GROUP, lambda group: group.spec)

    def units(
        self,
        asked: Preempt,
        below: list[PodInfo],
        leaving: list[PodInfo],
        named: Mapping[str, Victim],
        now: float,
    ) -> list[Unit]:
        """`below` may be taken, `leaving` are terminating, and `named` are earlier choices' victims."""
        undeletable = set(asked.undeletable)
        saved = {named[uid].gang for uid in undeletable if uid in named and named[uid].whole}
        doomed = {uid for uid, victim in named.items() if uid not in undeletable and victim.gang not in saved}
        going = leaving + [pod for pod in below if pod.uid in doomed]
        staying = {
            uid: each
            for uid, each in self._pods.items()
            if uid not in doomed and not (each.pod and each.pod.terminating)
        }
        spared = undeletable | drivers_of(asked.attempt, below)
        takeable = {pod.uid: pod for pod in below if pod.uid in staying and pod.uid not in spared}
        dependants = dependants_among(staying.values())
        units: list[Unit] = []
        wholes: list[Unit] = []
        for gang in (*asked.running, *self._unlisted(asked, staying)):
            pods = [takeable[uid] for uid in gang.minimums[0].uids if uid in takeable]
            if gang.spared or not (pods and self._precedence.may_take(asked.attempt, pods[0], gang.priority)):
                continue
            priority = max(pod.priority for pod in pods)
            if gang.priority is not None:
                priority = max(priority, gang.priority)
            if len(gang.minimums[0].uids) > gang.minimums[0].minimum:
                minimums = [_allowance(minimum, staying) for minimum in gang.minimums]
                units += victims.extras(gang.gang, pods, priority, minimums, dependants)
            if len(pods) == len(gang.minimums[0].uids):
                wholes.append(victims.whole(gang.gang, pods, priority, now))
        units += victims.with_dependants(wholes, dependants) if dependants else wholes
        if len(self._budgets):
            self._attach_budgets(units)
        return _going_anyway(going, named) + units

    def _unlisted(self, asked: Preempt, staying: Mapping[str, PodInfo]) -> Iterator[Running]:
        """Other schedulers' jobs, another kubeflux's among them; and our gangs of one."""
        listed = {uid for gang in asked.running for uid in gang.minimums[0].uids}
        jobs: dict[GangId, list[PodInfo]] = {}
        out_of_reach = set()
        for uid, info in staying.items():
            if info.pod is None or not self._precedence.may_take(asked.attempt, info):
                out_of_reach.add(info.gang)
            elif uid not in listed:
                jobs.setdefault(info.gang, []).append(info)
        for gang, pods in jobs.items():
            if gang not in out_of_reach:
                yield Running(gang, self._minimums(gang, pods))

    def _minimums(self, gang: GangId, pods: list[PodInfo]) -> list[Minimum]:
        """A job goes whole unless its group names a minimum."""
        kind, key = gang.kind, gang.key
        uids = [pod.uid for pod in pods]
        if kind == "VolcanoPodGroup" and (spec := self._volcano_groups.get(key)):
            return [Minimum(max(spec.min_member, 1), uids)] + [
                Minimum(minimum, [each.uid for each in pods if each.pod and each.pod.task == task])
                for task, minimum in volcano_task_minimums(spec).items()
            ]
        return [Minimum((kind == "PodGroup" and self._pod_groups.get(key)) or len(uids), uids)]

    def _attach_budgets(self, units: list[Unit]) -> None:
        allowances: dict[str, Allowance] = {}
        for unit in units:
            for pod in unit.pods:
                for budget in self._budgets.lookup("namespace", pod.namespace):
                    status = budget.status
                    if (
                        matches_labels(budget.spec.selector, pod.labels)
                        and pod.name not in status.disrupted_pods
                    ):
                        allowance = allowances.setdefault(
                            budget.metadata.key, Allowance(status.disruptions_allowed, set())
                        )
                        allowance.uids.add(pod.uid)
                        if allowance not in unit.budgets:
                            unit.budgets.append(allowance)
            victims.ration([unit])


def _allowance(minimum: Minimum, staying: Mapping[str, PodInfo]) -> Allowance:
    uids = {uid for uid in minimum.uids if uid in staying}
    return Allowance(len(uids) - minimum.minimum, uids)


def _going_anyway(pods: Iterable[PodInfo], named: Mapping[str, Victim]) -> list[Unit]:
    """A gang's earlier victims stay together, in case nobody has asked for their deletion after all."""
    units = []
    together: dict[GangId, Unit] = {}
    for pod in pods:
        if victim := named.get(pod.uid):
            together.setdefault(victim.gang, Unit(Loss.NONE, victim.gang, [])).pods.append(pod)
        else:
            units.append(Unit(Loss.NONE, pod.gang, [pod]))
    return [*together.values(), *units]
