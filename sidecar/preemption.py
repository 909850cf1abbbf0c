"""Chooses victims: as few as let the whole preemptor fit, and never so many of a gang that it is left short.

Units are ordered from the cheapest, and bisection finds the fewest that make room. Then each is reprieved if the
gang fits without it, the dearest first. Every step asks the real search, so topology, NUMA and devices all count.
If the choice overdraws a gang's extras or a budget, it is made again without the excess.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass

from fluxion.pack import Plan
from fluxion.pack.model import Terms
from jobspec.tree import Request
from kuberuntime import kinds
from kuberuntime.objects.gangs import VolcanoPodGroup
from kuberuntime.selectors import matches_labels
from sidecar import victims
from sidecar.annotations import parse_duration
from sidecar.facet import Context
from sidecar.records import Tenant
from sidecar.tenancy import Tenancy
from sidecar.victims import Allowance, Loss, Unit
from sidecar.wire import Floor, Preempt, Running, Victim

_ROUNDS = 4
_REPRIEVES = 256
_SHORTEST_PATIENCE = 60.0


@dataclass(slots=True)
class _Nomination:
    hold: str
    victims: dict[str, str]
    """The gang of each, by uid. Their deletion may not show yet."""
    remaining: int
    lags_until: float = 0.0


class Preemption:
    def __init__(self, context: Context, tenancy: Tenancy) -> None:
        self._book, self._tenants, self._tenancy = context.book, context.tenants, tenancy
        self._budgets = context.cache.store(kinds.POD_DISRUPTION_BUDGET)
        self._budgets.index("namespace", lambda budget: (budget.metadata.namespace,))
        self._minimums = {
            "PodGroup": context.cache.digest(kinds.POD_GROUP, lambda group: group.spec.min_member),
            "VolcanoPodGroup": context.cache.digest(kinds.VOLCANO_POD_GROUP, _volcano_minimum),
        }
        self._patience = max(parse_duration(context.settings.numa.stale_after), _SHORTEST_PATIENCE)
        self._gone: set[int] = set()
        self._nominations: dict[str, _Nomination] = {}  # by preemptor

    def could_help(self, priority: int, request: Request, terms: Terms) -> bool:
        if min(self._tenancy.priorities, default=priority) >= priority:
            return False
        try:
            return self._plan_without(self._below(priority), request, terms) is not None
        finally:
            self._suppose_gone(())

    def may_lag(self, gang: str, now: float) -> bool:
        """Whether a victim of this gang went so lately that its claims or zones may not be shown free yet."""
        nomination = self._nominations.get(gang)
        if nomination is None or not self._tenancy.ledger.find(nomination.hold):
            return False
        remaining = sum(uid in self._tenants for uid in nomination.victims)
        if remaining < nomination.remaining:
            nomination.remaining, nomination.lags_until = remaining, now + self._patience
        return now < nomination.lags_until

    @contextmanager
    def choose(
        self, asked: Preempt, request: Request, terms: Terms
    ) -> Iterator[tuple[Plan | None, list[Victim]]]:
        """While this lasts the victims are supposed gone, so that the plan can be committed."""

        def plan(taken: Iterable[Unit]) -> Plan | None:
            return self._plan_without((pod for unit in taken for pod in unit.pods), request, terms)

        attempt, find = asked.attempt, self._tenancy.ledger.find
        self._nominations = {gang: each for gang, each in self._nominations.items() if find(each.hold)}
        try:
            units = _choose(self._units(asked, terms.now), plan)
            found = None if units is None else plan(units)
            chosen = {pod.uid: _victim(pod, unit) for unit in units or () for pod in unit.pods if found}
            if found:
                gangs = {uid: victim.gang for uid, victim in chosen.items()}
                self._nominations[attempt.gang] = _Nomination(attempt.key, gangs, len(gangs))
            yield found, list(chosen.values())
        finally:
            self._suppose_gone(())

    def _below(self, priority: int) -> list[Tenant]:
        tenants = (self._tenancy.by_seat[seat] for seat in self._book.seats_below(priority))
        return [tenant for tenant in tenants if tenant.pod is not None and tenant.priority < priority]

    def _units(self, asked: Preempt, now: float) -> list[Unit]:
        priority = asked.attempt.priority
        doomed = {uid: gang for each in self._nominations.values() for uid, gang in each.victims.items()}
        units, living = [], {}
        named: dict[str, Unit] = {}  # together, in case nobody has asked for their deletion after all
        for tenant in self._below(priority):
            if tenant.pod and tenant.pod.terminating:
                units.append(Unit(Loss.NONE, tenant.gang, [tenant]))
            elif gang := doomed.get(tenant.uid):
                named.setdefault(gang, Unit(Loss.NONE, gang, [])).pods.append(tenant)
            else:
                living[tenant.uid] = tenant
        units += named.values()
        for running in asked.running:
            units += self._units_of(running, living, doomed, now)
        for running in list(self._unlisted(living.values(), priority)):
            units += self._units_of(running, living, doomed, now)
        if len(self._budgets):
            self._attach_budgets(units)
        return units

    def _unlisted(self, pods: Iterable[Tenant], priority: int) -> Iterator[Running]:
        """Other schedulers' jobs, which go whole unless their group names a minimum; and our gangs of one."""
        jobs: dict[str, list[str]] = {}
        for pod in pods:
            alone = pod.pod is not None and pod.pod.ours
            jobs.setdefault(f"Pod {pod.namespace}/{pod.name}" if alone else pod.gang, []).append(pod.uid)
        out_of_reach = {
            each.gang for each in self._tenants.values() if each.priority >= priority or not each.pod
        }
        for gang, uids in jobs.items():
            kind, _, key = gang.partition(" ")
            minimum = self._minimums[kind].get(key) if kind in self._minimums else None
            if gang not in out_of_reach:
                yield Running(gang, [Floor(minimum or len(uids), uids)])

    def _units_of(
        self, running: Running, living: dict[str, Tenant], doomed: Mapping[str, str], now: float
    ) -> list[Unit]:
        """Takes the gang's pods out of `living`."""
        pods = [living.pop(uid) for uid in running.floors[0].uids if uid in living]
        if running.spared or not pods:
            return []
        floors = []
        for floor in running.floors:
            staying = {uid for uid in floor.uids if self._stays(uid, doomed)}
            floors.append(Allowance(len(staying) - floor.minimum, staying))
        priority = max(pod.priority for pod in pods)
        if running.priority is not None:
            priority = max(priority, running.priority)
        units = list(victims.extras(running.gang, pods, priority, floors))
        if len(pods) == len(floors[0].uids):
            units.append(victims.whole(running.gang, pods, priority, now))
        return units

    def _stays(self, uid: str, doomed: Mapping[str, str]) -> bool:
        tenant = self._tenants.get(uid)
        return tenant is not None and uid not in doomed and not (tenant.pod and tenant.pod.terminating)

    def _attach_budgets(self, units: list[Unit]) -> None:
        allowances: dict[str, Allowance] = {}
        for unit in units:
            for pod in unit.pods if unit.loss else ():
                for budget in self._budgets.lookup("namespace", pod.namespace):
                    selector, status = budget.spec.selector, budget.status
                    applies = selector and (selector.match_labels or selector.match_expressions)
                    if (
                        applies
                        and matches_labels(selector, pod.labels)
                        and pod.name not in status.disrupted_pods
                    ):
                        allowance = allowances.setdefault(
                            budget.metadata.key, Allowance(status.disruptions_allowed, set())
                        )
                        allowance.uids.add(pod.uid)
                        if allowance not in unit.budgets:
                            unit.budgets.append(allowance)
            victims.ration([unit])

    def _plan_without(self, pods: Iterable[Tenant], request: Request, terms: Terms) -> Plan | None:
        self._suppose_gone(pod.seat for pod in pods)
        return self._book.plan_floors(request, terms)

    def _suppose_gone(self, seats: Iterable[int]) -> None:
        gone = set(seats)
        self._book.resume(self._gone - gone)
        self._book.suspend(gone - self._gone)
        self._gone = gone


