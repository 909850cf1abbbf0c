"""Chooses victims: as few as let the whole preemptor fit, and never so many of a gang that it is left short.

A shortlist of the cheapest units grows until it makes room, so a preemptor costs about what it takes. In the
shortlist, bisection finds the fewest that make room. Then each is reprieved if the
gang fits without it, the dearest first. Every step asks the real search, so topology, NUMA and devices all count.
Where there are too many to search for each, the rest are reprieved node by node, around the last plan.
If the choice overdraws a gang's extras, a budget or a team's debt, it is made again without the excess.
A long choice is made in slices, so each function here is a generator.
"""

import math
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Mapping
from itertools import chain
from typing import TypeAlias, TypeVar

from fluxion.pack import Plan
from fluxion.pack.request import slots_of
from sidecar.policy import victims
from sidecar.policy.search import Search
from sidecar.policy.victims import Loss, Unit
from sidecar.state.records import NodeInfo, PodInfo

_ROUNDS = 4
_SEARCHES = 128
"""For one run of reprieves."""
_MANY = 512
"""With more victims than this, a search is too dear to spend on one of them."""
_SHORTLIST = 32
_GROWTH = 4

T = TypeVar("T")
Steps: TypeAlias = Generator[None, None, T]
"""Work that yields wherever it may be set aside."""


class Trial:
    """Tries a gang on books from which some pods are supposed gone. Leaving the `with` brings them back.

    It may be entered again, when the books have moved on. Pods that have really gone since are passed over.
    """

    def __init__(self, search: Search, by_seat: Mapping[int, PodInfo]) -> None:
        self.search, self._book, self._by_seat = search, search.book, by_seat
        self._gone: set[PodInfo] = set()
        self._gone_anyway: list[PodInfo] = []
        self._requests = {recipe.id: recipe.shape.requests for recipe, _ in search.compiled.slots}

    def __enter__(self) -> "Trial":
        self._book.suspend(self._seats(chain(self._gone, self._gone_anyway)))
        return self

    def __exit__(self, *_: object) -> None:
        self._book.resume(self._seats(chain(self._gone, self._gone_anyway)))

    def suppose_gone(self, pods: Iterable[PodInfo]) -> None:
        """In every later try, in place of those of the last call."""
        self._book.resume(self._seats(self._gone_anyway))
        self._gone_anyway = list(pods)
        self._book.suspend(self._seats(self._gone_anyway))

    def without(self, pods: Iterable[PodInfo]) -> Plan | None:
        gone = set(pods)
        self._book.resume(self._seats(self._gone - gone))
        self._book.suspend(self._seats(gone - self._gone))
        self._gone = gone
        return self.search.fits()

    def taking(self, units: Iterable[Unit]) -> Steps[Plan | None]:
        yield
        return self.without([pod for unit in units for pod in unit.pods])

    def bystanders(self, needed: list[Unit], doubtful: list[Unit]) -> Steps[list[Unit]]:
        """The doubtful units that leave a plan room on their own nodes. Other nodes are not looked at."""
        plan = yield from self.taking(needed + doubtful)
        if plan is None:
            return []
        planned: dict[int, Counter[int]] = {}  # by node, how many of each shape
        for slot, nodes in zip(slots_of(self.search.compiled.gate), plan.nodes, strict=True):
            for node in nodes:
                planned.setdefault(node, Counter())[slot.shape] += 1
        takers = Counter(pod for unit in needed + doubtful for pod in unit.pods)
        bystanders = []
        for unit in reversed(doubtful):
            yield
            back = [pod for pod in unit.pods if takers[pod] == 1 and self._by_seat.get(pod.seat) is pod]
            seats = [pod.seat for pod in back]
            self._book.resume(seats)
            node_infos = {pod.node.vertex: pod.node for pod in back if pod.node.vertex in planned}
            if all(self._has_room(node_info, planned[node]) for node, node_info in node_infos.items()):
                bystanders.append(unit)
                takers.subtract(unit.pods)
                self._gone.difference_update(back)
            else:
                self._book.suspend(seats)
        return bystanders[::-1]

    def _seats(self, pods: Iterable[PodInfo]) -> list[int]:
        seated = self._by_seat.get
        return [pod.seat for pod in pods if seated(pod.seat) is pod]

    def _has_room(self, node: NodeInfo, planned: Counter[int]) -> bool:
        """For the pods' amounts together, and for each shape's devices, zones and rules by itself."""
        wanted = {"pods": sum(count for shape, count in planned.items() if shape in self._requests)}
        for shape, count in planned.items():
            for name, amount in self._requests.get(shape, {}).items():
                wanted[name] = wanted.get(name, 0) + amount * count
        used = self._book.used(node.vertex)
        return all(
            amount <= max(node.allocatable.get(name, 0) - used.get(name, 0), 0)
            for name, amount in wanted.items()
        ) and all(
            self._book.room(shape, node.vertex, self.search.terms)[0] >= count
            for shape, count in planned.items()
        )


