"""Small random packing cases, and a plain, slow matcher to judge the kernel by."""

import random
from collections import Counter
from dataclasses import dataclass
from functools import cache

from fluxion.pack import PoolBook, request
from fluxion.pack.model import NEVER, Bound, Rule
from fluxion.store import Store


def cluster(*capacities, labels=None):
    """A book whose nodes are numbered from 1. A bare number is so many GPUs."""
    store = Store()
    book = PoolBook(store)
    for index, capacity in enumerate(capacities):
        node = store.add_vertex(0, "node", f"n{index}", properties=labels[index] if labels else {})
        book.set_node(node, capacity if isinstance(capacity, dict) else {"gpu": capacity})
    return book


def racks(**free):
    """racks(a=[8, 8], b=[8]) has nodes 1 and 2 in rack a."""
    labels = [{"rack": rack} for rack, nodes in free.items() for _ in nodes]
    return cluster(*[gpus for nodes in free.values() for gpus in nodes], labels=labels)


def pods(book, count, gpus=8, minimum=None, required=None, preferred=(), beside=(), **shape):
    within = request.Within(required, preferred, beside) if required or preferred else None
    least = count if minimum is None else minimum
    return request.Slot(book.add_shape({"gpu": gpus}, **shape), least, count, within)


def gang(*parts, minimum=0, required=None, preferred=()):
    return request.Group(parts, minimum, request.Within(required, preferred))


def occupy(book, node, gpus=8, end=NEVER, priority=0):
    return book.seat(node, book.add_shape({"gpu": gpus}), end, priority)


@dataclass(frozen=True)
class Group:
    gpu: int
    cpu: int
    count: int
    barred: frozenset
    apart: bool  # no two such pods, of any group, share a node
    one_rack: bool


@dataclass(frozen=True)
class Case:
    nodes: tuple  # of (gpu, cpu, rack)
    groups: tuple
    minimum: int
    one_rack: bool


def random_case(seed):
    """Demand is cut to lie close to supply, where packing is hard."""
    rng = random.Random(seed)
    plain = rng.random() < 0.5
    nodes = tuple(
        (rng.choice([8, 8, 12, rng.randint(4, 16)]), rng.randint(20, 40), rng.choice("aab"))
        for _ in range(rng.randint(2, 8))
    )
    total, groups = rng.randint(max(len(nodes), 3), 12), []
    one_rack = not plain and rng.random() < 0.2
    mean = sum(node[0] for node in nodes) * rng.uniform(0.6, 1) / total / (1 + one_rack)
    while (left := total - sum(group.count for group in groups)) > 0:
        gpu = min(max(1, round(mean * rng.uniform(0.4, 1.6))), 12)
        odd = [not plain and rng.random() < 0.2 for _ in range(2)]
        barred = frozenset(n for n in range(len(nodes)) if not plain and rng.random() < 0.1)
        groups.append(Group(gpu, rng.randint(1, 18), min(left, rng.choice([1, 1, 1, 2, 3])), barred, *odd))
    return Case(nodes, tuple(groups), total - (0 if plain else rng.choice([0, 0, 1, 3])) or 1, one_rack)


def build(case):
    labels = [{"rack": rack} for *_, rack in case.nodes]
    book = cluster(*[{"gpu": gpu, "cpu": cpu} for gpu, cpu, _ in case.nodes], labels=labels)
    counter, slots = book.add_counter(None), []
    for group in case.groups:
        node_filter = book.add_node_filter()
        for node in group.barred:
            book.set_node_filter(node_filter, node + 1, "barred")
        rules = [Rule(counter, Bound.AT_MOST, "apart")] * group.apart
        shape = book.add_shape(
            {"gpu": group.gpu, "cpu": group.cpu}, [node_filter], rules, [counter] * group.apart
        )
        within = request.Within("rack") if group.one_rack else None
        slots.append(request.Slot(shape, 0, group.count, within))
    return book, gang(*slots, minimum=case.minimum, required="rack" if case.one_rack else None)


def is_valid(case, placed):
    """`placed` has, for each group, the indexes of its pods' nodes."""
    use = Counter()
    for group, nodes in zip(case.groups, placed, strict=True):
        if len(nodes) > group.count or group.barred & set(nodes):
            return False
        if group.one_rack and len({case.nodes[node][2] for node in nodes}) > 1:
            return False
        for node in nodes:
            use.update({(node, 0): group.gpu, (node, 1): group.cpu, (node, 2): group.apart})
    if case.one_rack and len({case.nodes[node][2] for nodes in placed for node in nodes}) > 1:
        return False
    within = all(used <= (*case.nodes[node][:2], 1)[what] for (node, what), used in use.items())
    return within and sum(map(len, placed)) >= case.minimum


def is_feasible(case):
    """Node by node, over every multiset of the remaining pods."""

    def loads(node, index, left, homes, gpu, cpu, apart):
        if index == len(left):
            yield left, homes
            return
        group, rack = case.groups[index], case.nodes[node][2]
        most = min(left[index], gpu // group.gpu, cpu // group.cpu, apart if group.apart else 99)
        for count in range(0 if node in group.barred or homes[index] not in ("", rack) else most, -1, -1):
            home = rack if count and group.one_rack else homes[index]
            yield from loads(
                node,
                index + 1,
                (*left[:index], left[index] - count, *left[index + 1 :]),
                (*homes[:index], home, *homes[index + 1 :]),
                gpu - count * group.gpu,
                cpu - count * group.cpu,
                apart - count * group.apart,
            )

    @cache
    def fits(nodes, left, homes):
        if sum(left) <= sum(group.count for group in case.groups) - case.minimum:
            return True
        options = loads(nodes[0], 0, left, homes, *case.nodes[nodes[0]][:2], 1) if nodes else ()
        return any(fits(nodes[1:], *option) for option in options)

    counts = tuple(group.count for group in case.groups)
    return any(
        fits(tuple(i for i, node in enumerate(case.nodes) if node[2] in scope), counts, ("",) * len(counts))
        for scope in (["a", "b"] if case.one_rack else ["ab"])
    )
