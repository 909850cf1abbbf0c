"""The primitive changes to the books. See tables.pxd."""

from libc.stdint cimport int64_t
from libc.stdlib cimport free
from libc.string cimport memcpy, memmove, memset

from fluxion.memory cimport (
    ints_clear, ints_put, ints_resize, regrow, slab_add, slab_clear, slab_drop, slab_has, slab_pop, slab_reserve,
    stack_clear, stack_push, zeroed,
)
from fluxion.memory cimport Py_FatalError
from fluxion.pack.layer cimport Layer
from fluxion.store cimport Store

cdef enum:
    KEPT_INDEXES = 64  # keys come from users, so those that nothing refers to are dropped beyond this


cdef void drop_view(View* view) noexcept nogil:
    cdef int place
    ints_clear(&view.nodes)
    free(view.rooms)
    free(view.tree)
    for place in range(KEPT_SUMS):
        free(view.sums[place].by_domain)
    memset(view, 0, sizeof(View))


cdef void free_filter(NodeFilter* filter) noexcept nogil:
    ints_clear(&filter.listed)
    ints_clear(&filter.verdicts)
    ints_clear(&filter.scores)


cdef int _insert(Ints* ints, int place, int value) except -1:
    if not ints_resize(ints, ints.size + 1):
        raise MemoryError
    memmove(ints.at + place + 1, ints.at + place, (ints.size - 1 - place) * sizeof(int))
    ints.at[place] = value
    return 0


cdef bint set_verdict(NodeFilter* filter, int node, int verdict, int score) except -1:
    if verdict == verdict_of(filter, node) and score == score_of(filter, node):
        return False
    cdef int entry = entry_of(filter, node)
    if entry == NONE:
        entry = count_below(&filter.listed, node)
        _insert(&filter.verdicts, entry, 0)
        _insert(&filter.scores, entry, 0)
        _insert(&filter.listed, entry, node)
    ints_put(&filter.verdicts, entry, 0 if verdict == filter.fallback else 1 + verdict)
    if score or filter.scores.size:
        ints_put(&filter.scores, entry, score)
    filter.edition += 1
    return True


cdef void free_shape(Shape* shape) noexcept nogil:
    free(shape.amounts)
    free(shape.rules)
    ints_clear(&shape.filters)
    ints_clear(&shape.marks)
    drop_view(&shape.view)


cdef void free_index(Index* index) noexcept nogil:
    free(index.domain_of)
    free(index.starts)
    free(index.members)


