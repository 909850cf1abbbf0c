"""The first strategy: top down, hardest part first, never going back on a part that has been placed.

A part goes through three stages, each of which narrows its scope and tries the next domain on failure:

1. `_place`: one domain of a preferred key, narrowest key first;
2. `_confine`: one domain of the required key;
3. `_fill`: its children in turn, or for a leaf, its pods on the best nodes.

The preferred keys that proved too narrow become a *spill*, which everything beneath inherits: it fills the
domains that the gang is already in, then the roomiest, and last the tightest that takes what is left.

Each function returns the number of pods placed, or FAILED having placed none.
"""

from libc.stdint cimport int64_t
from libc.stdlib cimport free

from fluxion.memory cimport Stack, heap_pop, new_stack, stack_clear
from fluxion.pack.appraiser cimport Appraiser, appraising_layer
from fluxion.pack.tables cimport NEEDS, NONE, PREFER, SKEW, Rule, Shape, View
from fluxion.pack.view cimport SCORE_SHIFT, Cause, current, hide, key_of, number_in, room_on
from fluxion.pack.work cimport EVERYWHERE, NEAREST, TIGHTEST, Part, Scope, Work, everywhere, owed

cdef enum:
    FAILED = -1
    MAX_PREFERENCE = 1 << 16

ctypedef struct Spill:
    int start, size  # indexes in `Work.numbers`, narrowest first
    int goal  # the length of the trail once the part that has the preference is whole

ctypedef struct Target:
    int part, must, want


cdef bint place_greedily(Work work, int must, int want) noexcept nogil:
    return _place(work, Target(0, must, want), everywhere(), Spill(0, 0, 0)) != FAILED


cdef int _place(Work work, Target target, Scope scope, Spill spill) noexcept nogil:
    cdef Part* part = &work.parts[target.part]
    cdef Spill own = Spill(part.preferred.start, part.preferred.size, work.n_moves + target.want)
    cdef int level, got
    if target.want == 0:
        return 0
    if spill.size and (own.size or part.required != NONE):
        got = _place_in_spill(work, target, scope, spill)
        if got != FAILED:
            return got
        spill.size = 0
    for level in range(0 if part.placed or part.beside.size else own.size):
        got = _place_in_one(work, target, scope, Spill(own.start, level, own.goal))
        if got != FAILED:
            return got
    return _confine(work, target, scope, own if own.size else spill)


cdef int _place_in_spill(Work work, Target target, Scope scope, Spill spill) noexcept nogil:
    """A part that stays together goes whole into one domain of the spill's widest key."""
    cdef Stack keys = new_stack()
    cdef Scope inner
    cdef int got = FAILED
    spill.size -= 1
    cdef int index = work.numbers.at[spill.start + spill.size]
    work.rank(target.part, scope, index, target.want, spill.goal - work.n_moves, NEAREST, &keys)
    while keys.size and got == FAILED:
        inner = work.narrow(scope, index, number_in(heap_pop(&keys)))
        got = _place(work, Target(target.part, target.want, target.want), inner, spill)
        free(inner.nodes)
    stack_clear(&keys)
    return got


cdef int _place_in_one(Work work, Target target, Scope scope, Spill narrower) noexcept nogil:
    """All that is wanted, in one domain of the key that follows the narrower ones."""
    cdef Stack keys = new_stack()
    cdef Scope inner
    cdef int got = FAILED, index = work.numbers.at[narrower.start + narrower.size]
    work.rank(target.part, scope, index, target.want, target.want, TIGHTEST, &keys)
    while keys.size and got == FAILED:
        inner = work.narrow(scope, index, number_in(heap_pop(&keys)))
        got = _confine(work, Target(target.part, target.want, target.want), inner, narrower)
        free(inner.nodes)
    stack_clear(&keys)
    return got


