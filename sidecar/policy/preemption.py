"""Whether a gang should preempt, and whom it has named. `candidates` says who may go, and `choice` who does."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice

from fluxion.pack import Plan
from fluxion.pack.request import Slot
from sidecar.api.annotations import parse_duration
from sidecar.api.ids import GangId, HoldKey
from sidecar.api.wire import Attempt, Preempt, Victim
from sidecar.policy.budgets import Budgets
from sidecar.policy.candidates import Candidates, Groups, going_anyway
from sidecar.policy.choice import Steps, Trial, choose_among, fewest_beside
from sidecar.policy.ends import Ends
from sidecar.policy.lineup import Lineup
from sidecar.policy.precedence import stays
from sidecar.policy.reclaim import ByQuota
from sidecar.policy.search import Search
from sidecar.policy.victims import Loss, Unit
from sidecar.state.allocations import Allocations
from sidecar.state.context import Context
from sidecar.state.records import NodeInfo, PodInfo

_SHORTEST_PATIENCE = 60.0
_SAMPLED_JOBS = 8  # for each pod of the preemptor
_SAMPLED_NEXT = 200  # the cheapest jobs may all be small ones, whose nodes have no more to give
_SLICE = 0.04  # seconds of one choice, after which other calls are served
_SET_ASIDE_FOR = 5.0
_ALIKE_FOR = 5.0
"""How long like preemptors rely on a finding that the best victims all break a budget."""


@dataclass(slots=True)
class _Nomination:
    hold: HoldKey
    victims: dict[str, Victim]
    """By uid. Their deletion may not show yet."""
    remaining: int
    lags_until: float = 0.0


@dataclass(slots=True)
class _Choice:
    candidates: Candidates
    trial: Trial
    steps: Steps[list[Unit] | None]
    units: list[Unit] | None = None
    expires: float = math.inf

    def advance(self, clock: Callable[[], float], until: float) -> bool:
        """True once `units` has the answer."""
        try:
            next(self.steps)
            while clock() <= until:
                next(self.steps)
        except StopIteration as done:
            self.units = done.value
            return True
        self.expires = clock() + _SET_ASIDE_FOR
        return False


class Preemption:
    def __init__(self, context: Context, allocations: Allocations, ends: Ends, precedence: ByQuota) -> None:
        self._pods, self._ledger = context.pods, allocations.ledger
        self._nodes, self._by_seat = context.nodes, context.by_seat
        self._ends, self._precedence, self._clock = ends, precedence, context.clock
        self._lineup, self._budgets = Lineup(context, precedence), Budgets(context.cache, context.clock)
        allocations.follow(self._lineup)
        self._candidates = partial(
            Candidates, context, self._lineup, Groups(context), self._budgets, precedence
        )
        self._must_break: dict[Hashable, float] = {}  # until when, by what was asked
        self._patience = max(parse_duration(context.settings.numa.stale_after), _SHORTEST_PATIENCE)
        self._nominations: dict[GangId, _Nomination] = {}  # by preemptor
        self._named: dict[str, Victim] = {}  # their victims, as of the latest choice
        self._unfinished: _Choice | None = None

    def hear(self, asked: Preempt) -> None:
        """Of every request, even one that gets no further: the next says only what has changed since."""
        self._lineup.hear(asked)

    def could_help(self, search: Search) -> bool:
        """Not if it need only wait for pods that it does not outrank: then it keeps its turn in the queue.

        A gang that has preempted keeps the room that it has won, whoever is the last to leave it.
        """
        attempt, precedence = search.attempt, self._precedence
        has_preempted = attempt.urgent and attempt.optional
        if not (has_preempted or precedence.may_take_any(attempt)):
            return False
        if self.is_choosing(search) or (
            not attempt.crowd and self.size_set_aside(attempt.gang) > _size(search)
        ):
            return True
        leaving = self._ends.leaving()
        peers = [pod for pod in leaving if not precedence.may_take(attempt, pod)]
        with Trial(search, self._by_seat) as trial:
            if peers and not has_preempted and trial.without(peers):
                return False
            trial.suppose_gone(leaving)
            if (names := search.freeable()) is not None:
                return bool(
                    trial.without(self._takeable_on(filter(None, map(self._nodes.get, names)), attempt))
                )
            if trial.without(self._sample(search, _SAMPLED_JOBS * _size(search))):
                return True
            if (ceiling := precedence.ceiling(attempt)) is not None and not search.fits_without_all_below(
                ceiling
            ):
                return False
            wider = self._sample(search, _SAMPLED_JOBS * _size(search) + _SAMPLED_NEXT)
            return bool(trial.without(wider) or trial.without(precedence.takeable(attempt)))

    def _sample(self, search: Search, count: int) -> list[PodInfo]:
        """What may be taken on the cheapest jobs' nodes, and those that it is pinned to. As a rule that is enough."""
        attempt, lineup = search.attempt, self._lineup
        jobs = (lineup.members(job) for job in lineup.cheapest_first(attempt, search.terms.now))
        # The room of earlier victims is held for their preemptors.
        unnamed = (pods for pods in jobs if any(pod.uid not in self._named for pod in pods))
        nodes = {pod.node for pods in islice(unnamed, count) for pod in pods}
        return self._takeable_on(
            nodes.union(filter(None, map(self._nodes.get, search.only() or ()))), attempt
        )

    def _takeable_on(self, nodes: Iterable[NodeInfo], attempt: Attempt) -> list[PodInfo]:
        pods = (pod for node in nodes for pod in node.pods.values())
        return [pod for pod in pods if stays(pod) and self._precedence.may_take(attempt, pod)]

    def awaited(self, search: Search) -> tuple[list[Victim], float | None]:
        """If the room that the gang has won needs only terminating pods to end: its victims among them, and when."""
        nomination = self._nominations.get(search.attempt.gang)
        hold = self._ledger.find(nomination.hold) if nomination else None
        if not (nomination and hold):
            return [], None
        held = [self._pods[uid].node for uid in hold.room]
        leaving = [pod for node in set(held) for pod in node.pods.values() if self._ends.is_leaving(pod)]
        if search.compiled.allowance:
            leaving = [
                *{*leaving, *(pod for pod in self._ends.leaving() if search.shares_a_limit_with(pod.seat))}
            ]
        # Where preemptors share a node, each also waits for the others' victims.
        left = [victim for uid, victim in nomination.victims.items() if uid in self._pods] or [
            self._named[pod.uid] for pod in leaving if pod.uid in self._named
        ]
        if not (left and all(self._ends.is_leaving(self._pods[each.uid]) for each in left)):
            return [], None
        with Trial(search, self._by_seat) as trial:
            plan = trial.without(leaving)
        planned = [node for slot in plan.nodes for node in slot] if plan else []
        if sorted(planned) != sorted(node.vertex for node in held):
            return [], None
        start = max(pod.end for pod in leaving)
        return left, start if start > search.terms.now else None

    def start(self, search: Search) -> float | None:
        """When a preemptor will fit, if only pods within their grace period are in its way."""
        leaving, terms = self._ends.leaving(), search.terms
        with Trial(search, self._by_seat) as trial:
            plan = trial.without(leaving) if leaving else None
        nodes = {node for slot in plan.nodes for node in slot} if plan else set()
        limited = bool(plan and search.shortage())
        awaited = (
            pod
            for pod in leaving
            if pod.node.vertex in nodes or (limited and search.shares_a_limit_with(pod.seat))
        )
        start = max((pod.end for pod in awaited), default=terms.now)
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

    def is_choosing(self, search: Search) -> bool:
        """Whether a choice for this very ask has been set aside, to go on in the next call."""
        choice = self._unfinished
        if choice and self._clock() > choice.expires:
            choice = self._unfinished = None
        return choice is not None and _ask(choice.trial.search) == _ask(search)

    def size_set_aside(self, gang: GangId) -> int:
        """Of the gang, or the crowd that it heads, whose choice has been set aside. 0 if none has."""
        search = self._unfinished.trial.search if self._unfinished else None
        return _size(search) if search and search.attempt.gang == gang and self.is_choosing(search) else 0

    @contextmanager
    def choose(self, asked: Preempt, search: Search) -> Iterator[tuple[Plan | None, list[Victim]]]:
        """While this lasts the victims are supposed gone, so that the plan can be committed.

        After a slice of time it gives no plan, and `is_choosing`. If what it chose is out of date by the last
        slice, or another choice is set aside already, it chooses in one piece: so every choice comes to an end.
        """
        self._named = self._standing_victims()
        resumed = self._unfinished if self.is_choosing(search) else None
        until = math.inf if self._unfinished and not resumed else self._clock() + _SLICE
        if self._unfinished and self._unfinished.trial.search.attempt.gang == asked.attempt.gang:
            self._unfinished = None
        choice = resumed or self._begin(asked, search)
        choice.trial.search = search
        with choice.trial:
            if not choice.advance(self._clock, until):
                self._unfinished = choice
                yield None, []
                return
            plan, victims = self._outcome(choice)
            if not resumed or (
                plan
                and choice.candidates.still_stand(choice.units or [])
                and choice.candidates.still_owed(choice.units or [], self._named)
                and set(asked.undeletable).isdisjoint(each.uid for each in victims if not each.terminating)
            ):
                yield plan, victims
                return
        choice = self._begin(asked, search)
        with choice.trial:
            choice.advance(self._clock, math.inf)
            yield self._outcome(choice)

    def _begin(self, asked: Preempt, search: Search) -> _Choice:
        candidates, trial = self._candidates(asked, self._named), Trial(search, self._by_seat)
        return _Choice(candidates, trial, self._steps(candidates, trial))

    def _steps(self, candidates: Candidates, trial: Trial) -> Steps[list[Unit] | None]:
        search, named, now = trial.search, self._named, trial.search.terms.now
        going = candidates.going(self._ends.leaving())
        self._must_break = {ask: until for ask, until in self._must_break.items() if now < until}
        one = Slot(search.compiled.slots[0][0].id, 1, 1) if search.attempt.crowd else search.compiled.gate
        ask = one, self._lineup.reach(search.attempt), self._budgets.loosenings
        must_break = ask in self._must_break
        trial.suppose_gone(going)
        units: list[Unit] | None = []
        if not (going and trial.without(())):
            freeable = search.freeable()
            offers = candidates.offers(freeable or search.only(), freeable is not None, must_break)
            units = yield from choose_among(offers, trial, _size(search), must_break)
        if units and all(unit.protected for unit in units):
            self._must_break.setdefault(ask, self._clock() + _ALIKE_FOR)
        if units is not None and going:
            units = yield from _with_going(units, going, named, trial)
        yield
        return units

    def _outcome(self, choice: _Choice) -> tuple[Plan | None, list[Victim]]:
        units = choice.units
        plan = None if units is None else choice.trial.without(pod for unit in units for pod in unit.pods)
        victims = _victims(units, self._named) if units and plan else {}
        return plan, [victim for uid, victim in victims.items() if uid in self._pods]

    def _standing_victims(self) -> dict[str, Victim]:
        """Those of the nominations that stand, by uid. The other nominations are forgotten."""
        named: dict[str, Victim] = {}
        for gang, nomination in list(self._nominations.items()):
            if self._ledger.find(nomination.hold):
                named |= nomination.victims
            else:
                del self._nominations[gang]
        return named

    def ties(self, victims: Iterable[Victim]) -> list[tuple[str, str]]:
        """The uids of each driver that is to be deleted, and of a pod that depends on it."""
        drivers = (self._pods[each.uid] for each in victims if each.whole and each.uid in self._pods)
        return [(driver.uid, pod.uid) for driver in drivers for pod in self._lineup.dependants.of(driver)]

    def spare_the_same(self, preemptor: Attempt, other: Attempt) -> bool:
        drivers_of = self._lineup.dependants.drivers_of
        return drivers_of(preemptor) == drivers_of(other)

    def ended_by(self, victims: list[Victim]) -> float | None:
        now = self._clock()
        pods = (info.pod for each in victims if (info := self._pods.get(each.uid)))
        end = max((pod.deleted_by or now + pod.grace for pod in pods if pod), default=now)
        return end if end > now else None

    def nominate(self, preemptors: Iterable[tuple[Attempt, list[Victim]]]) -> None:
        named: dict[str, Victim] = {}
        for attempt, victims in preemptors:
            own = {each.uid: each for each in victims}
            self._nominations[attempt.gang] = _Nomination(attempt.key, own, len(own))
            named |= own
        new = (uid for uid, each in named.items() if not (each.terminating or uid in self._named))
        pods = list(filter(None, map(self._pods.get, new)))
        self._budgets.spend(pods)
        for pod in pods:  # a choice that is set aside may have counted on these staying
            self._lineup.job_of(pod).edition += 1
        self._named = self._named | named


def _ask(search: Search) -> tuple[object, ...]:
    return search.attempt.gang, search.attempt.priority, search.compiled.gate


def _size(search: Search) -> int:
    return sum(len(members) for _, members in search.compiled.slots)


def _with_going(
    units: list[Unit], going: list[PodInfo], named: Mapping[str, Victim], trial: Trial
) -> Steps[list[Unit]]:
    """The units, after those of the `going` pods that the gang needs gone too. The trial had supposed all gone."""
    plan = yield from trial.taking(units)
    trial.suppose_gone(())
    nodes = {node for slot in plan.nodes for node in slot} if plan else set()
    near = {pod.uid for pod in going if pod.node.vertex in nodes}
    gangs = {named[uid].gang for uid in near if uid in named}
    nearby = [pod for pod in going if pod.uid in near or (pod.uid in named and named[pod.uid].gang in gangs)]
    needed = yield from fewest_beside(units, going_anyway(nearby, named), trial)
    if needed is None:  # a rule between pods reaches beyond the nodes
        needed = yield from fewest_beside(units, going_anyway(going, named), trial)
    return (going_anyway(going, named) if needed is None else needed) + units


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