cdef class Tables:
    def __cinit__(self, Store store not None):
        self.store = store
        self.pools.width, self.filters.width = sizeof(Pool), sizeof(NodeFilter)
        self.indexes.width, self.counters.width = sizeof(Index), sizeof(Counter)
        self.shapes.width, self.seats.width, self.reserved.width = sizeof(Shape), sizeof(Seat), sizeof(Reservation)
        self.layer_list, self.pool_names = [], []
        self.pool_numbers, self.index_numbers, self.index_values = {}, {}, {}
        self.filter_causes, self.rule_causes = {}, {}
        self.cover(0)

    def __dealloc__(self):
        cdef int number
        for number in range(self.pools.used):
            free(self.pool(number).capacity)
            free(self.pool(number).used)
        for number in range(self.filters.links.size):
            if slab_has(&self.filters, number):
                free_filter(self.filter(number))
        for number in range(self.indexes.links.size):
            if slab_has(&self.indexes, number):
                free_index(self.index(number))
        for number in range(self.counters.links.size):
            if slab_has(&self.counters, number):
                free(self.counter(number).counts)
        for number in range(self.shapes.links.size):
            if slab_has(&self.shapes, number):
                free_shape(self.shape(number))
        for number in range(self.seats.links.size):
            if slab_has(&self.seats, number):
                ints_clear(&self.seat_at(number).marks)
        slab_clear(&self.pools)
        slab_clear(&self.filters)
        slab_clear(&self.indexes)
        slab_clear(&self.counters)
        slab_clear(&self.shapes)
        slab_clear(&self.seats)
        slab_clear(&self.reserved)
        stack_clear(&self.offered)
        free(self.nodes)

    # Nodes and resources

    cdef int cover(self, int node) except -1:
        cdef int place, old = self.span, span = max(old, 8)
        cdef Pool* pool
        if node < old:
            return 0
        while span <= node:
            span *= 2
        self.nodes = <Node*>regrow(self.nodes, old * sizeof(Node), span * sizeof(Node))
        for place in range(old, span):
            self.nodes[place] = Node(False, NONE, NONE)
        for place in range(self.offered.size):
            pool = self.pool(self.offered.at[place])
            pool.capacity = <int64_t*>regrow(pool.capacity, old * sizeof(int64_t), span * sizeof(int64_t))
            pool.used = <int64_t*>regrow(pool.used, old * sizeof(int64_t), span * sizeof(int64_t))
        self.span = span
        return 0

    cdef int pool_of(self, str name) except -1:
        number = self.pool_numbers.get(name)
        if number is None:
            number = self.pool_numbers[name] = slab_add(&self.pools)
            self.pool_names.append(name)
        return number

    cdef void offer(self, int number) noexcept nogil:
        cdef Pool* pool = self.pool(number)
        if pool.capacity == NULL:
            pool.capacity = <int64_t*>zeroed(self.span, sizeof(int64_t))
            pool.used = <int64_t*>zeroed(self.span, sizeof(int64_t))
            stack_push(&self.offered, number)

    # Indexes and counters. Both are rebuilt on their first use after a change of nodes.

    cdef int index_of(self, object key) except -1:
        """The current index of a label key. With None, each node is a domain."""
        number = self.index_numbers.pop(key, None)
        if number is None:
            _drop_idle_index(self)
            number = slab_add(&self.indexes)
        self.index_numbers[key] = number
        if not self.index(number).edition:
            _build_index(self, number, key)
        return number

    cdef int refresh_counter(self, int number) except -1:
        cdef Counter* counter = self.counter(number)
        cdef Index* index = self.index(counter.index)
        cdef int node, domain, seat
        if not index.edition:
            self.index_of(next(key for key, each in self.index_numbers.items() if each == counter.index))
        if _is_current(self, counter):
            return 0
        counter.index_edition = index.edition
        counter.among_edition = 0 if counter.among == NONE else self.filter(counter.among).edition
        counter.counts = <int*>regrow(counter.counts, 0, index.domains * sizeof(int))
        counter.total, counter.domains, counter.lowest = 0, 0, NONE
        for domain in range(index.domains):
            counter.counts[domain] = NONE
        for node in range(self.span):
            domain = _counted_domain(self, counter, node)
            if domain != NONE and counter.counts[domain] == NONE:
                counter.counts[domain] = 0
                counter.domains += 1
        for seat in range(self.seats.links.size):
            if slab_has(&self.seats, seat) and not self.seat_at(seat).suspensions:
                if includes(&self.seat_at(seat).marks, number):
                    self.count(number, self.seat_at(seat).node, 1)
        return 0

    cdef int lowest(self, Counter* counter) noexcept nogil:
        cdef int domain, count
        if counter.lowest == NONE:
            counter.lowest = counter.total
            for domain in range(self.index(counter.index).domains):
                count = counter.counts[domain]
                if 0 <= count < counter.lowest:
                    counter.lowest = count
        return counter.lowest

    cdef void count(self, int number, int node, int step) noexcept nogil:
        cdef Counter* counter = self.counter(number)
        cdef int domain = _counted_domain(self, counter, node) if _is_current(self, counter) else NONE
        if domain != NONE:
            counter.counts[domain] += step
            counter.total += step
            counter.lowest = NONE

    # Seats

    cdef int open_seat(self, int node, int shape, double end, int priority) noexcept nogil:
        if not slab_reserve(&self.seats, 1):
            Py_FatalError("out of memory")
        cdef int layer, number = slab_pop(&self.seats)
        cdef Seat* seat = self.seat_at(number)
        cdef Ints* marks = &self.shape(shape).marks
        self.serials += 1
        seat.node, seat.shape, seat.end, seat.priority, seat.serial = node, shape, end, priority, self.serials
        seat.previous, seat.next = NONE, self.nodes[node].first_seat
        if seat.next != NONE:
            self.seat_at(seat.next).previous = number
        self.nodes[node].first_seat = number
        for layer in range(MAX_LAYERS):
            seat.tickets[layer] = NONE
        if marks.size:
            seat.marks = Ints(<int*>zeroed(marks.size, sizeof(int)), marks.size)
            memcpy(seat.marks.at, marks.at, marks.size * sizeof(int))
        self.shape(shape).users += 1
        self.charge(seat, 1)
        return number

    cdef void close_seat(self, int number) noexcept nogil:
        cdef Seat* seat = self.seat_at(number)
        cdef int layer
        if not seat.suspensions:
            self.charge(seat, -1)
        for layer in range(MAX_LAYERS - 1, -1, -1):
            if seat.tickets[layer] != NONE:
                (<Layer>self.layers[layer]).give_back(seat.tickets[layer])
        if seat.previous == NONE:
            self.nodes[seat.node].first_seat = seat.next
        else:
            self.seat_at(seat.previous).next = seat.next
        if seat.next != NONE:
            self.seat_at(seat.next).previous = seat.previous
        ints_clear(&seat.marks)
        self.forget_shape(seat.shape)
        slab_drop(&self.seats, number)

    cdef void charge(self, Seat* seat, int sign) noexcept nogil:
        cdef Shape* shape = self.shape(seat.shape)
        cdef int place
        for place in range(shape.n_amounts):
            self.offer(shape.amounts[place].pool)
            self.pool(shape.amounts[place].pool).used[seat.node] += sign * shape.amounts[place].amount
        for place in range(seat.marks.size):
            self.count(seat.marks.at[place], seat.node, sign)
        self.note(seat.node)

    cdef void suspend_seat(self, int number, int step) noexcept nogil:
        """Suspensions nest: `step` is 1 to add one, and -1 to end one."""
        cdef Seat* seat = self.seat_at(number)
        cdef int layer
        if seat.suspensions + step < 0:
            return
        seat.suspensions += step
        if seat.suspensions != (step > 0):
            return
        self.charge(seat, -step)
        for layer in range(MAX_LAYERS):
            if seat.tickets[layer] != NONE and step > 0:
                (<Layer>self.layers[layer]).suspend(seat.tickets[layer])
            elif seat.tickets[layer] != NONE:
                (<Layer>self.layers[layer]).resume(seat.tickets[layer])

    cdef void forget_shape(self, int number) noexcept nogil:
        self.shape(number).users -= 1
        if self.shape(number).users == 0:
            free_shape(self.shape(number))
            slab_drop(&self.shapes, number)


