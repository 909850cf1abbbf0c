"""Checks a request tree, and lays it out as a search's parts."""

from libc.stdint cimport uint8_t

from fluxion.memory cimport slab_check, stack_push, zeroed
from fluxion.pack.tables cimport AT_MOST, NEEDS, NONE, PREFER, Claim, Index, Rule, Shape, Tables, includes
from fluxion.pack.view cimport current
from fluxion.pack.work cimport Part, Run, Work

from operator import itemgetter

MAX_PARTS = 20_000
MAX_PODS = 1_000_000
MAX_DEPTH = 16

cdef object HARDNESS = itemgetter(0)


cdef class Layout:
    def __cinit__(self, Tables tables not None, request, terms, reservations):
        cdef Work work = Work()
        self.work, self.keys, self.indexes, self.floors, self.uniform = work, [], [], {}, True
        work.tables, work.now, work.end, work.priority = tables, terms.now, terms.end, terms.priority
        work.steps = terms.budget
        weighed = self._weigh(request, 0)
        work.parts = <Part*>zeroed(weighed[4], sizeof(Part))
        self._write(weighed, NONE, 0)
        self.uniform &= len(self.floors) == 1
        if reservations:
            self._veto(reservations)

    def __dealloc__(self):
        if self.work is not None and self.indexes is not None:
            for index in self.indexes:
                self.work.tables.index(index).users -= 1

    cdef tuple _weigh(self, request, int depth):
        """Hardness, the request, its floor, most and parts, and its slot or its weighed children."""
        cdef long floor = 0, most = 0, parts = 1
        if depth > MAX_DEPTH:
            raise ValueError(f"a gang nests at most {MAX_DEPTH} deep")
        if request.shape is not None:
            hardness, inside, most = _hardness(self.work.tables, request.shape), self.slots, request.count.max
            self.slots += 1
        else:
            inside = sorted([self._weigh(child, depth + 1) for child in request.children], key=HARDNESS)
            hardness = (max([child[0][0] for child in inside]), *inside[0][0][1:]) if inside else (0, 0, 0)
            for child in inside:
                floor, most, parts = floor + child[2], most + child[3], parts + child[4]
        floor = max(floor, request.count.min)
        if not 0 <= floor <= most <= MAX_PODS or parts > MAX_PARTS:
            raise ValueError(
                f"cannot place {floor} of {most} pods in {parts} groups: the limits are {MAX_PODS} and {MAX_PARTS}"
            )
        return hardness, request, floor, most, parts, inside

    cdef object _write(self, tuple weighed, int parent, int at_least):
        """Returns a form that is equal for subtrees with the same needs, and None for one with no required key."""
        _, request, floor, most, _, inside = weighed
        cdef Work work = self.work
        cdef int number = work.n_parts, floors = 0, child
        cdef Part* part = &work.parts[number]
        work.n_parts += 1
        part.parent, part.shape, part.required = parent, NONE, NONE
        part.floor, part.most = max(floor, at_least), most
        within, forms = request.within, set()
        self.keys.append(within and within.required)
        if within is not None:
            part.required = NONE if within.required is None else self._index(within.required)
            part.preferred = _append(work, [self._index(key) for key in within.preferred])
            part.beside = _append(work, [node for node in within.beside if _is_node(work.tables, node)])
        if request.shape is not None:
            part.shape, part.slot = request.shape, inside
            self.floors[request.shape] = self.floors.get(request.shape, 0) + part.floor
            self.uniform &= _is_plain(work.tables, work.shape_of(number))
        else:
            for each in inside:
                child = work.n_parts
                forms.add(self._write(each, number, part.floor - (most - each[3])))
                floors += work.parts[child].floor
        part.end = work.n_parts
        forms -= {None} if len(forms) == 1 else set()
        self.uniform &= not forms or (len(forms) == 1 and floors == part.floor)
        if part.required == NONE and not forms:
            return None
        return part.required, part.floor, within and within.beside, frozenset(forms)

    cdef int _index(self, key) except -1:
        cdef int index = self.work.tables.index_of(key)
        self.work.tables.index(index).users += 1
        self.indexes.append(index)
        return index

    cdef int _veto(self, reservations) except -1:
        """Keep each leaf out of the domains where it would bar a reserved pod by a rule of either."""
        cdef Tables tables = self.work.tables
        cdef Shape* shape
        cdef Claim* claim
        cdef Part* part
        cdef int leaf
        for leaf in range(self.work.n_parts):
            part = &self.work.parts[leaf]
            if part.shape == NONE:
                continue
            shape = tables.shape(part.shape)
            for claims in reservations.values() if shape.n_rules or shape.marks.size else ():
                for number in claims:
                    claim = tables.claim(number)
                    if claim.binding and claim.priority >= self.work.priority and claim.at < self.work.end:
                        _bar(tables, part, shape, tables.shape(claim.shape), claim.node)
                        _bar(tables, part, tables.shape(claim.shape), shape, claim.node)
        return 0


cdef int _bar(Tables tables, Part* part, const Shape* ruling, const Shape* marked, int node) except -1:
    cdef Index* index
    cdef int place, member, domain
    for place in range(ruling.n_rules):
        if ruling.rules[place].bound == AT_MOST and includes(&marked.marks, ruling.rules[place].counter):
            tables.refresh_counter(ruling.rules[place].counter)
            index = tables.index(tables.counter(ruling.rules[place].counter).index)
            domain = index.domain_of[node]
            if part.vetoed == NULL:
                part.vetoed = <uint8_t*>zeroed(tables.span, 1)
            if domain != NONE and not part.vetoed[node]:
                for member in range(index.starts[domain], index.starts[domain + 1]):
                    part.vetoed[index.members[member]] = True
    return 0


cdef tuple _hardness(Tables tables, int number):
    """Pods that need others go after them; then those with the fewest places go first, and the largest."""
    cdef Shape* shape = tables.shape(slab_check(&tables.shapes, number))
    cdef double size = 0
    cdef int place, dependence = 0
    for place in range(shape.n_rules):
        tables.refresh_counter(shape.rules[place].counter)
        if shape.rules[place].bound == NEEDS:
            dependence = max(dependence, 1 if shape.rules[place].may_go_first else 2 + (shape.marks.size == 0))
    for place in range(shape.n_amounts):
        size += <double>shape.amounts[place].amount / max(tables.column(shape.amounts[place].column).largest, 1)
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
