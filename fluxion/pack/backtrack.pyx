"""The second strategy: depth first through every required domain, node and layer's way, under a budget.

The search looks for minimums only, and ignores preferences. Bin packing is NP-hard; four things keep the tree small:

1. A leaf's pods are alike, so they take its candidates in one fixed order: permutations never arise.
2. A node that cannot be told from the node that has just failed is skipped.
3. A leaf stops when its remaining candidates lack room for its remaining pods.
4. Before each leaf, the nodes that some remaining pod could use must have the sum of what those pods need.

Skew depends on the order of pods, which rule 1 fixes, so it is judged on the finished placement. If that is
within the skew, filling the lowest domain first is an order in which every pod is.
"""

cimport cython
from libc.stdlib cimport free

from fluxion.memory cimport Stack, heap_pop, new_stack, stack_clear, stack_push, zeroed
from fluxion.pack.tables cimport (
    MAX_LAYERS, NONE, SKEW, Counter, Index, Rule, Shape, Tables, View, free_of, includes, verdict_of,
)
from fluxion.pack.view cimport Cause, current, next_with_room, number_in, room_on
from fluxion.pack.work cimport EVERYWHERE, TIGHTEST, Part, Scope, Work, everywhere

cdef enum:
    MAX_PODS = 4096  # each is a few frames of the C stack
    MAX_LEAVES_AHEAD = 24
    MAX_POOLS = 8
    UNCHOSEN = -2  # as the size of a scope

ctypedef struct Candidates:
    int leaf
    Stack nodes
    Stack room_from  # by place: the room of this candidate and all after it, when the leaf began


cdef bint place_exhaustively(Work work) except -1:
    if work.parts[0].minimum + work.n_parts > MAX_PODS:
        work.steps = -1
        return False
    cdef _Search search = _Search(work)
    cdef bint found
    with nogil:
        found = search.from_part(0)
    return found


