"""Plays the queue forward on amounts alone: each gang in turn takes the first gap that is wide and long enough.

A gang takes from the pool of its nodes, and from every wider pool, and must fit in them all. So gangs wait for each
other only where they want the same resource of the same nodes. Which pod goes on which node is never asked.
"""

import heapq
import math
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import islice
from typing import TypeAlias

from msgspec.msgpack import encode

from fluxion.pack.accounts import Account, add
from fluxion.pack.model import UNKNOWN
from sidecar.api.wire import Attempt, Grounds, Part, Queued, Start
from sidecar.facets.calendar import Calendar, Window
from sidecar.facets.team_limits import TeamLimits
from sidecar.forecast.grounds import first_guess
from sidecar.forecast.pools import Footprint, Pool, Pools
from sidecar.forecast.profile import Profile, earliest_in_all
from sidecar.policy.runtime import RunTimes
from sidecar.state.context import Context

_SAMPLED = 16  # running pods, to tell whether a pool's ends are guessed


_Parts: TypeAlias = list[tuple[Footprint, int]]
"""Each shape of a gang, and how many pods of it."""


@dataclass(slots=True, eq=False)
class Supply:
    """One resource of one pool. Any other limit that gangs share is one more of these."""

    profile: Profile
    guess: Grounds | None = None
    """Of the last end in it that was not stated."""
    searched: list[float] = field(default_factory=list)
    """The starts in it that a search has found."""


@dataclass(slots=True)
class _Turns:
    """Alike gangs that wait for more than amounts, such as devices. Their searches show how many run at once."""

    ends: list[float] = field(default_factory=list)
    last: float = 0.0
    full: bool = False
    """One of them has had to wait for another."""

    def opening(self) -> float:
        return max(self.last, self.ends[0]) if self.full else self.last

    def enter(self, start: float, end: float) -> None:
        if self.ends and self.ends[0] <= start + 1:
            heapq.heappop(self.ends)
            self.full = True
        heapq.heappush(self.ends, end)
        self.last = start


