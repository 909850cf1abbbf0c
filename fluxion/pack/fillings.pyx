"""Lists each node's fillings by really seating pods, so that rules, layers and reservations all count."""

from libc.stdlib cimport free

from fluxion.memory cimport regrow, stack_clear, stack_push
from fluxion.pack.tables cimport MAX_LAYERS, NEEDS, NONE, Shape
from fluxion.pack.view cimport Cause, current, room_on
from fluxion.pack.work cimport EVERYWHERE, Part, Scope, Work

cdef enum:
    MAX_TRIES = 400_000  # about 40 ms


cdef class Fillings:
    def __cinit__(self, Work work):
        self.work, self.tries = work, MAX_TRIES

    def __dealloc__(self):
        stack_clear(&self.nodes)
        stack_clear(&self.starts)
        free(self.at)

    cdef bint read_request(self) noexcept nogil:
        """False for too many shapes, and where a pod on one node can make room on another."""
        cdef Part* parts = self.work.parts
        cdef int leaf, shape
        self.total = parts[0].minimum
        cdef int unassigned = self.total
        for leaf in range(self.work.n_parts):
            if parts[leaf].shape == NONE:
                continue
            shape = 0
            while shape < self.n_shapes and parts[self.leaves[shape]].shape != parts[leaf].shape:
                shape += 1
            if shape == MAX_SHAPES or _needs_others(self.work.shape_of(leaf)):
                return False
            if shape == self.n_shapes:
                self.leaves[shape] = leaf
                self.n_shapes += 1
            self.least.pods[shape] += parts[leaf].minimum
            self.most.pods[shape] += parts[leaf].maximum
            unassigned -= parts[leaf].minimum
        for shape in range(self.n_shapes):
            self.most.pods[shape] = min(self.most.pods[shape], self.least.pods[shape] + max(unassigned, 0))
        return True

    cdef bint collect(self, Scope scope) noexcept nogil:
        """False if there are too many."""
        cdef Filling filling
        cdef int place, shape, node
        self.size = self.nodes.size = self.starts.size = 0
        self.complete = True
        stack_push(&self.starts, 0)
        for shape in range(self.n_shapes):
            current(self.work.tables, self.work.shape_of(self.leaves[shape]))
        for place in range(self.work.tables.span if scope.size == EVERYWHERE else scope.size):
            node = place if scope.size == EVERYWHERE else scope.nodes[place]
            if _has_room(self, node):
                _fill(self, node, 0, &filling)
                stack_push(&self.nodes, node)
                stack_push(&self.starts, self.size)
        return self.tries > 0

    cdef bint suffices(self, const Filling* pods) noexcept nogil:
        cdef int shape, total = 0
        for shape in range(self.n_shapes):
            if pods.pods[shape] < self.least.pods[shape]:
                return False
            total += min(pods.pods[shape], self.most.pods[shape])
        return total >= self.total

    cdef int best(self, int place, const double* weights) noexcept nogil:
        cdef int filling, best = self.starts.at[place]
        cdef double worth, most = -1
        for filling in range(self.starts.at[place], self.starts.at[place + 1]):
            worth = self.worth(filling, weights)
            if worth > most:
                best, most = filling, worth
        return best


cdef bint _needs_others(const Shape* shape) noexcept nogil:
    cdef int place
    for place in range(shape.n_rules):
        if shape.rules[place].bound == NEEDS:
            return True
    return False


cdef bint _has_room(Fillings fillings, int node) noexcept nogil:
    cdef int shape
    for shape in range(fillings.n_shapes if fillings.tries > 0 else 0):
        if room_on(&fillings.work.shape_of(fillings.leaves[shape]).view, node):
            return True
    return False


cdef void _fill(Fillings fillings, int node, int shape, Filling* filling) noexcept nogil:
    """Every count of this shape, and under each, of the later shapes."""
    cdef Cause cause
    cdef int count, leaf = fillings.leaves[shape], before = fillings.work.n_moves
    cdef int room = min(fillings.work.limit(leaf, node, &cause), fillings.most.pods[shape])
    if shape == fillings.n_shapes - 1 and not fillings.work.shape_of(leaf).layered:
        filling.pods[shape] = room
        _add(fillings, filling)
        return
    for count in range(room + 1):
        filling.pods[shape] = count
        if shape == fillings.n_shapes - 1:
            _add(fillings, filling)
        else:
            _fill(fillings, node, shape + 1, filling)
        if count == room or fillings.tries <= 0 or not _seat(fillings, leaf, node):
            break
    fillings.work.undo(before)


cdef bint _seat(Fillings fillings, int leaf, int node) noexcept nogil:
    cdef Shape* shape = fillings.work.shape_of(leaf)
    cdef int layer
    fillings.work.push(leaf, node)
    for layer in range(MAX_LAYERS if shape.layered else 0):
        if shape.demands[layer] == NONE:
            continue
        fillings.tries -= 4
        if fillings.complete and fillings.work.serve(layer, 1):
            fillings.work.unserve(layer)
            fillings.complete = False
        if not fillings.work.serve(layer, 0):
            return False
    return True


cdef void _add(Fillings fillings, const Filling* new) noexcept nogil:
    """Fillings come in rising order, so only the new one can cover another."""
    cdef int old, shape, kept = fillings.starts.at[fillings.starts.size - 1]
    fillings.tries -= 1 + (fillings.size - kept) // 16
    for old in range(kept, fillings.size):
        for shape in range(fillings.n_shapes):
            if fillings.at[old].pods[shape] > new.pods[shape]:
                fillings.at[kept] = fillings.at[old]
                kept += 1
                break
    if kept == fillings.allocated:
        fillings.allocated = 2 * kept + 64
        fillings.at = <Filling*>regrow(fillings.at, kept * sizeof(Filling), fillings.allocated * sizeof(Filling))
    fillings.at[kept] = new[0]
    fillings.size = kept + 1
