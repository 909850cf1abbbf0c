"""Compiles a jobspec's resources and constraint for one graph. See query.pxd."""

from libc.stdint cimport INT64_MAX, int64_t, uint8_t
from libc.stdlib cimport calloc, free
from libc.string cimport memset

from fluxion.memory cimport Stack, new_stack, stack_clear, stack_push, zeroed
from fluxion.store cimport NODE
from fluxion.walk.graph cimport NONE, ResourceGraph, Ranked, Span, Vertex, sort_ranked

from jobspec import tree

cdef int64_t UNBOUNDED = (<int64_t>1) << 62
MAX_ASKS = 4096


cdef int64_t largest_within(const Ask* ask, int64_t supply) noexcept nogil:
    """The largest of the ask's counts that the supply covers; 0 if none."""
    cdef int64_t following, count = ask.minimum
    cdef int place
    supply = min(supply, ask.maximum)
    if supply < count:
        return 0
    for place in range(ask.n_values):
        count = ask.values[place] if ask.values[place] <= supply else count
    if ask.operator == b"+":
        return supply - (supply - count) % ask.operand
    while ask.operator and count > (ask.operator == b"^") and ask.operand > 1:
        following = count
        for _ in range(1 if ask.operator == b"*" else min(ask.operand - 1, 64)):
            if following > supply // (ask.operand if ask.operator == b"*" else count):
                return count
            following *= ask.operand if ask.operator == b"*" else count
        count = following
    return count


cdef int _size(tuple requests, int depth) except -1:
    cdef long size = len(requests)
    for request in requests:
        size += _size(request.children, depth + 1) if depth < 64 else MAX_ASKS
        if size > MAX_ASKS:
            raise ValueError(f"a jobspec has at most {MAX_ASKS} requests, 64 deep")
    return size


cdef class Query:
    def __cinit__(self, ResourceGraph graph not None, tuple resources not None, constraint, bint skips_levels):
        cdef int number
        cdef Vertex* vertex
        self.graph, self.requests, self.rankings, self.learns, self.example = graph, [], [], True, NONE
        self.skips_levels = skips_levels
        self.asks = <Ask*>zeroed(_size(resources, 0), sizeof(Ask))
        self.whole = <uint8_t*>zeroed(len(graph.store.type_names), 1)
        self.whole[NODE] = graph.whole_nodes
        self.not_before = <int64_t*>calloc(graph.size, sizeof(int64_t))  # mostly never touched
        if self.not_before == NULL:
            raise MemoryError
        self._compile(resources, &self.top)
        if graph.weights == NULL and all([request.type != tree.SLOT for request in resources]):
            for number in range(self.top.count):
                _rank(self, &self.asks[number])
        elif graph.weights == NULL and len(resources) == 1 and not graph.has_twins:
            _rank_sites(self, &self.asks[0])
        if constraint is not None:
            self.barred, store = <uint8_t*>zeroed(graph.size, 1), graph.store
            for number in range(graph.size):
                vertex = &graph.vertices[number]
                if vertex.is_node:
                    facts = store.name(vertex.stored), store.rank(vertex.stored), store.properties(vertex.stored)
                    self.barred[number] = not constraint.admits(*facts)
                    self.n_barred += self.barred[number]

    def __dealloc__(self):
        for number in range(self.n_asks):
            free(self.asks[number].values)
            free(self.asks[number].blocks)
            free(self.asks[number].sites)
        free(self.asks)
        free(self.whole)
        free(self.barred)
        free(self.not_before)

    cdef int _compile(self, tuple requests, Asks* asks) except -1:
        cdef Ask* ask
        cdef int number, inner
        asks[0] = Asks(self.n_asks, len(requests))
        self.n_asks += asks.count
        self.requests += requests
        for number, request in enumerate(requests):
            ask = &self.asks[asks.first + number]
            ask.type = (
                SLOT if request.type == tree.SLOT else self.graph.store.type_numbers.get(request.type, UNKNOWN_TYPE)
            )
            ask.exclusive = NONE if request.exclusive is None else request.exclusive
            if request.exclusive and ask.type >= 0:
                self.whole[ask.type] = True
            _set_count(ask, request.count)
            self._compile(request.children, &ask.inner)
            ask.slot = NONE
            for inner in range(ask.inner.first, ask.inner.first + ask.inner.count):
                if self.asks[inner].type == SLOT:
                    ask.slot = inner
                # With a range in a slot, less supply can make more slots, so a failure proves nothing.
                self.learns &= ask.type != SLOT or self.asks[inner].minimum == self.asks[inner].maximum
        return 0

    cdef bint can_form(self, int vertex, int slot) noexcept nogil:
        """Whether each type that the slot names is among the vertex's children."""
        cdef Vertex* vertices = self.graph.vertices
        cdef Asks members = self.asks[slot].inner
        cdef int number, child, end = vertices[vertex].first_child + vertices[vertex].children
        for number in range(members.first, members.first + members.count):
            child = vertices[vertex].first_child
            while child < end and vertices[child].type != self.asks[number].type:
                child += 1
            if child == end:
                return False
        return members.count > 0

    cdef void forget(self) noexcept nogil:
        cdef int number
        memset(self.not_before, 0, self.learnt_below * sizeof(int64_t))
        for number in range(self.top.count):
            _forget_blocks(&self.asks[number])
        self.learnt_below = self.since = self.duration = self.depends_above = 0

    cdef void reconsider(self, const Span* spans, int count) noexcept nogil:
        """These spans are gone."""
        cdef int place, number, vertex
        cdef bint reopened = False
        if self.depends_above:
            self.forget()
        for place in range(count):
            vertex = spans[place].vertex
            if vertex < self.learnt_below and self.not_before[vertex]:
                self.not_before[vertex], reopened = 0, True
                for number in range(self.top.count):
                    if self.asks[number].blocks != NULL and self.asks[number].type == self.graph.vertices[vertex].type:
                        self.asks[number].blocks[self.graph.places[vertex] >> BLOCK_BITS] = 0
        if reopened and self.asks[0].sites != NULL:
            _forget_blocks(&self.asks[0])


