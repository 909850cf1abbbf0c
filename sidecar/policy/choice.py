"""Chooses victims: as few as let the whole preemptor fit, and never so many of a gang that it is left short.

A shortlist of the cheapest units grows until it makes room, so a preemptor costs about what it takes. In the
shortlist, bisection finds the fewest that make room. Then each is reprieved if the
gang fits without it, the dearest first. Every step asks the real search, so topology, NUMA and devices all count.
Where there are too many to search for each, the rest are reprieved node by node, around the last plan.
If the choice overdraws a gang's extras or a budget, it is made again without the excess.
"""

from collections import Counter
from collections.abc import Iterable, Iterator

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


class Trial:
    """Tries a gang on books from which some pods are supposed gone. Leaving the `with` brings them back."""

    def __init__(self, search: Search) -> None:
        self._search, self._book = search, search.book
        self._gone: set[int] = set()
        self._gone_anyway: list[int] = []
        self._requests = {recipe.id: recipe.shape.requests for recipe, _ in search.compiled.slots}

    def __enter__(self) -> "Trial":
        return self

    def __exit__(self, *_: object) -> None:
        self._book.resume(self._gone)
        self._book.resume(self._gone_anyway)

    def suppose_gone(self, pods: Iterable[PodInfo]) -> None:
        """In every later try, in place of those of the last call."""
        self._book.resume(self._gone_anyway)
        self._gone_anyway = [pod.seat for pod in pods]
        self._book.suspend(self._gone_anyway)

    def without(self, pods: Iterable[PodInfo]) -> Plan | None:
        gone = {pod.seat for pod in pods}
        self._book.resume(self._gone - gone)
        self._book.suspend(gone - self._gone)
        self._gone = gone
        return self._search.fits()

    def taking(self, units: Iterable[Unit]) -> Plan | None:
        return self.without([pod for unit in units for pod in unit.pods])

    def bystanders(self, needed: list[Unit], doubtful: list[Unit]) -> list[Unit]:
        """The doubtful units that leave a plan room on their own nodes. Other nodes are not looked at."""
        plan = self.taking(needed + doubtful)
        if plan is None:
            return []
        planned: dict[int, Counter[int]] = {}  # by node, how many of each shape
        for slot, nodes in zip(slots_of(self._search.compiled.gate), plan.nodes, strict=True):
            for node in nodes:
                planned.setdefault(node, Counter())[slot.shape] += 1
        takers = Counter(pod.seat for unit in needed + doubtful for pod in unit.pods)
        bystanders = []
        for unit in reversed(doubtful):
            back = [pod for pod in unit.pods if takers[pod.seat] == 1]
            seats = [pod.seat for pod in back]
            self._book.resume(seats)
            node_infos = {pod.node.vertex: pod.node for pod in back if pod.node.vertex in planned}
            if all(self._has_room(node_info, planned[node]) for node, node_info in node_infos.items()):
                bystanders.append(unit)
                takers.subtract(pod.seat for pod in unit.pods)
                self._gone.difference_update(seats)
            else:
                self._book.suspend(seats)
        return bystanders[::-1]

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
            self._book.room(shape, node.vertex, self._search.terms)[0] >= count
            for shape, count in planned.items()
        )


def choose_among(
    offers: Iterator[list[Unit]], trial: Trial, pods: int, must_break: bool
) -> list[Unit] | None:
    """For a gang of so many `pods`. Unless it is known that it `must_break` a budget, all is tried before that."""
    shortlist: list[Unit] = []
    size = _SHORTLIST + pods
    while True:
        for offer in offers:
            shortlist += offer
            if len(shortlist) >= size:
                break
        else:
            return choose(shortlist, trial)
        taken = choose(shortlist, trial)
        if taken is None:
            size = len(shortlist) * _GROWTH
        elif must_break or not any(unit.protected for unit in taken):
            return taken
        else:
            units = shortlist + [unit for offer in offers for unit in offer]
            return choose(units, trial) if len(taken) <= _MANY else _within_budgets(units, trial) or taken