def choose_among(
    offers: Iterator[list[Unit]], trial: Trial, pods: int, must_break: bool
) -> Steps[list[Unit] | None]:
    """For a gang of so many `pods`. Unless it is known that it `must_break` a budget, all is tried before that."""
    shortlist: list[Unit] = []
    size = _SHORTLIST + pods
    while (yield from _grow(shortlist, offers, size)):
        taken = yield from choose(shortlist, trial)
        if taken is None:
            size = len(shortlist) * _GROWTH
        elif must_break or not any(unit.protected for unit in taken):
            return taken
        else:
            yield from _grow(shortlist, offers, math.inf)
            if len(taken) > _MANY:
                return (yield from _within_budgets(shortlist, trial)) or taken
    return (yield from choose(shortlist, trial))


def _grow(shortlist: list[Unit], offers: Iterator[list[Unit]], size: float) -> Steps[bool]:
    """False if the offers ran out."""
    for offer in offers:
        shortlist += offer
        if len(shortlist) >= size:
            return True
        yield
    return False


def _within_budgets(units: list[Unit], trial: Trial) -> Steps[list[Unit] | None]:
    """In one pass: each allowance goes to the cheapest units that ask for it."""
    victims.ration(victims.cheapest_first(units))
    yield
    return (yield from _cheapest([unit for unit in units if not unit.protected], trial))


def choose(units: list[Unit], trial: Trial) -> Steps[list[Unit] | None]:
    taken = yield from _cheapest(units, trial)
    if taken is None or not victims.ration(rationed := [unit.copy() for unit in taken]):
        return taken
    # Neither the cheap end of the excess nor the dear one is always the better to give up.
    steps, rounds = ((1, -1), _ROUNDS) if len(taken) <= _MANY else ((1,), 1)
    tries = []
    for step in steps:
        yield
        tries.append((yield from _within_allowances(units, taken, trial, step, rounds)))
    if _repay(taken) and not any(unit.withdrawn for unit in rationed):
        tries.append(rationed)
    return min(filter(None, tries), key=victims.cost, default=None)


def _within_allowances(
    units: list[Unit], overdrawn: list[Unit], trial: Trial, step: int, rounds: int
) -> Steps[list[Unit] | None]:
    copies = {unit: unit.copy() for unit in units}
    units = list(copies.values())
    yield
    victims.ration(copies[unit] for unit in overdrawn[::step])
    if repay := _repay(units):  # rule out at once the nodes that cannot be cleared within the debts
        for neighbours in victims.by_node(units):
            victims.ration(neighbours)
    for _ in range(rounds - 1):
        taken = yield from _cheapest(units, trial)
        if taken is None or not victims.ration(taken[::step]):
            return taken
    yield
    # After this, no choice can overdraw anything. A debt that is spread over many nodes would clear none.
    victims.ration(chain.from_iterable(victims.by_node(units)) if repay else victims.cheapest_first(units))
    return (yield from _cheapest(units, trial))


def _repay(units: list[Unit]) -> bool:
    return any(unit.repayments for unit in units)


def fewest_beside(taken: list[Unit], units: list[Unit], trial: Trial) -> Steps[list[Unit] | None]:
    """Those of `units` that must go as well as `taken`."""
    trial.suppose_gone(pod for unit in taken for pod in unit.pods)
    needed = yield from _fewest(units, trial)
    trial.suppose_gone(())
    return needed


def _cheapest(units: list[Unit], trial: Trial) -> Steps[list[Unit] | None]:
    yield
    ordered = victims.cheapest_first(units)
    taken = yield from _fewest(ordered, trial)
    if taken and sum(unit.loss is Loss.WHOLE for unit in taken) > 1:
        yield
        rival = yield from _fewest(victims.node_by_node(ordered, taken), trial)
        return min(taken, rival or taken, key=victims.cost)
    return taken


def _fewest(units: list[Unit], trial: Trial) -> Steps[list[Unit] | None]:
    best = yield from trial.taking(units)
    if best is None:
        return None
    low, high = 0, len(units)
    while low < high:
        middle = (low + high) // 2
        found = yield from trial.taking(units[:middle])
        best, low, high = (found, low, middle) if found else (best, middle + 1, high)
    nodes = {node for slot in best.nodes for node in slot}
    taken = [unit for unit in units[:high] if not nodes.isdisjoint(unit.nodes)]
    if (yield from trial.taking(taken)) is None:  # a rule between pods reaches beyond the nodes
        taken = units[:high]
    needed, doubtful = (yield from _reprieve([], taken, trial)) if len(taken) <= _MANY else ([], taken)
    if doubtful:
        bystanders = yield from trial.bystanders(needed, doubtful)
        spared = set(bystanders)
        needed += [unit for unit in doubtful if unit not in spared]
        needed, doubtful = yield from _reprieve(needed, bystanders, trial, at_once=len(bystanders))
    kept = {*needed, *doubtful}
    return [unit for unit in taken if unit in kept]


def _reprieve(
    needed: list[Unit], doubtful: list[Unit], trial: Trial, at_once: int = 1
) -> Steps[tuple[list[Unit], list[Unit]]]:
    """Those that must go, and those that there was no search left for. Each success doubles the next batch."""
    for _ in range(_SEARCHES):
        if not doubtful:
            break
        at_once = min(at_once, len(doubtful))
        rest = doubtful[:-at_once]
        if (yield from trial.taking(needed + rest)):
            doubtful, at_once = rest, at_once * 2
        elif at_once > 1:
            at_once //= 2
        else:
            needed, doubtful = [*needed, doubtful[-1]], rest
    return needed, doubtful
