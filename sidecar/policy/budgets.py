"""Which PodDisruptionBudgets cover a pod, found by the pod's labels and not by trying each."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable

from kuberuntime import kinds
from kuberuntime.cache import Cache
from kuberuntime.objects.core import PodDisruptionBudget
from kuberuntime.selectors import matches_labels
from sidecar.policy.victims import Allowance, Unit
from sidecar.state.records import PodInfo

_STATUS_LAG = 10.0
"""How long a budget's status may take to count a victim."""


class Budgets:
    def __init__(self, cache: Cache, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._left: dict[str, tuple[int, float]] = {}  # by budget: what recent victims left, and until when
        self.loosenings = 0
        """How often a budget may have come to allow more."""
        self._store = cache.store(kinds.POD_DISRUPTION_BUDGET)
        self._store.index("label", _filed_under)
        self._store.subscribe(self._on_budget)

    def __bool__(self) -> bool:
        return bool(len(self._store))

    def covering(self, pod: PodInfo) -> list[PodDisruptionBudget]:
        return [
            budget
            for label in (None, *pod.labels.items())
            for budget in self._store.lookup("label", (pod.namespace, label))
            if matches_labels(budget.spec.selector, pod.labels)
        ]

    def allowed(self, budget: PodDisruptionBudget) -> int:
        shown = budget.status.disruptions_allowed
        left, until = self._left.get(budget.metadata.key, (shown, 0.0))
        return left if left < shown and self._clock() < until else shown

    def spend(self, victims: Iterable[PodInfo]) -> None:
        """The next preemptor comes sooner than the disruption controller counts these."""
        spent = Counter(
            budget.metadata.key
            for pod in (victims if self else ())
            for budget in self.covering(pod)
            if pod.name not in budget.status.disrupted_pods
        )
        until = self._clock() + _STATUS_LAG
        for key, count in spent.items():
            if budget := self._store.get(key):
                self._left[key] = max(self.allowed(budget) - count, 0), until

    def _on_budget(self, old: PodDisruptionBudget | None, new: PodDisruptionBudget | None) -> None:
        if old and not (
            new and new.spec == old.spec and new.status.disruptions_allowed <= old.status.disruptions_allowed
        ):
            self.loosenings += 1
            self._left.pop(old.metadata.key, None)


class Allowances:
    """What the budgets allow one preemptor."""

    def __init__(self, budgets: Budgets) -> None:
        self._budgets = budgets
        self._by_budget: dict[str, Allowance] = {}
        self._by_labels: dict[Hashable, list[tuple[PodDisruptionBudget, Allowance]]] = {}

    def attach(self, unit: Unit) -> None:
        """Also marks a unit that would break a budget by itself."""
        asked: dict[Allowance, int] = {}
        for pod in unit.pods:
            for budget, allowance in self._of(pod):
                if pod.name not in budget.status.disrupted_pods:
                    allowance.uids.add(pod.uid)
                    asked[allowance] = asked.get(allowance, 0) + 1
                    unit.protected |= asked[allowance] > allowance.size
        unit.budgets = list(asked)

    def _of(self, pod: PodInfo) -> list[tuple[PodDisruptionBudget, Allowance]]:
        key = pod.namespace, id(pod.labels)  # like pods share one mapping
        if key not in self._by_labels:
            self._by_labels[key] = [(each, self._allowance(each)) for each in self._budgets.covering(pod)]
        return self._by_labels[key]

    def _allowance(self, budget: PodDisruptionBudget) -> Allowance:
        unspent = Allowance(self._budgets.allowed(budget), set())
        return self._by_budget.setdefault(budget.metadata.key, unspent)


def _filed_under(budget: PodDisruptionBudget) -> list[Hashable]:
    """Labels of which every pod that it covers has one; or None, if its selector names no such."""
    namespace, selector = budget.metadata.namespace, budget.spec.selector
    if selector is None:
        return []
    for label in selector.match_labels.items():
        return [(namespace, label)]
    for each in selector.match_expressions:
        if each.operator == "In":
            return [(namespace, (each.key, value)) for value in each.values]
    return [(namespace, None)]