cdef int _confine(Work work, Target target, Scope scope, Spill spill) noexcept nogil:
    cdef Part* part = &work.parts[target.part]
    if part.required == NONE or work.unconfined:
        return _fill(work, target, scope, spill)
    cdef Stack keys = new_stack()
    cdef Scope inner
    cdef int domain, got = FAILED
    work.rank(target.part, scope, part.required, target.must, target.want, TIGHTEST, &keys)
    while keys.size and got <= 0:
        domain = number_in(heap_pop(&keys))
        if work.allows(target.part, domain):
            part.domain = domain
            inner = work.narrow(scope, part.required, domain)
            got = _fill(work, target, inner, spill)
            free(inner.nodes)
    stack_clear(&keys)
    return got if target.must else max(got, 0)


cdef int _fill(Work work, Target target, Scope scope, Spill spill) noexcept nogil:
    cdef int before = work.n_moves
    if work.parts[target.part].shape == NONE:
        if not _fill_children(work, target, scope, spill):
            work.undo(before)
            return FAILED
    elif _founding_index(work, target.part) != NONE:
        _found(work, target, scope, spill)
    else:
        _spill(work, target.part, before + target.want, scope, spill)
    if work.n_moves - before < target.must:
        work.undo(before)
        return FAILED
    return work.n_moves - before


cdef bint _fill_children(Work work, Target target, Scope scope, Spill spill) noexcept nogil:
    """Each child gets its minimum, and as much of what is wanted beyond the minimums as it can take."""
    cdef int minimum, maximum, got, must = target.must, surplus = target.want, later = 0
    cdef int child = target.part + 1, end = work.parts[target.part].end
    while child < end:
        surplus -= owed(&work.parts[child])
        later += work.parts[child].maximum - work.parts[child].placed
        child = work.parts[child].end
    child = target.part + 1
    while child < end:
        minimum, maximum = owed(&work.parts[child]), work.parts[child].maximum - work.parts[child].placed
        later -= maximum
        got = _place(work, Target(child, max(minimum, must - later), min(maximum, minimum + surplus)), scope, spill)
        if got == FAILED:
            return False
        must -= got
        surplus -= got - minimum
        child = work.parts[child].end
    return True


cdef int _founding_index(Work work, int leaf) noexcept nogil:
    """Pods that need one another, with none placed yet, must all follow the first: that is a required key."""
    cdef Shape* shape = work.shape_of(leaf)
    cdef int place
    for place in range(shape.n_rules):
        if shape.rules[place].bound == NEEDS and shape.rules[place].may_go_first:
            if not work.tables.counter(shape.rules[place].counter).total:
                return work.tables.counter(shape.rules[place].counter).index
    return NONE


cdef void _found(Work work, Target target, Scope scope, Spill spill) noexcept nogil:
    cdef Stack keys = new_stack()
    cdef Scope inner
    cdef int before = work.n_moves, index = _founding_index(work, target.part)
    work.rank(target.part, scope, index, target.must, work.parts[0].maximum - before, NEAREST, &keys)
    while keys.size and work.n_moves - before < max(target.must, 1):
        work.undo(before)
        inner = work.narrow(scope, index, number_in(heap_pop(&keys)))
        _spill(work, target.part, before + target.want, inner, spill)
        free(inner.nodes)
    stack_clear(&keys)


# A leaf's pods are placed until the trail is `until` long, or there is no more room.


cdef void _spill(Work work, int leaf, int until, Scope scope, Spill spill) noexcept nogil:
    cdef Stack keys = new_stack()
    cdef Scope inner
    cdef int index, before = NONE
    if spill.size:
        spill.size -= 1
        index = work.numbers.at[spill.start + spill.size]
        while work.n_moves < until:
            if work.n_moves != before:  # which domain is best depends on how many pods are left
                before, keys.size = work.n_moves, 0
                work.rank(leaf, scope, index, 0, spill.goal - before, NEAREST, &keys)
            if keys.size == 0:
                break
            inner = work.narrow(scope, index, number_in(heap_pop(&keys)))
            _spill(work, leaf, until, inner, spill)
            free(inner.nodes)
        stack_clear(&keys)
    if work.n_moves < until:  # with a spill, only nodes that lack its label are left
        if _is_restless(work.shape_of(leaf)):
            _deal(work, leaf, until, scope)
        else:
            _top_up(work, leaf, until, scope)
            _pour(work, leaf, until, scope)