@cython.final
cdef class _Search:
    cdef Work work
    cdef Tables tables
    cdef Part* parts
    cdef Scope* scopes  # by part with a required key
    cdef int* stamps  # by node
    cdef int stamp

    def __cinit__(self, Work work):
        self.work, self.tables, self.parts = work, work.tables, work.parts
        self.scopes = <Scope*>zeroed(work.n_parts, sizeof(Scope))
        self.stamps = <int*>zeroed(work.tables.span, sizeof(int))
        for part in range(work.n_parts):
            self.scopes[part].size, self.parts[part].skipped = UNCHOSEN, 0

    def __dealloc__(self):
        free(self.scopes)
        free(self.stamps)

    cdef bint from_part(self, int part) noexcept nogil:
        """Place this part and all that follow it."""
        self.work.steps -= 1
        if self.work.steps < 0:
            return False
        if part == self.work.n_parts:
            return self.skews_hold()
        if self.parts[part].required != NONE and not self.work.unconfined:
            return self.choose_domain(part)
        return self.enter(part)

    cdef bint choose_domain(self, int number) noexcept nogil:
        cdef Part* part = &self.parts[number]
        cdef Scope outer = self.scope_of(part.parent)
        cdef Stack keys = new_stack()
        cdef bint found = False
        self.work.rank(number, outer, part.required, part.minimum, part.maximum, TIGHTEST, &keys)
        self.work.steps -= (self.tables.index(part.required).domains + outer.size) // 32
        while keys.size and not found and self.work.steps >= 0:
            part.domain = number_in(heap_pop(&keys))
            if self.work.allows(number, part.domain):
                self.scopes[number] = self.work.narrow(outer, part.required, part.domain)
                found = self.enter(number)
                free(self.scopes[number].nodes)
        if not found and part.minimum == 0:
            self.scopes[number] = Scope(NULL, 0)
            found = self.enter(number)
        self.scopes[number].size = UNCHOSEN
        stack_clear(&keys)
        return found

    cdef Scope scope_of(self, int part) noexcept nogil:
        while part != NONE and self.scopes[part].size == UNCHOSEN:
            part = self.parts[part].parent
        return everywhere() if part == NONE else self.scopes[part]

    cdef bint enter(self, int leaf) noexcept nogil:
        if self.parts[leaf].shape == NONE:
            return self.from_part(leaf + 1)
        if not self.promising(leaf):
            return False
        cdef Candidates candidates = Candidates(leaf, new_stack(), new_stack())
        cdef Stack keys = new_stack()
        cdef Cause cause
        cdef int node, room, place
        self.work.gather(leaf, self.scope_of(leaf), &keys)
        self.work.steps -= keys.size // 8
        while keys.size:
            node = number_in(heap_pop(&keys))
            room = self.work.limit(leaf, node, &cause)
            if room:
                stack_push(&candidates.nodes, node)
                stack_push(&candidates.room_from, room)
        stack_clear(&keys)
        for place in range(candidates.nodes.size - 2, -1, -1):
            candidates.room_from.at[place] += candidates.room_from.at[place + 1]
        cdef bint found = self.next_pod(&candidates, 0, 0)
        stack_clear(&candidates.nodes)
        stack_clear(&candidates.room_from)
        return found

    cdef bint next_pod(self, Candidates* candidates, int first, int on_first) noexcept nogil:
        """Go on from candidate `first`, which has `on_first` of the leaf's pods already."""
        cdef int leaf = candidates.leaf, left = self.parts[leaf].maximum - self.parts[leaf].placed
        cdef int place, node, failed = NONE, needed = left - self.may_skip(leaf)
        cdef Cause cause
        if needed <= 0:
            self.skip(leaf, left)
            if self.from_part(leaf + 1):
                return True
            self.skip(leaf, -left)
        for place in range(first, candidates.nodes.size if left else first):
            self.work.steps -= 1
            if self.work.steps < 0 or candidates.room_from.at[place] - on_first < needed:
                break
            node = candidates.nodes.at[place]
            if (failed == NONE or not self.twins(failed, node)) and self.work.limit(leaf, node, &cause):
                if self.skews_can_hold(leaf, node):
                    self.work.push(leaf, node)
                    if self.next_layer(candidates, place, on_first + 1, 0):
                        return True
                    self.work.undo(self.work.n_moves - 1)
                failed = node
            on_first = 0
        return False

    cdef bint next_layer(self, Candidates* candidates, int first, int on_first, int layer) noexcept nogil:
        cdef int choice = 0
        while layer < MAX_LAYERS and self.work.shape_of(candidates.leaf).demands[layer] == NONE:
            layer += 1
        if layer == MAX_LAYERS:
            return self.next_pod(candidates, first, on_first)
        while self.work.steps >= 0 and self.work.serve(layer, choice):
            if self.next_layer(candidates, first, on_first, layer + 1):
                return True
            self.work.unserve(layer)
            self.work.steps -= 1
            choice += 1
        return False

    cdef int may_skip(self, int part) noexcept nogil:
        """How many more of the leaf's pods can be left out without breaking its or an ancestor's minimum."""
        cdef int spare = self.parts[part].maximum
        while part != NONE:
            spare = min(spare, self.parts[part].maximum - self.parts[part].minimum - self.parts[part].skipped)
            part = self.parts[part].parent
        return spare

    cdef void skip(self, int part, int pods) noexcept nogil:
        while part != NONE:
            self.parts[part].skipped += pods
            part = self.parts[part].parent

    # Pruning

    cdef bint promising(self, int first) noexcept nogil:
        cdef int pools[MAX_POOLS]
        cdef double lacking[MAX_POOLS]  # sums of int64 can overflow
        cdef int leaf, place, node, n_pools = 0, end = min(self.work.n_parts, first + MAX_LEAVES_AHEAD)
        cdef Scope scope = self.scope_of(0)
        cdef View* view
        for leaf in range(first, end):
            if self.parts[leaf].shape != NONE and self.parts[leaf].minimum:
                if current(self.tables, self.work.shape_of(leaf)).total < self.parts[leaf].minimum:
                    return False
                n_pools = _add_needs(self.work.shape_of(leaf), self.parts[leaf].minimum, pools, lacking, n_pools)
        self.stamp += 1
        for leaf in range(first, end):
            if self.parts[leaf].shape == NONE or not self.parts[leaf].minimum:
                continue
            view = &self.work.shape_of(leaf).view
            node = next_with_room(view, 0) if scope.size == EVERYWHERE else NONE
            while node != NONE:
                if self.supplies(node, pools, lacking, n_pools):
                    return True
                node = next_with_room(view, node + 1)
            for place in range(scope.size):
                if room_on(view, scope.nodes[place]) and self.supplies(scope.nodes[place], pools, lacking, n_pools):
                    return True
        return n_pools == 0

    cdef bint supplies(self, int node, const int* pools, double* lacking, int n_pools) noexcept nogil:
        """Count what the node has free, once. True when nothing is lacking any more."""
        cdef bint enough = True
        cdef int place
        if self.stamps[node] == self.stamp:
            return False
        self.stamps[node] = self.stamp
        for place in range(n_pools):
            lacking[place] -= max(free_of(self.tables.pool(pools[place]), node), 0) * (1 + 1e-12)
            enough &= lacking[place] <= 0
        return enough

    cdef bint twins(self, int node, int other) noexcept nogil:
        cdef int place
        if self.tables.nodes[node].first_reservation != NONE or self.tables.nodes[other].first_reservation != NONE:
            return False
        for place in range(self.tables.offered.size):
            if free_of(self.tables.pool(self.tables.offered.at[place]), node) != free_of(
                self.tables.pool(self.tables.offered.at[place]), other
            ):
                return False
        self.work.steps -= self.work.n_parts // 16
        for place in range(self.work.n_parts):
            if not self.twins_for(&self.parts[place], node, other):
                return False
        return True

    cdef bint twins_for(self, const Part* part, int node, int other) noexcept nogil:
        cdef Index* index
        cdef Counter* counter
        cdef int place
        if part.required != NONE:
            index = self.tables.index(part.required)
            if index.domain_of[node] != index.domain_of[other]:
                return False
        if part.shape == NONE:
            return True
        cdef Shape* shape = self.tables.shape(part.shape)
        if shape.layered or part.vetoed != NULL:
            return False
        for place in range(shape.filters.size):
            if verdict_of(self.tables.filter(shape.filters.at[place]), node) != verdict_of(
                self.tables.filter(shape.filters.at[place]), other
            ):
                return False
        for place in range(shape.n_rules):
            counter = self.tables.counter(shape.rules[place].counter)
            index = self.tables.index(counter.index)
            if not index.singletons and index.domain_of[node] != index.domain_of[other]:
                return False
            if self.work.count_at(&shape.rules[place], node) != self.work.count_at(&shape.rules[place], other):
                return False
            if counter.among != NONE and verdict_of(self.tables.filter(counter.among), node) != verdict_of(
                self.tables.filter(counter.among), other
            ):
                return False
        return True

    # Skew

    cdef bint skews_can_hold(self, int leaf, int node) noexcept nogil:
        """Whether enough pods remain to raise the other domains as far as a pod on this node demands."""
        cdef Shape* shape = self.work.shape_of(leaf)
        cdef Rule* rule
        cdef Counter* counter
        cdef int place, domain, part, level, coming
        for place in range(shape.n_rules):
            rule, counter = &shape.rules[place], self.tables.counter(shape.rules[place].counter)
            level = self.work.count_at(rule, node) + rule.own_mark - rule.limit if rule.bound == SKEW else 0
            if level <= 0:
                continue
            if counter.domains < rule.min_domains:
                return False
            coming = -rule.own_mark
            for part in range(leaf, self.work.n_parts):
                if self.parts[part].shape != NONE and includes(&self.work.shape_of(part).marks, rule.counter):
                    coming += self.parts[part].maximum - self.parts[part].placed
            for domain in range(self.tables.index(counter.index).domains):
                if counter.counts[domain] != NONE:
                    coming -= max(level - counter.counts[domain], 0)
            self.work.steps -= self.tables.index(counter.index).domains // 32
            if coming < 0:
                return False
        return True

    cdef bint skews_hold(self) noexcept nogil:
        cdef Shape* shape
        cdef Rule* rule
        cdef int move, place
        for move in range(self.work.n_moves):
            shape = self.work.shape_of(self.work.trail[move].leaf)
            for place in range(shape.n_rules):
                rule = &shape.rules[place]
                if rule.bound == SKEW:
                    if self.work.count_at(rule, self.work.trail[move].node) - self.work.base_of(rule) > rule.limit:
                        return False
        return True


cdef int _add_needs(const Shape* shape, int pods, int* pools, double* needs, int n_pools) noexcept nogil:
    cdef int place, pool
    for place in range(shape.n_amounts):
        pool = 0
        while pool < n_pools and pools[pool] != shape.amounts[place].pool:
            pool += 1
        if pool == n_pools < MAX_POOLS:
            pools[pool], needs[pool] = shape.amounts[place].pool, 0
            n_pools += 1
        if pool < n_pools:
            needs[pool] += <double>pods * shape.amounts[place].amount
    return n_pools
