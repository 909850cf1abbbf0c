"""Whether a gang should preempt, and whom it has named. `candidates` says who may go, and `choice` who does."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from fluxion.pack import Plan
from sidecar.api.annotations import parse_duration
from sidecar.api.ids import GangId, HoldKey
from sidecar.api.wire import Attempt, Preempt, Victim
from sidecar.policy.candidates import Candidates
from sidecar.policy.choice import Trial, choose
from sidecar.policy.precedence import Precedence
from sidecar.policy.runtime import Ends
from sidecar.policy.search import Search
from sidecar.policy.victims import Loss, Unit
from sidecar.state.allocations import Allocations
from sidecar.state.context import Context

_SHORTEST_PATIENCE = 60.0


@dataclass(slots=True)
class _Nomination:
    hold: HoldKey
    victims: dict[str, Victim]
    """By uid. Their deletion may not show yet."""
    remaining: int
    lags_until: float = 0.0


class Preemption:
    def __init__(
        self, context: Context, allocations: Allocations, ends: Ends, precedence: Precedence
    ) -> None:
        self._pods, self._ledger = context.pods, allocations.ledger
        self._ends, self._precedence = ends, precedence
        self._candidates = Candidates(context, precedence)
        self._patience = max(parse_duration(context.settings.numa.stale_after), _SHORTEST_PATIENCE)
        self._nominations: dict[GangId, _Nomination] = {}  # by preemptor

    def could_help(self, search: Search) -> bool:
        """Not if it need only wait for pods that it does not outrank: then it keeps its turn in the queue.

        A gang that has preempted keeps the room that it has won, whoever is the last to leave it.
        """
        attempt, precedence = search.attempt, self._precedence
        has_preempted = attempt.urgent and attempt.optional
        if not (has_preempted or precedence.may_take_any(attempt)):
            return False
        leaving = self._ends.leaving()
        peers = [pod for pod in leaving if not precedence.may_take(attempt, pod)]
        with Trial(search) as trial:
            if peers and not has_preempted and trial.without(peers):
                return False
            return trial.without(leaving + precedence.takeable(attempt)) is not None

    def start(self, search: Search) -> float | None:
        """When a preemptor will fit, if only pods within their grace period are in its way."""
        leaving, terms = self._ends.leaving(), search.terms
        with Trial(search) as trial:
            plan = trial.without(leaving) if leaving else None
        nodes = {node for slot in plan.nodes for node in slot} if plan else set()
        start = max((pod.end for pod in leaving if pod.node.vertex in nodes), default=terms.now)
        return start if start > terms.now else None

    def is_lagging(self, search: Search) -> bool:
        """Whether a victim of this gang went so lately that its claims or zones may not be shown free yet.

        Only the layers' books can be behind: a pod's plain amounts are free as soon as the pod has gone.
        """
        nomination, now = self._nominations.get(search.attempt.gang), search.terms.now
        if nomination is None or not self._ledger.find(nomination.hold):
            return False
        if not any(recipe.demands for recipe, _ in search.compiled.slots):
            return False
        remaining = sum(uid in self._pods for uid in nomination.victims)
        if remaining < nomination.remaining:
            nomination.remaining, nomination.lags_until = remaining, now + self._patience
        return now < nomination.lags_until

    @contextmanager
    def choose(self, asked: Preempt, search: Search) -> Iterator[tuple[Plan | None, list[Victim]]]:
        """While this lasts the victims are supposed gone, so that the plan can be committed."""
        standing = (each for each in self._nominations.values() if self._ledger.find(each.hold))
        named = {uid: victim for each in standing for uid, victim in each.victims.items()}
        below, leaving = self._precedence.takeable(asked.attempt), self._ends.leaving()
        with Trial(search) as trial:
            units = choose(self._candidates.units(asked, below, leaving, named, search.terms.now), trial)
            plan = None if units is None else trial.taking(units)
            yield plan, list(_victims(units, named).values()) if units and plan else []

    def nominate(self, attempt: Attempt, victims: list[Victim]) -> None:
        self._nominations = {
            gang: each for gang, each in self._nominations.items() if self._ledger.find(each.hold)
        }
        self._nominations[attempt.gang] = _Nomination(
            attempt.key, {each.uid: each for each in victims}, len(victims)
        )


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
