"""The strategy for a few shapes on many nodes: decide how many of each shape each node takes (see fillings.pxd).

It looks at one node at a time. Whatever ties nodes together (inner required keys, skew, rules over wider domains,
shared devices) can only take room away, so its "cannot fit" always holds. Its "fits" is checked by seating the pods.
"""

from libc.stdlib cimport free

from fluxion.memory cimport Stack, heap_pop, new_stack, stack_clear, zeroed
from fluxion.pack.fillings cimport Filling, Fillings
from fluxion.pack.relaxation cimport Relaxation, relax
from fluxion.pack.rounding cimport CANNOT_FIT, FITS, UNDECIDED, Answer, choose_fillings
from fluxion.pack.tables cimport NONE, SKEW, Shape
from fluxion.pack.view cimport Cause, number_in
from fluxion.pack.work cimport TIGHTEST, Part, Scope, Work, everywhere, owed


cdef Answer place_by_counting(Work work) except *:
    cdef Fillings fillings = Fillings(work)
    cdef Part* root = &work.parts[0]
    if not fillings.read_request() or fillings.n_shapes < 2:
        return UNDECIDED
    if root.required == NONE:
        return _place_in(fillings, everywhere())
    cdef Stack keys = new_stack()
    cdef Scope scope
    cdef Answer there, answer = CANNOT_FIT
    work.rank(0, everywhere(), root.required, root.minimum, root.minimum, TIGHTEST, &keys)
    while keys.size and answer != FITS:
        root.domain = number_in(heap_pop(&keys))
        if work.allows(0, root.domain):
            scope = work.narrow(everywhere(), root.required, root.domain)
            there = _place_in(fillings, scope)
            answer = answer if there == CANNOT_FIT else there
            free(scope.nodes)
    stack_clear(&keys)
    return answer


cdef Answer _place_in(Fillings fillings, Scope scope) except *:
    cdef Relaxation blend
    cdef Answer answer = CANNOT_FIT
    cdef bint may_fit
    with nogil:
        if not fillings.collect(scope):
            return UNDECIDED
        may_fit = relax(fillings, &blend)
    cdef int* chosen = <int*>zeroed(fillings.nodes.size, sizeof(int))
    if may_fit:
        answer = choose_fillings(fillings, &blend, chosen)
    if answer == FITS and not (_is_free_to_choose(fillings.work) and _seat_all(fillings, chosen)):
        fillings.work.undo(0)
        answer = UNDECIDED
    free(chosen)
    return UNDECIDED if answer == CANNOT_FIT and not fillings.complete else answer


cdef bint _is_free_to_choose(Work work) noexcept nogil:
    """Whether `Work.limit` knows all that may stand in a pod's way."""
    cdef Shape* shape
    cdef int part, place
    for part in range(1, work.n_parts):
        if work.parts[part].required != NONE:
            return False
        shape = NULL if work.parts[part].shape == NONE else work.shape_of(part)
        for place in range(shape.n_rules if shape != NULL else 0):
            if shape.rules[place].bound == SKEW:
                return False
    return True


cdef bint _seat_all(Fillings fillings, const int* chosen) noexcept nogil:
    cdef Filling left = fillings.least
    cdef Cause cause
    cdef int place, shape, node, leaf, spare = fillings.total
    for shape in range(fillings.n_shapes):
        spare -= left.pods[shape]
    for place in range(fillings.nodes.size):
        node = fillings.nodes.at[place]
        for shape in range(fillings.n_shapes):
            for _ in range(fillings.at[chosen[place]].pods[shape]):
                leaf = _next_leaf(fillings.work, fillings.leaves[shape])
                if leaf == NONE or (left.pods[shape] <= 0 and spare <= 0):
                    break
                if not (fillings.work.limit(leaf, node, &cause) and fillings.work.take(leaf, node)):
                    break
                spare -= left.pods[shape] <= 0
                left.pods[shape] -= 1
    for place in range(fillings.work.n_parts):
        if owed(&fillings.work.parts[place]):
            return False
    return True


cdef int _next_leaf(Work work, int first) noexcept nogil:
    """Of the leaves with the shape of `first`: one that lacks its minimum, else one that is not whole."""
    cdef int leaf, found = NONE
    for leaf in range(first, work.n_parts):
        if work.parts[leaf].shape == work.parts[first].shape:
            if owed(&work.parts[leaf]):
                return leaf
            if found == NONE and work.parts[leaf].placed < work.parts[leaf].maximum:
                found = leaf
    return found