_Planner = Callable[[Iterable[Unit]], Plan | None]


def _choose(units: list[Unit], plan: _Planner) -> list[Unit] | None:
    taken = _cheapest(units, plan)
    if taken is None or not victims.ration(map(copy, taken)):
        return taken
    # Neither the cheap end of the excess nor the dear one is always the better to give up.
    tries = (_within_allowances(list(map(copy, units)), plan, step) for step in (1, -1))
    return min(filter(None, tries), key=victims.cost, default=None)


def _within_allowances(units: list[Unit], plan: _Planner, step: int) -> list[Unit] | None:
    for _ in range(_ROUNDS):
        taken = _cheapest(units, plan)
        if taken is None or not victims.ration(taken[::step]):
            return taken
    victims.ration(victims.cheapest_first(units))  # now no choice can overdraw anything
    return _cheapest(units, plan)


def _cheapest(units: list[Unit], plan: _Planner) -> list[Unit] | None:
    ordered = victims.cheapest_first(units)
    taken = _fewest(ordered, plan)
    if taken and sum(unit.loss is Loss.WHOLE for unit in taken) > 1:
        return min(taken, _fewest(victims.node_by_node(ordered, taken), plan) or taken, key=victims.cost)
    return taken


def _fewest(units: list[Unit], plan: _Planner) -> list[Unit] | None:
    best = plan(units)
    if best is None:
        return None
    low, high = 0, len(units)
    while low < high:
        middle = (low + high) // 2
        found = plan(units[:middle])
        best, low, high = (found, low, middle) if found else (best, middle + 1, high)
    nodes = {node for slot in best.nodes for node in slot}
    taken = [unit for unit in units[:high] if not nodes.isdisjoint(unit.nodes)]
    if plan(taken) is None:  # a rule between pods reaches beyond the nodes
        taken = units[:high]
    for unit in taken[::-1][:_REPRIEVES]:
        others = [each for each in taken if each is not unit]
        if plan(others):
            taken = others
    return taken


def _volcano_minimum(group: VolcanoPodGroup) -> int | None:
    return None if group.spec.min_task_member else group.spec.min_member


def _victim(tenant: Tenant, unit: Unit) -> Victim:
    terminating = tenant.pod is not None and tenant.pod.terminating
    whole = unit.loss is Loss.WHOLE
    return Victim(tenant.uid, tenant.namespace, tenant.name, tenant.host.name, unit.gang, terminating, whole)