def _within_budgets(units: list[Unit], trial: Trial) -> list[Unit] | None:
    """In one pass: each allowance goes to the cheapest units that ask for it."""
    victims.ration(victims.cheapest_first(units))
    return _cheapest([unit for unit in units if not unit.protected], trial)


def choose(units: list[Unit], trial: Trial) -> list[Unit] | None:
    taken = _cheapest(units, trial)
    if taken is None or not victims.ration(map(Unit.copy, taken)):
        return taken
    # Neither the cheap end of the excess nor the dear one is always the better to give up.
    steps, rounds = ((1, -1), _ROUNDS) if len(taken) <= _MANY else ((1,), 1)
    tries = (_within_allowances(units, taken, trial, step, rounds) for step in steps)
    return min(filter(None, tries), key=victims.cost, default=None)


def _within_allowances(
    units: list[Unit], overdrawn: list[Unit], trial: Trial, step: int, rounds: int
) -> list[Unit] | None:
    copies = {unit: unit.copy() for unit in units}
    units = list(copies.values())
    victims.ration(copies[unit] for unit in overdrawn[::step])
    for _ in range(rounds - 1):
        taken = _cheapest(units, trial)
        if taken is None or not victims.ration(taken[::step]):
            return taken
    victims.ration(victims.cheapest_first(units))  # now no choice can overdraw anything
    return _cheapest(units, trial)


def fewest_beside(taken: list[Unit], units: list[Unit], trial: Trial) -> list[Unit] | None:
    """Those of `units` that must go as well as `taken`."""
    trial.suppose_gone(pod for unit in taken for pod in unit.pods)
    needed = _fewest(units, trial)
    trial.suppose_gone(())
    return needed


def _cheapest(units: list[Unit], trial: Trial) -> list[Unit] | None:
    ordered = victims.cheapest_first(units)
    taken = _fewest(ordered, trial)
    if taken and sum(unit.loss is Loss.WHOLE for unit in taken) > 1:
        return min(taken, _fewest(victims.node_by_node(ordered, taken), trial) or taken, key=victims.cost)
    return taken


def _fewest(units: list[Unit], trial: Trial) -> list[Unit] | None:
    best = trial.taking(units)
    if best is None:
        return None
    low, high = 0, len(units)
    while low < high:
        middle = (low + high) // 2
        found = trial.taking(units[:middle])
        best, low, high = (found, low, middle) if found else (best, middle + 1, high)
    nodes = {node for slot in best.nodes for node in slot}
    taken = [unit for unit in units[:high] if not nodes.isdisjoint(unit.nodes)]
    if trial.taking(taken) is None:  # a rule between pods reaches beyond the nodes
        taken = units[:high]
    needed, doubtful = _reprieve([], taken, trial) if len(taken) <= _MANY else ([], taken)
    if doubtful:
        bystanders = trial.bystanders(needed, doubtful)
        spared = set(bystanders)
        needed += [unit for unit in doubtful if unit not in spared]
        needed, doubtful = _reprieve(needed, bystanders, trial, at_once=len(bystanders))
    kept = {*needed, *doubtful}
    return [unit for unit in taken if unit in kept]


def _reprieve(
    needed: list[Unit], doubtful: list[Unit], trial: Trial, at_once: int = 1
) -> tuple[list[Unit], list[Unit]]:
    """Those that must go, and those that there was no search left for. Each success doubles the next batch."""
    for _ in range(_SEARCHES):
        if not doubtful:
            break
        at_once = min(at_once, len(doubtful))
        rest = doubtful[:-at_once]
        if trial.taking(needed + rest):
            doubtful, at_once = rest, at_once * 2
        elif at_once > 1:
            at_once //= 2
        else:
            needed, doubtful = [*needed, doubtful[-1]], rest
    return needed, doubtful
