"""Chooses victims: as few as let the whole preemptor fit, and never so many of a gang that it is left short.

Victims come in units: a terminating pod, an elastic gang's extra pod, or a whole job. Units are ordered from
the cheapest, and bisection finds the fewest that make room. Then each is reprieved if the gang fits without
it, the dearest first. Every step asks the real search, so topology, NUMA and devices all count.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from fluxion.pack import Plan
from fluxion.pack.model import Terms
from jobspec.tree import Request
from kuberuntime import kinds
from kuberuntime.selectors import matches_labels
from sidecar.facet import Context
from sidecar.records import Tenant
from sidecar.tenancy import Tenancy
from sidecar.wire import Floor, Preempt, Running, Victim

_REPRIEVES = 256
_TERMINATING, _EXTRA, _WHOLE = range(3)


@dataclass(slots=True, eq=False)
class _Unit:
    kind: int
    gang: str
    pods: list[Tenant]
    floors: Sequence[Floor] = ()
    """For a whole gang that could lose some pods and go on."""
    protected: bool = False
    """Taking it would break a PodDisruptionBudget."""

    def cost(self, now: float) -> tuple[bool, int, int, float]:
        """Budgets, then kind, then priority, and then the work that would be lost."""
        work = sum(max(now - each.pod.started, 1) for each in self.pods if each.pod)
        return (
            self.protected,
            self.kind,
            max(each.priority for each in self.pods),
            work if self.kind == _WHOLE else 0,
        )


class Preemption:
    def __init__(self, context: Context, tenancy: Tenancy) -> None:
        self._book, self._tenants, self._tenancy = context.book, context.tenants, tenancy
        self._budgets = context.cache.store(kinds.POD_DISRUPTION_BUDGET)
        self._budgets.index("namespace", lambda budget: (budget.metadata.namespace,))
        self._gone: set[int] = set()
        self._named: dict[str, set[str]] = {}  # each preemptor's victims, whose deletion may not show yet

    def could_help(self, priority: int, request: Request, terms: Terms) -> bool:
        if min(self._tenancy.priorities, default=priority) >= priority:
            return False
        try:
            return self._plan_without(self._below(priority), request, terms) is not None
        finally:
            self._suppose_gone(())

    @contextmanager
    def choose(
        self, asked: Preempt, request: Request, terms: Terms
    ) -> Iterator[tuple[Plan | None, list[Victim]]]:
        """While this lasts the victims are supposed gone, so that the plan can be committed."""
        ledger, key = self._tenancy.ledger, asked.attempt.key
        self._named = {key: uids for key, uids in self._named.items() if ledger.find(key)}
        try:
            units = self._fewest(self._units(asked, terms.now), request, terms)
            victims = {pod.uid: (pod, unit) for unit in units or () for pod in unit.pods}
            plan = (
                None
                if units is None
                else self._plan_without((p for p, _ in victims.values()), request, terms)
            )
            self._named[key] = set(victims)
            yield plan, [_victim(pod, unit) for pod, unit in victims.values() if plan]
        finally:
            self._suppose_gone(())

    def _below(self, priority: int) -> list[Tenant]:
        tenants = (self._tenancy.by_seat[seat] for seat in self._book.seats_below(priority))
        return [tenant for tenant in tenants if tenant.pod is not None and tenant.priority < priority]

    def _units(self, asked: Preempt, now: float) -> list[_Unit]:
        priority, named = asked.attempt.priority, self._named.get(asked.attempt.key, ())
        doomed = {uid for uids in self._named.values() for uid in uids}
        units, living = [], {}
        for tenant in self._below(priority):
            if tenant.pod and (tenant.pod.terminating or tenant.uid in named):
                units.append(_Unit(_TERMINATING, tenant.gang, [tenant]))
            elif tenant.uid not in doomed:
                living[tenant.uid] = tenant
        for running in asked.running:
            units += self._units_of(running, living, doomed)
        jobs: dict[str, list[Tenant]] = {}
        for tenant in living.values():
            jobs.setdefault(
                f"Pod {tenant.namespace}/{tenant.name}" if _stands_alone(tenant) else tenant.gang, []
            ).append(tenant)
        out_of_reach = {
            each.gang for each in self._tenants.values() if each.priority >= priority or not each.pod
        }
        units += [_Unit(_WHOLE, gang, pods) for gang, pods in jobs.items() if gang not in out_of_reach]
        units.sort(key=lambda unit: unit.cost(now))
        self._protect(units)
        return sorted(units, key=lambda unit: unit.protected)

    def _units_of(self, running: Running, living: dict[str, Tenant], doomed: set[str]) -> list[_Unit]:
        """Takes the gang's pods out of `living`."""
        floors = [
            Floor(each.minimum, [u for u in each.uids if self._stays(u, doomed)]) for each in running.floors
        ]
        pods = [living.pop(uid) for uid in floors[0].uids if uid in living]
        if running.binding:
            return []
        spare = [len(floor.uids) - floor.minimum for floor in floors]
        members = [set(floor.uids) for floor in floors]
        units = []
        for pod in reversed(pods):
            within = [number for number, uids in enumerate(members) if pod.uid in uids]
            if all(spare[number] > 0 for number in within):
                units.append(_Unit(_EXTRA, running.gang, [pod]))
                for number in within:
                    spare[number] -= 1
        if len(units) < len(pods) == len(floors[0].uids):
            units.append(_Unit(_WHOLE, running.gang, pods, floors if units else ()))
        return units

    def _stays(self, uid: str, doomed: set[str]) -> bool:
        tenant = self._tenants.get(uid)
        return tenant is not None and uid not in doomed and not (tenant.pod and tenant.pod.terminating)

    def _protect(self, units: list[_Unit]) -> None:
        """The cheapest units use up what each budget allows, as they are the likeliest to be taken."""
        spent: Counter[str] = Counter()
        charged: set[str] = set()
        for unit in units if len(self._budgets) else ():
            for pod in unit.pods if unit.kind != _TERMINATING else ():
                for budget in (
                    self._budgets.lookup("namespace", pod.namespace) if pod.uid not in charged else ()
                ):
                    selector = budget.spec.selector
                    applies = selector and (selector.match_labels or selector.match_expressions)
                    if (
                        applies
                        and matches_labels(selector, pod.labels)
                        and pod.name not in budget.status.disrupted_pods
                    ):
                        spent[budget.metadata.key] += 1
                        unit.protected |= spent[budget.metadata.key] > budget.status.disruptions_allowed
                charged.add(pod.uid)

    def _fewest(self, units: list[_Unit], request: Request, terms: Terms) -> list[_Unit] | None:
        def plan(taken: Iterable[_Unit]) -> Plan | None:
            return self._plan_without((pod for unit in taken for pod in unit.pods), request, terms)

        best = plan(units)
        if best is None:
            return None
        low, high = 0, len(units)
        while low < high:
            middle = (low + high) // 2
            found = plan(units[:middle])
            best, low, high = (found, low, middle) if found else (best, middle + 1, high)
        nodes = {node for slot in best.nodes for node in slot}
        taken = [unit for unit in units[:high] if any(pod.host.vertex in nodes for pod in unit.pods)]
        if plan(taken) is None:  # a rule between pods reaches beyond the nodes
            taken = units[:high]
        for unit in taken[::-1][:_REPRIEVES]:
            others = [each for each in taken if each is not unit]
            if plan(others):
                taken = others
            elif part := _only_those_in_the_way(unit, nodes):
                spared = [each for each in others if each.gang != unit.gang or each.kind == _TERMINATING]
                if plan([*spared, part]):
                    taken = [*spared, part]
        return taken

    def _plan_without(self, pods: Iterable[Tenant], request: Request, terms: Terms) -> Plan | None:
        self._suppose_gone(pod.seat for pod in pods)
        return self._book.plan_floors(request, terms)

    def _suppose_gone(self, seats: Iterable[int]) -> None:
        gone = set(seats)
        self._book.resume(self._gone - gone)
        self._book.suspend(gone - self._gone)
        self._gone = gone


def _stands_alone(tenant: Tenant) -> bool:
    """One of ours that the shim listed under no gang is a gang of one, whatever owns it."""
    return tenant.pod is not None and tenant.pod.ours


def _only_those_in_the_way(unit: _Unit, nodes: set[int]) -> _Unit | None:
    """Any members can be a gang's extras, not just its highest ranks."""
    pods = [pod for pod in unit.pods if pod.host.vertex in nodes]
    uids = {pod.uid for pod in pods}
    if pods and unit.floors and all(len(set(each.uids) - uids) >= each.minimum for each in unit.floors):
        return _Unit(_EXTRA, unit.gang, pods)
    return None


def _victim(tenant: Tenant, unit: _Unit) -> Victim:
    terminating = tenant.pod is not None and tenant.pod.terminating
    return Victim(tenant.uid, tenant.namespace, tenant.name, tenant.host.name, unit.gang, terminating)