cdef inline bint _is_current(Tables tables, const Counter* counter) noexcept nogil:
    if not counter.index_edition or counter.index_edition != tables.index(counter.index).edition:
        return False
    return counter.among == NONE or counter.among_edition == tables.filter(counter.among).edition


cdef inline int _counted_domain(Tables tables, const Counter* counter, int node) noexcept nogil:
    if counter.among != NONE and verdict_of(tables.filter(counter.among), node):
        return NONE
    return tables.index(counter.index).domain_of[node]


cdef int _drop_idle_index(Tables tables) except -1:
    if len(tables.index_numbers) >= KEPT_INDEXES:
        for key, number in tables.index_numbers.items():  # the least lately used come first
            if not tables.index(number).users:
                free_index(tables.index(number))
                slab_drop(&tables.indexes, number)
                del tables.index_numbers[key], tables.index_values[number]
                break
    return 0


cdef int _build_index(Tables tables, int number, object key) except -1:
    cdef Index* index = tables.index(number)
    cdef dict domains = {}
    cdef int node, domain
    index.domain_of = <int*>regrow(index.domain_of, 0, tables.span * sizeof(int))
    for node in range(tables.span):
        value = None
        if tables.nodes[node].present:
            labels = tables.store.labels[node]
            value = node if key is None else labels.get(key) if labels else None
        index.domain_of[node] = NONE if value is None else domains.setdefault(value, len(domains))
    tables.index_values[number] = list(domains)
    index.domains = len(domains)
    index.starts = <int*>regrow(index.starts, 0, (index.domains + 2) * sizeof(int))
    index.members = <int64_t*>regrow(index.members, 0, tables.span * sizeof(int64_t))
    for node in range(tables.span):  # a counting sort, in which starts[d + 1] is domain d's cursor
        index.starts[index.domain_of[node] + 2] += index.domain_of[node] != NONE
    for domain in range(index.domains):
        index.starts[domain + 2] += index.starts[domain + 1]
    for node in range(tables.span):
        domain = index.domain_of[node]
        if domain != NONE:
            index.members[index.starts[domain + 1]] = node
            index.starts[domain + 1] += 1
    index.singletons = index.starts[index.domains] == index.domains
    tables.editions += 1
    index.edition = tables.editions
    return 0
