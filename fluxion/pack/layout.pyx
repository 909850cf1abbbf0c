"""Checks a request tree, and lays it out as a search's parts."""

from fluxion.memory cimport slab_check, stack_push, zeroed
from fluxion.pack.reservations cimport Reservations
from fluxion.pack.tables cimport AT_MOST, NEEDS, NONE, PREFER, Rule, Shape, Tables
from fluxion.pack.view cimport current
from fluxion.pack.work cimport Part, Run, Work

from operator import attrgetter

from fluxion.pack.request import Slot

MAX_PARTS = 20_000
MAX_PODS = 1_000_000
MAX_DEPTH = 16

cdef object HARDNESS = attrgetter("hardness")


cdef class Subtree:
    """A request with its totals."""


cdef class Layout:
    def __cinit__(self, Tables tables not None, request, terms, Reservations reservations not None):
        cdef int leaf
        cdef Work work = Work()
        self.work, self.keys, self.indexes, self.minimums, self.uniform = work, [], [], {}, True
        work.tables, work.now, work.end, work.priority = tables, terms.now, terms.end, terms.priority
        work.steps = terms.budget
        cdef Subtree tree = self._weigh(request, 0)
        work.parts = <Part*>zeroed(tree.n_parts, sizeof(Part))
        self._write(tree, NONE, 0)
        self.uniform &= len(self.minimums) == 1
        for leaf in range(work.n_parts if reservations.records else 0):
            if work.parts[leaf].shape != NONE:
                reservations.veto(tables, work.shape_of(leaf), work.priority, work.end, &work.parts[leaf].vetoed)

    def __dealloc__(self):
        if self.work is not None and self.indexes is not None:
            for index in self.indexes:
                self.work.tables.index(index).users -= 1

    cdef Subtree _weigh(self, request, int depth):
        cdef Subtree child, tree = Subtree()
        cdef long minimum = 0, maximum = 0, parts = 1
        if depth > MAX_DEPTH:
            raise ValueError(f"a gang nests at most {MAX_DEPTH} deep")
        if type(request) is Slot:
            tree.hardness = _hardness(self.work.tables, request.shape)
            tree.slot, maximum = self.slots, request.count
            self.slots += 1
        else:
            tree.children = sorted([self._weigh(each, depth + 1) for each in request.children], key=HARDNESS)
            ranks = [child.hardness for child in tree.children]
            tree.hardness = (max([rank[0] for rank in ranks]), *ranks[0][1:]) if ranks else (0, 0, 0)
            for child in tree.children:
                minimum, maximum, parts = minimum + child.minimum, maximum + child.maximum, parts + child.n_parts
        minimum = max(minimum, request.minimum)
        if not 0 <= minimum <= maximum <= MAX_PODS or parts > MAX_PARTS:
            raise ValueError(
                f"cannot place {minimum} of {maximum} pods in {parts} groups: "
                f"the limits are {MAX_PODS} and {MAX_PARTS}"
            )
        tree.request, tree.minimum, tree.maximum, tree.n_parts = request, minimum, maximum, parts
        return tree

    cdef object _write(self, Subtree tree, int parent, int at_least):
        """Returns a form that is equal for subtrees with the same needs, and None for one with no required key."""
        request = tree.request
        cdef Subtree each
        cdef Work work = self.work
        cdef int number = work.n_parts, minimums = 0, child
        cdef Part* part = &work.parts[number]
        work.n_parts += 1
        part.parent, part.shape, part.required = parent, NONE, NONE
        part.minimum, part.maximum = max(tree.minimum, at_least), tree.maximum
        within, forms = request.within, set()
        self.keys.append(within and within.required)
        if within is not None:
            part.required = NONE if within.required is None else self._index(within.required)
            part.preferred = _append(work, [self._index(key) for key in within.preferred])
            part.beside = _append(work, [node for node in within.beside if _is_node(work.tables, node)])
        if type(request) is Slot:
            part.shape, part.slot = request.shape, tree.slot
            self.minimums[request.shape] = self.minimums.get(request.shape, 0) + part.minimum
            self.uniform &= _is_plain(work.tables, work.shape_of(number))
        else:
            for each in tree.children:
                child = work.n_parts
                forms.add(self._write(each, number, part.minimum - (tree.maximum - each.maximum)))
                minimums += work.parts[child].minimum
        part.end = work.n_parts
        forms -= {None} if len(forms) == 1 else set()
        self.uniform &= not forms or (len(forms) == 1 and minimums == part.minimum)
        if part.required == NONE and not forms:
            return None
        return part.required, part.minimum, within and within.beside, frozenset(forms)

    cdef int _index(self, key) except -1:
        cdef int index = self.work.tables.index_of(key)
        self.work.tables.index(index).users += 1
        self.indexes.append(index)
        return index


cdef tuple _hardness(Tables tables, int number):
    """A sort key: independent pods first, then pods with the fewest places, then the largest pods."""
    cdef Shape* shape = tables.shape(slab_check(&tables.shapes, number))
    cdef double size = 0
    cdef int place, dependence = 0
    for place in range(shape.n_rules):
        tables.refresh_counter(shape.rules[place].counter)
        if shape.rules[place].bound == NEEDS:
            dependence = max(dependence, 1 if shape.rules[place].may_go_first else 2 + (shape.marks.size == 0))
    for place in range(shape.n_amounts):
        size += <double>shape.amounts[place].amount / max(tables.pool(shape.amounts[place].pool).largest, 1)
    with nogil:
        current(tables, shape)
    return dependence, shape.view.total, -size


cdef bint _is_plain(Tables tables, const Shape* shape) noexcept:
    """Whether a pod on one node leaves the room on every other as it was."""
    cdef Rule* rule
    cdef int place
    for place in range(shape.n_rules):
        rule = &shape.rules[place]
        if rule.bound != PREFER and rule.own_mark:
            if rule.bound != AT_MOST or not tables.index(tables.counter(rule.counter).index).singletons:
                return False
    return not shape.view.remote


cdef bint _is_node(Tables tables, long node) noexcept:
    return 0 <= node < tables.span and tables.nodes[node].present


cdef Run _append(Work work, list numbers) except *:
    cdef Run run = Run(work.numbers.size, len(numbers))
    for number in numbers:
        stack_push(&work.numbers, number)
    return run
