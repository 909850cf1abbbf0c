"""The order between teams: within quota first, then by share over weight, level by level down the tree.

It is a tournament. Each team has a heap of its own gangs and one of its children, and enters its best gang in its
parent's heap. Drawing a gang charges its team, which changes only the entries on the way up, so a draw is logarithmic.
"""

import heapq
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count, islice
from operator import attrgetter
from typing import Any, NamedTuple

from kubeflux.shim.needs import Candidate
from kubeflux.shim.queue.order import Entry, PriorityOrder
from kubeflux.shim.queue.shares import Amounts, Share, Shares
from sidecar.api.teams import NO_TEAM, TeamInfo, Teams
from sidecar.api.wire import Refused, Standing

_RANK = attrgetter("rank")


class FairOrder:
    """Gangs that waste room until they start go first, and work with no team last. Both keep the `inner` order."""

    def __init__(self, inner: PriorityOrder, teams: Teams) -> None:
        self._inner, self._teams, self._shares = inner, teams, Shares(teams)
        self._tournament, self._edition = _Tournament(self._shares), teams.edition
        self._heard_of: set[str] = set()  # since the batch began

    def rank(self, candidate: Candidate) -> tuple[Any, ...]:
        return self._inner.rank(candidate)

    def rank_after(self, entry: Entry, refused: Refused) -> tuple[Any, ...]:
        return self._inner.rank_after(entry, refused)

    def forget(self, entry: Entry) -> None:
        self._inner.forget(entry)

    def push(self, entry: Entry) -> None:
        if _takes_turns(entry):
            self._current().push(entry)
        else:
            self._inner.push(entry)

    def next_gang(self) -> Entry | None:
        """It is chosen now, and charged to its team until the next batch begins."""
        if not self._tournament.size:
            return self._inner.next_gang()
        if (first := self._inner.peek()) and first.urgent:
            return self._inner.next_gang()
        return self._current().draw() or self._inner.next_gang()

    def arrange(self, entries: Iterable[Entry], most: int | None = None) -> list[Entry]:
        """In the order that they would go in, if each were placed in its turn."""
        if self._teams:
            return list(islice(self._in_turns(entries), most))
        return sorted(entries, key=_RANK) if most is None else heapq.nsmallest(most, entries, key=_RANK)

    def goes_before_any(self, entry: Entry, others: Collection[Entry]) -> bool:
        if not (self._teams and others):
            return any(entry < other for other in others)
        return self.arrange({*others, entry})[-1] is not entry

    def begin_batch(self) -> None:
        self._tournament.refund()
        self._heard_of.clear()

    def placed(self, entry: Entry) -> None:
        """Its team is charged at once, since the sidecar's word of it may come after the next batch is drawn."""
        if entry.candidate.team:
            used, ask = self._shares.standing.used, _cost(entry, self._shares)
            for name in self._shares.team(entry.candidate.team).line:
                if name not in self._heard_of:
                    has = used.get(name, {})
                    used[name] = has | {each: has.get(each, 0) + int(more) for each, more in ask.items()}
                    self._tournament.touch(name)

    def hear(self, used: dict[str, dict[str, int]], standing: Standing | None) -> None:
        if standing:
            self._shares.standing = Standing(dict(standing.used), standing.past, standing.capacity)
            self._tournament.touch_all()
            self._heard_of.update(standing.used)
        self._shares.standing.used.update(used)
        self._heard_of.update(used)
        for name in used:
            self._tournament.touch(name)

    def _in_turns(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        tournament, others = _Tournament(self._shares, only_active=False), []
        for entry in entries:
            if _takes_turns(entry):
                tournament.push(entry)
            else:
                others.append(entry)
        yield from sorted((each for each in others if each.urgent), key=_RANK)
        yield from iter(tournament.draw, None)
        yield from sorted((each for each in others if not each.urgent), key=_RANK)

    def _current(self) -> "_Tournament":
        if self._edition != self._teams.edition:
            earlier, self._tournament = self._tournament, _Tournament(self._shares)
            self._edition = self._teams.edition
            for entry in earlier.entries():
                self._tournament.push(entry)
        return self._tournament


class _Turn(NamedTuple):
    """A team's best gang, as it stands among those of the team's siblings. Lowest first."""

    borrows: bool
    """Neither this team's quota covers it, nor that of any team between them."""
    share: Share
    rank: tuple[Any, ...]
    serial: int
    entry: Entry
    lane: "_Lane"


@dataclass(slots=True, eq=False)
class _Lane:
    team: TeamInfo
    parent: "_Lane | None"
    depth: int
    gangs: list[tuple[tuple[Any, ...], Entry]] = field(default_factory=list)
    turns: list[_Turn] = field(default_factory=list)
    """Its children's. Those that a child has since replaced are dropped when they come to the top."""
    children: int = 0
    turn: _Turn | None = None


class _Tournament:
    def __init__(self, shares: Shares, only_active: bool = True) -> None:
        self.size = 0
        self._shares, self._only_active = shares, only_active
        self._root = _Lane(TeamInfo(NO_TEAM), None, 0)
        self._lanes: dict[str, _Lane] = {}
        self._stale: dict[_Lane, None] = {}
        self._drawn: dict[str, dict[str, float]] = {}
        self._serials = count()

    def entries(self) -> Iterator[Entry]:
        return (entry for lane in self._lanes.values() for _, entry in lane.gangs if entry.active)

    def push(self, entry: Entry) -> None:
        lane = self._lane(entry.candidate.team)
        heapq.heappush(lane.gangs, (entry.rank, entry))
        self.size += 1
        if lane.gangs[0][1] is entry:
            self.touch(lane.team.name)

    def draw(self) -> Entry | None:
        while True:
            for lane in sorted(self._stale, key=attrgetter("depth"), reverse=True):
                self._enter(lane)
            self._stale.clear()
            if (turn := _best_child(self._root)) is None:
                return None
            entry = turn.entry
            lane = self._lanes[entry.candidate.team]
            heapq.heappop(lane.gangs)
            self.size -= 1
            self.touch(lane.team.name)
            if entry.active or not self._only_active:
                self._charge(lane.team, _cost(entry, self._shares))
                return entry

    def refund(self) -> None:
        """Forget what has been drawn."""
        while self._drawn:
            self.touch(self._drawn.popitem()[0])

    def touch(self, name: str) -> None:
        lane = self._lanes.get(name)
        while lane and lane.parent and lane not in self._stale:
            self._stale[lane] = None
            lane = lane.parent

    def touch_all(self) -> None:
        self._stale = dict.fromkeys(self._lanes.values())

    def _lane(self, name: str) -> _Lane:
        if name not in self._lanes:
            parent = self._root
            for each in reversed(self._shares.team(name).line):
                if each not in self._lanes:
                    self._lanes[each] = _Lane(self._shares.team(each), parent, parent.depth + 1)
                    parent.children += 1
                parent = self._lanes[each]
        return self._lanes[name]

    def _charge(self, team: TeamInfo, ask: Amounts) -> None:
        for name in team.line:
            drawn = self._drawn.setdefault(name, {})
            for resource, amount in ask.items():
                drawn[resource] = drawn.get(resource, 0) + amount

    def _enter(self, lane: _Lane) -> None:
        """Give the lane's parent its best gang."""
        shares, drawn, team, parent = self._shares, self._drawn, lane.team, lane.parent
        assert parent is not None
        while self._only_active and lane.gangs and not lane.gangs[0][1].active:
            heapq.heappop(lane.gangs)
            self.size -= 1
        child, own = _best_child(lane), lane.gangs[0][1] if lane.gangs else None
        if child and not (
            own and child.borrows and shares.of_own_work(team, drawn, _step(own, shares)) <= child.share
        ):
            entry, borrows = child.entry, child.borrows
        elif own:
            entry, borrows = own, True
        else:
            lane.turn = None
            return
        if borrows and team.quota:
            borrows = not shares.is_within_quota(team, _ask(entry, shares), drawn)
        share = shares.of(team, drawn, _step(entry, shares))
        lane.turn = _Turn(borrows, share, entry.rank, next(self._serials), entry, lane)
        heapq.heappush(parent.turns, lane.turn)
        if len(parent.turns) > 4 * parent.children:
            parent.turns = sorted(turn for turn in parent.turns if turn.lane.turn is turn)


def _best_child(lane: _Lane) -> _Turn | None:
    turns = lane.turns
    while turns and turns[0].lane.turn is not turns[0]:
        heapq.heappop(turns)
    return turns[0] if turns else None


def _takes_turns(entry: Entry) -> bool:
    return bool(entry.candidate.team) and not entry.urgent


def _ask(entry: Entry, shares: Shares) -> Amounts:
    if entry.ask is None:
        entry.ask = shares.ask_of(entry.candidate.gang.pods)
    return entry.ask


def _cost(entry: Entry, shares: Shares) -> Amounts:
    """A gang that nothing can start now must not push its team's other gangs back."""
    refused = entry.refused
    return {} if refused and (refused.verdict.is_hopeless or refused.limited_by) else _ask(entry, shares)


def _step(entry: Entry, shares: Shares) -> Amounts:
    """What its team's share is moved by, for this gang's turn.

    Half the gang counts, as in Sainte-Laguë's method, or a team of low weight would gain by each that overshoots.
    Draining nodes for a gang lowers the other teams' shares, which alone must not cost it its reservation.
    """
    if entry.refused and entry.refused.reserved:
        return {name: -amount for name, amount in _ask(entry, shares).items()}
    return {name: amount / 2 for name, amount in _cost(entry, shares).items()}