cdef bint _is_restless(const Shape* shape) noexcept nogil:
    """Whether placing a pod can make another node the best."""
    cdef int place
    for place in range(shape.n_rules):
        if shape.rules[place].bound in (SKEW, PREFER):
            return True
    return shape.spread


cdef void _top_up(Work work, int leaf, int until, Scope scope) noexcept nogil:
    """Use the room that breaks no untouched device, on the nodes that the pods prefer most."""
    cdef Shape* shape = work.shape_of(leaf)
    cdef int node, room, layer = appraising_layer(work.tables, shape) if until - work.n_moves > 1 else NONE
    if layer == NONE or shape.demands[layer] == NONE:
        return
    cdef Stack keys = new_stack()
    cdef Cause cause
    work.gather(leaf, scope, &keys)
    cdef int64_t score = keys.at[0] >> SCORE_SHIFT if keys.size else 0
    while work.n_moves < until and keys.size and keys.at[0] >> SCORE_SHIFT == score:
        node = number_in(heap_pop(&keys))
        if _breaks(work, shape, layer, node):  # so do all that follow
            break
        room = work.limit(leaf, node, &cause)
        while room and work.n_moves < until and not _breaks(work, shape, layer, node) and work.take(leaf, node):
            room -= 1
    stack_clear(&keys)


cdef inline bint _breaks(Work work, const Shape* shape, int layer, int node) noexcept nogil:
    return (<Appraiser>work.tables.layers[layer]).harm(work.tables, shape, shape.demands[layer], node).broken > 0


cdef void _pour(Work work, int leaf, int until, Scope scope) noexcept nogil:
    """Fill the best node, then the next."""
    cdef View* view = current(work.tables, work.shape_of(leaf))
    cdef Stack keys = new_stack()
    cdef Cause cause
    cdef int node, room
    if scope.size != EVERYWHERE:
        work.gather(leaf, scope, &keys)
    while work.n_moves < until and (view.tree[1] if scope.size == EVERYWHERE else keys.size):
        if scope.size == EVERYWHERE:
            node = number_in(view.tree[1])
            hide(work.tables, view, node)
        else:
            node = number_in(heap_pop(&keys))
        room = work.limit(leaf, node, &cause)
        while room and work.n_moves < until and work.take(leaf, node):
            room -= 1
    stack_clear(&keys)


cdef void _deal(Work work, int leaf, int until, Scope scope) noexcept nogil:
    """Choose a node afresh for each pod."""
    cdef Stack keys = new_stack()
    cdef View* view
    cdef Cause cause
    cdef int64_t key, best_key
    cdef int place, node, best = 0
    work.gather(leaf, scope, &keys)
    while work.n_moves < until and best != NONE:
        view, best, best_key = current(work.tables, work.shape_of(leaf)), NONE, 0
        for place in range(keys.size):
            node = number_in(keys.at[place])
            key = _preferred_key(work, leaf, node, key_of(view, node)) if room_on(view, node) else 0
            if key and (best == NONE or key > best_key):
                if work.within_skew(leaf, node) and work.limit(leaf, node, &cause):
                    best, best_key = place, key
        if best != NONE and not work.take(leaf, number_in(keys.at[best])):
            keys.size -= 1
            keys.at[best] = keys.at[keys.size]
    stack_clear(&keys)


cdef inline int64_t _preferred_key(Work work, int leaf, int node, int64_t key) noexcept nogil:
    cdef Shape* shape = work.shape_of(leaf)
    cdef Rule* rule
    cdef int64_t score = 0
    cdef int place
    for place in range(shape.n_rules):
        rule = &shape.rules[place]
        if rule.bound == PREFER:
            score += <int64_t>rule.limit * max(work.count_at(rule, node), 0)
    return key + min(max(score, -MAX_PREFERENCE), MAX_PREFERENCE) * (<int64_t>1 << SCORE_SHIFT)
