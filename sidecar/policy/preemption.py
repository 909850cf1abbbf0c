"""Whether a gang should preempt, and whom it has named. `candidates` says who may go, and `choice` who does."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from fluxion.pack import Plan
from fluxion.pack.model import Terms
from sidecar.api.annotations import parse_duration
from sidecar.api.ids import GangId, HoldKey
from sidecar.api.wire import Attempt, Preempt, Victim
from sidecar.facets.base import Context
from sidecar.facets.compiler import Compiled
from sidecar.policy.candidates import Candidates
from sidecar.policy.choice import Trial, choose
from sidecar.policy.runtime import Ends
from sidecar.policy.victims import Loss, Unit
from sidecar.state.allocations import Allocations
from sidecar.state.records import PodInfo

_SHORTEST_PATIENCE = 60.0


@dataclass(slots=True)
class _Nomination:
    hold: HoldKey
    victims: dict[str, Victim]
    """By uid. Their deletion may not show yet."""
    remaining: int
    lags_until: float = 0.0


class Preemption:
    def __init__(self, context: Context, allocations: Allocations, ends: Ends) -> None:
        self._book, self._pods, self._allocations, self._ends = (
            context.book,
            context.pods,
            allocations,
            ends,
        )
        self._candidates = Candidates(context)
        self._patience = max(parse_duration(context.settings.numa.stale_after), _SHORTEST_PATIENCE)
        self._nominations: dict[GangId, _Nomination] = {}  # by preemptor

    def could_help(self, attempt: Attempt, compiled: Compiled, terms: Terms) -> bool:
        """Not if it need only wait for pods that it does not outrank: then it keeps its turn in the queue.

        A gang that has preempted keeps the room that it has won, whoever is the last to leave it.
        """
        priority = attempt.priority
        has_preempted = attempt.urgent and attempt.optional
        if not has_preempted and min(self._allocations.priorities, default=priority) >= priority:
            return False
        leaving = self._ends.leaving()
        peers = [pod for pod in leaving if pod.priority >= priority]
        with Trial(self._book, compiled, terms) as trial:
            if peers and not has_preempted and trial.without(peers):
                return False
            return trial.without(leaving + self._below(priority)) is not None

    def start(self, compiled: Compiled, terms: Terms) -> float | None:
        """When a preemptor will fit, if only pods within their grace period are in its way."""
        leaving = self._ends.leaving()
        with Trial(self._book, compiled, terms) as trial:
            plan = trial.without(leaving) if leaving else None
        nodes = {node for slot in plan.nodes for node in slot} if plan else set()
        start = max((pod.end for pod in leaving if pod.node.vertex in nodes), default=terms.now)
        return start if start > terms.now else None

    def may_lag(self, gang: GangId, now: float) -> bool:
        """Whether a victim of this gang went so lately that its claims or zones may not be shown free yet."""
        nomination = self._nominations.get(gang)
        if nomination is None or not self._allocations.ledger.find(nomination.hold):
            return False
        remaining = sum(uid in self._pods for uid in nomination.victims)
        if remaining < nomination.remaining:
            nomination.remaining, nomination.lags_until = remaining, now + self._patience
        return now < nomination.lags_until

    @contextmanager
    def choose(
        self, asked: Preempt, compiled: Compiled, terms: Terms
    ) -> Iterator[tuple[Plan | None, list[Victim]]]:
        """While this lasts the victims are supposed gone, so that the plan can be committed."""
        attempt, find = asked.attempt, self._allocations.ledger.find
        self._nominations = {gang: each for gang, each in self._nominations.items() if find(each.hold)}
        named = {uid: victim for each in self._nominations.values() for uid, victim in each.victims.items()}
        below, leaving = self._below(attempt.priority), self._ends.leaving()
        with Trial(self._book, compiled, terms) as trial:
            units = choose(self._candidates.units(asked, below, leaving, named, terms.now), trial)
            plan = None if units is None else trial.taking(units)
            chosen = _victims(units, named) if units and plan else {}
            if plan:
                self._nominations[attempt.gang] = _Nomination(attempt.key, chosen, len(chosen))
            yield plan, list(chosen.values())

    def _below(self, priority: int) -> list[PodInfo]:
        """The bound pods of lower priority that are not terminating."""
        pods = (self._allocations.by_seat[seat] for seat in self._book.seats_below(priority))
        return [each for each in pods if each.pod and each.priority < priority and not each.pod.terminating]


def _victims(units: list[Unit], named: Mapping[str, Victim]) -> dict[str, Victim]:
    victims = {}
    for unit in sorted(units, key=lambda unit: unit.loss):  # a pod may be an extra of a gang that goes whole
        for part in unit.gangs or [unit]:
            for pod in part.pods:
                terminating = pod.pod is not None and pod.pod.terminating
                again = unit.loss is Loss.NONE and pod.uid in named
                whole = named[pod.uid].whole if again else unit.loss is Loss.WHOLE
                victims[pod.uid] = Victim(
                    pod.uid, pod.namespace, pod.name, pod.node.name, part.gang, terminating, whole
                )
    return victims
