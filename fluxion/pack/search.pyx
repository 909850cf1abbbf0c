"""Runs the strategies in turn, and returns a plan or a refusal."""

from libc.stdlib cimport free

from fluxion.memory cimport zeroed
from fluxion.pack.appraiser cimport asks_for_devices
from fluxion.pack.backtrack cimport place_exhaustively
from fluxion.pack.counting cimport place_by_counting
from fluxion.pack.evidence cimport blame_topology, idle_room, room_alone, shortfall
from fluxion.pack.greedy cimport place_greedily
from fluxion.pack.layout cimport Layout
from fluxion.pack.rounding cimport FITS, UNDECIDED, Answer
from fluxion.pack.tables cimport NONE, Index
from fluxion.pack.view cimport current
from fluxion.pack.work cimport Move, Part, Work

from fluxion.pack.model import Refusal, Verdict

cdef enum:
    QUICK_STEPS = 500  # most searches end within so many, and counting costs more
    MAX_SHORTFALLS = 8


cdef class Plan:
    def __dealloc__(self):
        free(self.moves)


cdef bint _totals_suffice(Layout layout) except -1:
    for shape, minimum in layout.minimums.items():
        if current(layout.work.tables, layout.work.tables.shape(shape)).total < minimum:
            return False
    return True


cdef dict _first_leaves(Work work):
    cdef int part
    return {work.parts[part].shape: part for part in range(work.n_parts - 1, -1, -1) if work.parts[part].shape != NONE}


cdef bint _greedily(Work work, int must, int want) noexcept:
    with nogil:
        return place_greedily(work, must, want)


cdef bint place_minimum(Layout layout) except -1:
    """On success the pods are on the trail, for the caller to undo."""
    cdef Work work = layout.work
    cdef int minimum = work.parts[0].minimum
    work.fell_short = False
    if not _totals_suffice(layout):
        return False
    if _greedily(work, minimum, minimum):
        return True
    if layout.uniform and not work.fell_short:
        return False
    for shape, leaf in _first_leaves(work).items():
        if room_alone(work, leaf) < layout.minimums[shape]:
            return False
    return _search(work)


cdef bint _search(Work work) except -1:
    cdef long budget = work.steps
    work.steps = min(budget, QUICK_STEPS)
    if place_exhaustively(work):
        return True
    if work.steps >= 0 or budget <= QUICK_STEPS:
        return False
    work.steps = budget
    cdef Answer answer = place_by_counting(work)
    return place_exhaustively(work) if answer == UNDECIDED else answer == FITS


cdef Plan find_plan(Layout layout, list levels, bint extras):
    """None if there is no fit. The books are left as they were."""
    cdef Work work = layout.work
    cdef Part* root = &work.parts[0]
    # Placing all at once packs better than adding extras to the minimums, so that is tried first.
    if not (extras and root.maximum > root.minimum and _greedily(work, root.maximum, root.maximum)):
        if not place_minimum(layout):
            return None
        if extras and root.maximum > root.placed:
            _greedily(work, 0, root.maximum - root.placed)
    try:
        plan = _record(layout, levels)
    finally:
        with nogil:
            work.undo(0)
    plan.changes = work.tables.changes
    return plan


cdef Plan _record(Layout layout, list levels):
    cdef Work work = layout.work
    cdef Plan plan = Plan.__new__(Plan)
    cdef Move* move
    cdef int place
    plan.at, plan.after, plan.closeness = work.now, [], _closeness(work)
    plan.nodes, plan.shapes = [[] for _ in range(layout.slots)], [None] * layout.slots
    plan.moves, plan.n_moves = <Move*>zeroed(work.n_moves, sizeof(Move)), work.n_moves
    for place in _neighbours_together(work, levels) if work.n_moves > 2 else range(work.n_moves):
        move = &plan.moves[place]
        move[0] = work.trail[place]
        move.leaf = work.parts[move.leaf].slot
        move.seat = len(plan.nodes[move.leaf])
        plan.shapes[move.leaf] = work.parts[work.trail[place].leaf].shape
        plan.nodes[move.leaf].append(move.node)
    return plan


cdef list _neighbours_together(Work work, list levels):
    """The moves, grouped by each level and then by node. Groups keep the order in which they were begun."""
    cdef list order = list(range(work.n_moves)), groups
    cdef dict begun
    cdef Index* index
    cdef int move, node
    for level in reversed([*levels, None]):
        index = NULL if level is None else work.tables.index(work.tables.index_of(level))
        if index == NULL or index.domains > 1:
            begun, groups = {}, []
            for move in range(work.n_moves):
                node = work.trail[move].node
                groups.append(begun.setdefault(node if index == NULL else index.domain_of[node], move))
            order.sort(key=groups.__getitem__)
    return order


cdef double _closeness(Work work) except -1:
    cdef Part* part
    cdef Index* index
    cdef int number, move
    scores = []
    for number in range(work.n_parts):
        part = &work.parts[number]
        if part.preferred.size and part.placed:
            index, domains = work.tables.index(work.numbers.at[part.preferred.start]), set()
            for move in range(work.n_moves):
                if number <= work.trail[move].leaf < part.end:
                    domains.add(index.domain_of[work.trail[move].node])
            scores.append(1.0 / len(domains))
    return sum(scores) / len(scores) if scores else 1.0


cdef bint _counts_exactly(Work work, int leaf):
    """Pods that each fit may still compete for devices, in ways that a node's room does not show."""
    if work.shape_of(leaf).n_rules:
        return False
    return work.parts[0].minimum <= 1 or not asks_for_devices(work.tables, work.shape_of(leaf))


cdef object refusal(Layout layout, bint gave_up, object could_ever):
    """`could_ever` searches an idle cluster, which is costly, so it is called only where counting cannot tell."""
    cdef Work work = layout.work
    leaves = _first_leaves(work)
    short = {shape: leaf for shape, leaf in leaves.items() if room_alone(work, leaf) < layout.minimums[shape]}
    topology = best = None
    if not short and any(layout.keys):
        work.unconfined = True
        if _greedily(work, work.parts[0].minimum, work.parts[0].minimum):
            work.undo(0)
            topology, best = blame_topology(layout)
        work.unconfined = False
    if gave_up:
        verdict = Verdict.GAVE_UP
    elif any([idle_room(work, leaf) < layout.minimums[shape] for shape, leaf in short.items()]):
        verdict = Verdict.NEVER
    elif short and layout.uniform and not any(layout.keys) and _counts_exactly(work, max(leaves.values())):
        verdict = Verdict.NOT_NOW
    else:
        verdict = Verdict.NOT_NOW if could_ever() else Verdict.NEVER
    blamed = sorted([(leaf, shape) for shape, leaf in (short or leaves).items()])[:MAX_SHORTFALLS]
    shortfalls = [shortfall(work, leaf, layout.minimums[shape]) for leaf, shape in blamed]
    return Refusal(verdict, tuple(shortfalls), topology, best)