class Play:
    def __init__(
        self, context: Context, pools: Pools, run_times: RunTimes, calendar: Calendar, limits: TeamLimits
    ) -> None:
        pools.refresh()
        self._clock, self._pools, self._run_times = context.clock, pools, run_times
        self._calendar, self._began = calendar, context.clock()
        self._supplies: defaultdict[Pool, dict[tuple[str, frozenset[str]], Supply]] = defaultdict(dict)
        self._taken: defaultdict[Pool, list[tuple[float, float, Footprint, int]]] = defaultdict(list)
        self._limits, self._accounts = limits, context.book.accounts
        self._allowed: dict[tuple[Account, str], Supply] = {}
        self._by_seat = context.by_seat
        self._turns: defaultdict[bytes, _Turns] = defaultdict(_Turns)

    def add(self, queued: Queued) -> Start:
        """The gang stands behind all that were added before."""
        attempt, run_time = queued.attempt, self._run_times.of_attempt(queued.attempt)
        lasting = run_time.limit or run_time.likely or math.inf  # as the books have it, and so the searches
        parts = [
            (footprint, pods)
            for shape, pods in _least(attempt.tree).items()
            if (footprint := self._pools.footprint(attempt.shapes[shape], queued.only))
        ]
        needs = self._needs(parts, self._calendar.closed_to(attempt.gang.namespace))
        needs += self._under_limits(attempt) if needs else []
        turns = self._turns[_kind(attempt)] if queued.intricate else _Turns()
        start = queued.start
        if start is None and needs:
            now, gap = self._clock(), run_time.careful or math.inf
            start = self._earliest(attempt, parts, needs, gap, max(now, turns.opening()))
            if start <= now:  # it has just been refused, so it waits for something that amounts do not show
                ahead = [at for supply, _ in needs for at in supply.searched if at > now]
                start = self._earliest(attempt, parts, needs, gap, min(ahead, default=now))
        if start is None or start == math.inf:
            return Start()
        found = Start(start, next((supply.guess for supply, _ in needs if supply.guess), Grounds()))
        guess, end = first_guess([run_time]), start + lasting
        turns.enter(start, end)
        for supply, amount in needs:
            supply.profile.take(amount, start, end)
            supply.guess = guess or supply.guess
            if queued.start is not None:
                supply.searched.append(start)
        for footprint, pods in parts:
            self._taken[footprint.pool].append((start, end, footprint, pods))
        return found

    def _earliest(
        self, attempt: Attempt, parts: _Parts, needs: list[tuple[Supply, int]], lasting: float, after: float
    ) -> float:
        amounts = [(supply.profile, amount) for supply, amount in needs]
        # A window keeps a gang off by its stated run time, which may be longer than `lasting`.
        closures = [
            closure
            for closure in self._calendar.closures(attempt.gang.namespace, attempt.runtime)
            if any(all(node.vertex in closure.nodes for node in each.pool.nodes) for each, _ in parts)
        ]
        start = earliest_in_all(amounts, lasting, after)
        while shut := [each.until for each in closures if each.since <= start < each.until]:
            start = earliest_in_all(amounts, lasting, max(shut))
        return start

    def _needs(self, parts: _Parts, windows: list[Window]) -> list[tuple[Supply, int]]:
        """A resource is followed only once it is some gang's scarcest, or if it is an extended one, such as GPUs.

        A pool without some windows' nodes is narrower than the same pool with them.
        """
        closed = frozenset(window.name for window in windows)
        for footprint, _ in parts:
            supplies = self._supplies[footprint.pool]
            for name in footprint.amounts:
                if (name, closed) not in supplies and (name == footprint.scarcest or "/" in name):
                    supplies[name, closed] = self._supply(footprint.pool, name, windows)
        totals: defaultdict[Supply, int] = defaultdict(int)
        for footprint, pods in parts:
            for pool in footprint.pool.wider:
                for (name, without), supply in self._supplies[pool].items():
                    if name in footprint.amounts and without <= closed:
                        totals[supply] += footprint.amounts[name] * pods
        return list(totals.items())

    def _under_limits(self, attempt: Attempt) -> list[tuple[Supply, int]]:
        if not (line := self._limits.over(attempt)):
            return []
        members = {leaf.shape: leaf.members[0] for leaf in attempt.tree.leaves() if leaf.members}
        total: dict[str, int] = {}
        for shape, pods in _least(attempt.tree).items():
            if pods:
                add(total, self._limits.size(line[0].name, attempt.shapes[shape], members[shape]), pods)
        return [
            (self._limit(each, name), total[name]) for each in line for name in each.limit if name in total
        ]

    def _limit(self, account: Account, name: str) -> Supply:
        if (account, name) not in self._allowed:
            changes = defaultdict(int, {self._began: self._accounts.free(account, name)})
            for end, amount in self._accounts.endings(account, name):
                if end < UNKNOWN:
                    changes[max(end, self._began)] += amount
            pods = filter(None, map(self._by_seat.get, account.charges))
            sample = heapq.nsmallest(_SAMPLED, pods, key=lambda info: info.end)
            guess = first_guess(map(self._run_times.of_pod, sample))
            self._allowed[account, name] = Supply(Profile(self._began, changes), guess)
        return self._allowed[account, name]

    def _supply(self, pool: Pool, name: str, windows: list[Window]) -> Supply:
        now, ending = self._began, []
        changes: defaultdict[float, int] = defaultdict(int)
        free = sum(node.allocatable.get(name, 0) for node in pool.nodes)
        for node in pool.nodes:
            for info in node.pods.values():
                asks = info.pod or (info.recipe and info.recipe.shape)
                if asks and (amount := asks.requests.get(name, name == "pods")):
                    free -= amount
                    if info.end < UNKNOWN:
                        changes[max(info.end, now)] += amount
                        ending.append(info)
        changes[now] += free
        for node in pool.nodes if windows else ():
            until = now
            for start, end in sorted((each.start, each.end) for each in windows if node.vertex in each.nodes):
                if end > until:
                    changes[max(start, until)] -= node.allocatable.get(name, 0)
                    changes[end] += node.allocatable.get(name, 0)
                    until = end
        for inner in pool.narrower:
            for start, end, footprint, pods in self._taken.get(inner, ()):
                changes[max(start, now)] -= footprint.amounts.get(name, 0) * pods
                changes[max(end, now)] += footprint.amounts.get(name, 0) * pods
        sample = heapq.nsmallest(_SAMPLED, ending, key=lambda info: info.end)
        return Supply(Profile(now, changes), first_guess(map(self._run_times.of_pod, sample)))


def _least(part: Part) -> dict[int, int]:
    """How many pods of each shape it takes to meet the minimums."""
    if part.shape is not None:
        return {part.shape: part.minimum}
    pods: defaultdict[int, int] = defaultdict(int)
    members: defaultdict[int, int] = defaultdict(int)
    for each in part.parts:
        for shape, count in _least(each).items():
            pods[shape] += count
    for leaf in part.leaves():
        members[leaf.shape or 0] += len(leaf.members)
    for shape, count in members.items():
        pods[shape] = min(count, pods[shape] + max(part.minimum - sum(pods.values()), 0))
    return pods


def _kind(attempt: Attempt) -> bytes:
    leaves = attempt.tree.leaves()
    claims = [len(member.claims) for leaf in leaves for member in islice(leaf.members, 1)]
    return encode((attempt.shapes, attempt.tree.minimum, attempt.tree.required, claims))