cdef inline void _forget_blocks(Ask* ask) noexcept nogil:
    if ask.blocks != NULL:
        memset(ask.blocks, 0, (1 + (ask.n_ranked >> BLOCK_BITS)) * sizeof(int64_t))


cdef int _set_count(Ask* ask, count) except -1:
    values = getattr(count, "values", ())
    if count.min < 1 or count.operand < 1:
        raise ValueError(f"a count must be at least 1, not {count}")
    ask.minimum, ask.operand = min(count.min, UNBOUNDED), min(count.operand, UNBOUNDED)
    ask.operator, ask.maximum = 0 if values else ord(count.operator), UNBOUNDED
    ask.values, ask.n_values = <int64_t*>zeroed(len(values), sizeof(int64_t)), len(values)
    for place, value in enumerate(values):
        ask.values[place] = min(value, UNBOUNDED)
    ask.maximum = max(largest_within(ask, UNBOUNDED if count.max is None else min(count.max, UNBOUNDED)), ask.minimum)
    return 0


cdef int _rank(Query query, Ask* ask) except -1:
    cdef const int[:] ranking = query.graph.ranking(ask.type)
    query.rankings.append(ranking)
    ask.n_ranked = len(ranking)
    ask.ranking = &ranking[0] if ask.n_ranked else NULL
    ask.blocks = <int64_t*>zeroed(1 + (ask.n_ranked >> BLOCK_BITS), sizeof(int64_t))
    return 0


cdef void _rank_sites(Query query, Ask* ask) noexcept nogil:
    """The sites of a top-level slot are the highest vertices that can form it."""
    cdef Vertex* vertices = query.graph.vertices
    cdef Stack pending = new_stack(), found = new_stack()
    cdef int place = 0, vertex, number
    cdef int64_t bound
    stack_push(&pending, 0)
    while place < pending.size:
        vertex, place = pending.at[place], place + 1
        if query.can_form(vertex, 0):
            stack_push(&found, vertex)
        else:
            for number in range(vertices[vertex].first_child, vertices[vertex].first_child + vertices[vertex].children):
                stack_push(&pending, number)
    ask.sites, ask.n_ranked = <Ranked*>zeroed(found.size, sizeof(Ranked)), found.size
    for place in range(found.size):
        vertex, bound = found.at[place], -1 if query.graph.high else 1
        for number in range(ask.inner.first, ask.inner.first + ask.inner.count):
            bound += _best_run(query.graph, &vertices[vertex], &query.asks[number])
        ask.sites[place] = Ranked(bound, <int64_t>vertices[vertex].stored << RUN_BITS, vertex)
    sort_ranked(ask.sites, ask.n_ranked, sizeof(Ranked))
    ask.blocks = <int64_t*>zeroed(1 + (ask.n_ranked >> BLOCK_BITS), sizeof(int64_t))
    stack_clear(&pending)
    stack_clear(&found)


cdef int64_t _best_run(ResourceGraph graph, const Vertex* site, const Ask* member) noexcept nogil:
    """No run of the site's children that serves the member has a lower sum of merits."""
    cdef int64_t smallest = INT64_MAX, largest = 1, taken = 0, total = 0
    cdef int place
    cdef Vertex* child
    for place in range(site.first_child, site.first_child + site.children):
        if graph.vertices[place].type == member.type:
            smallest, largest = min(smallest, graph.vertices[place].size), max(largest, graph.vertices[place].size)
    cdef int64_t fewest = (member.minimum - 1) // largest + 1
    cdef int64_t maximum = (member.maximum - 1) // smallest + 1 if smallest > 0 else INT64_MAX
    for place in range(site.first_child, site.first_child + site.children):
        child = &graph.vertices[graph.order[place]]
        if child.type == member.type and taken < (maximum if child.merit < 0 else fewest):
            total, taken = total + child.merit, taken + 1
    return total
