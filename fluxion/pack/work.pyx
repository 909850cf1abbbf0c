"""The steps that both strategies take. See work.pxd."""

from libc.stdint cimport int64_t
from libc.stdlib cimport free

from fluxion.memory cimport Stack, heapify, new_stack, regrow, stack_clear, stack_push, zeroed
from fluxion.pack.layer cimport NO_WAY, Layer
from fluxion.pack.reservations cimport IS_CLOSED, Asker, unreserved_room
from fluxion.pack.tables cimport (
    AT_MOST, MAX_LAYERS, MAX_ROOM, NEEDS, NONE, SKEW, Counter, Index, Rule, Seat, Shape, View,
)
from fluxion.pack.view cimport (
    BY_RESERVATION, BY_RULE, NUMBER_BITS, NUMBER_MASK, Cause, current, key_of, next_with_room, plain_room,
    room_by_domain, room_on,
)

cdef enum:
    WEIGHED_SHAPES = 8  # a domain is judged by the hardest few
    MAX_MEASURE = (1 << 30) - 1


cdef class Work:
    def __dealloc__(self):
        for part in range(self.n_parts):
            free(self.parts[part].vetoed)
        free(self.parts)
        free(self.trail)
        stack_clear(&self.numbers)

    # What a node allows

    cdef int limit(self, int leaf, int node, Cause* cause) noexcept nogil:
        cdef Shape* shape = self.shape_of(leaf)
        cdef int place, allowed, room = plain_room(self.tables, shape, node, 0, cause)
        for place in range(shape.n_rules):
            allowed = _allowed_by(self, &shape.rules[place], node) if room else 0
            if allowed < room:
                room, cause[0] = allowed, Cause(BY_RULE, place)
        if not room or self.idle:
            return room
        if self.parts[leaf].vetoed != NULL and self.parts[leaf].vetoed[node]:
            cause[0] = Cause(BY_RESERVATION, self.parts[leaf].vetoed[node] & IS_CLOSED)
            return 0
        if self.tables.nodes[node].first_reservation != NONE:  # spares most nodes a call
            allowed = unreserved_room(
                self.tables, shape, node, Asker(self.now, self.end, self.priority, self.is_estimate), room
            )
            if allowed < room:
                room, cause[0] = allowed, Cause(BY_RESERVATION, 0)
        return room

    cdef int count_at(self, const Rule* rule, int node) noexcept nogil:
        """NONE for a node in no domain."""
        cdef Counter* counter = self.tables.counter(rule.counter)
        cdef int domain = self.tables.index(counter.index).domain_of[node]
        return NONE if domain == NONE else counter.counts[domain]

    cdef int base_of(self, const Rule* rule) noexcept nogil:
        """What skew is measured from."""
        cdef Counter* counter = self.tables.counter(rule.counter)
        return self.tables.lowest(counter) if counter.domains >= rule.min_domains else 0

    cdef bint within_skew(self, int leaf, int node) noexcept nogil:
        cdef Shape* shape = self.shape_of(leaf)
        cdef Rule* rule
        cdef int place
        for place in range(shape.n_rules):
            rule = &shape.rules[place]
            if rule.bound == SKEW and self.count_at(rule, node) + rule.own_mark - self.base_of(rule) > rule.limit:
                return False
        return True

    # Placing

    cdef void push(self, int leaf, int node) noexcept nogil:
        """Seat a pod, with no tickets yet."""
        cdef int part = leaf
        if self.n_moves == self.trail_room:
            self.trail_room = 2 * self.trail_room + 16
            self.trail = <Move*>regrow(self.trail, self.n_moves * sizeof(Move), self.trail_room * sizeof(Move))
        cdef Move* move = &self.trail[self.n_moves]
        move.leaf, move.node = leaf, node
        move.seat = self.tables.open_seat(node, self.parts[leaf].shape, self.end, self.priority)
        self.n_moves += 1
        while part != NONE:
            self.parts[part].placed += 1
            part = self.parts[part].parent

    cdef bint serve(self, int layer, int choice) noexcept nogil:
        """Get the last pod its ticket from one layer."""
        cdef Move* move = &self.trail[self.n_moves - 1]
        cdef int demand = self.shape_of(move.leaf).demands[layer]
        cdef int ticket = (<Layer>self.tables.layers[layer]).take(move.node, demand, choice)
        if ticket != NO_WAY:
            move.choices[layer] = choice
            self.tables.seat_at(move.seat).tickets[layer] = ticket
        return ticket != NO_WAY

    cdef void unserve(self, int layer) noexcept nogil:
        cdef Seat* seat = self.tables.seat_at(self.trail[self.n_moves - 1].seat)
        (<Layer>self.tables.layers[layer]).give_back(seat.tickets[layer])
        seat.tickets[layer] = NONE
        self.tables.note(seat.node)

    cdef bint take(self, int leaf, int node) noexcept nogil:
        """Seat a pod, with each layer's first choice."""
        cdef Shape* shape = self.shape_of(leaf)
        cdef int layer
        self.push(leaf, node)
        for layer in range(MAX_LAYERS if shape.layered else 0):
            if shape.demands[layer] != NONE and not self.serve(layer, 0):
                self.undo(self.n_moves - 1)
                self.fell_short = True
                return False
        return True

    cdef void undo(self, int moves) noexcept nogil:
        """Keep only the first so many moves."""
        cdef int part
        while self.n_moves > moves:
            self.n_moves -= 1
            self.tables.close_seat(self.trail[self.n_moves].seat)
            part = self.trail[self.n_moves].leaf
            while part != NONE:
                self.parts[part].placed -= 1
                part = self.parts[part].parent

    # Scopes and domains

    cdef Scope narrow(self, Scope scope, int number, int domain) noexcept nogil:
        cdef Index* index = self.tables.index(number)
        cdef Stack kept = new_stack()
        cdef int place
        if scope.size == EVERYWHERE:
            scope = Scope(index.members + index.starts[domain], index.starts[domain + 1] - index.starts[domain])
        for place in range(scope.size):
            if index.domain_of[scope.nodes[place]] == domain:
                stack_push(&kept, scope.nodes[place])
        return Scope(kept.at, kept.size)

    cdef void gather(self, int leaf, Scope scope, Stack* keys) noexcept nogil:
        """The keys of the nodes that may have room, as a heap."""
        cdef View* view = current(self.tables, self.shape_of(leaf))
        cdef int place, node = next_with_room(view, 0) if scope.size == EVERYWHERE else NONE
        while node != NONE:
            stack_push(keys, key_of(view, node))
            node = next_with_room(view, node + 1)
        for place in range(scope.size):
            if room_on(view, scope.nodes[place]):
                stack_push(keys, key_of(view, scope.nodes[place]))
        heapify(keys)

    cdef int64_t* room_of(self, int part, Scope scope, int number, bint needed) noexcept nogil:
        """Two rows by domain, for the caller to free: for how many of the part's pods there may be room, and
        the room for its hardest shape. If minimums are `needed`, a domain that lacks one has room for none.
        """
        cdef Index* index = self.tables.index(number)
        cdef int64_t* rows = <int64_t*>zeroed(3 * index.domains, sizeof(int64_t))
        cdef int64_t* rooms
        cdef int shapes[WEIGHED_SHAPES + 1]
        cdef int minimums[WEIGHED_SHAPES + 1]
        cdef int maximums[WEIGHED_SHAPES + 1]
        cdef int place, domain, n_shapes = _tally_shapes(self, part, shapes, minimums, maximums)
        for domain in range(index.domains):
            rows[domain] = maximums[WEIGHED_SHAPES]
        for place in range(n_shapes):
            rooms = _rooms(self, shapes[place], scope, number, rows + 2 * index.domains)
            for domain in range(index.domains):
                if place == 0:
                    rows[index.domains + domain] = rooms[domain]
                if needed and rooms[domain] < minimums[place]:
                    rows[domain] = -MAX_MEASURE
                rows[domain] += min(rooms[domain], maximums[place])
        return rows

    cdef void rank(
        self, int part, Scope scope, int number, int must, int want, Order order, Stack* keys
    ) noexcept nogil:
        """The domains that may have room for `must` of the part's pods, as a heap of keys."""
        cdef Index* index = self.tables.index(number)
        cdef int64_t* rows = self.room_of(part, scope, number, must > 0)
        cdef int64_t* known = rows + 2 * index.domains
        cdef int64_t room, key
        cdef int domain
        cdef bint fits
        if order == NEAREST:
            _mark_known(self, part, index, known)
        for domain in range(index.domains):
            if rows[domain] >= max(must, 1):
                room = min(rows[index.domains + domain], MAX_MEASURE)
                fits = (room if order == NEAREST else rows[domain]) >= want
                key = MAX_MEASURE - room if fits else room if order == NEAREST else rows[domain]
                key |= <int64_t>fits << 30 | <int64_t>(order == NEAREST and known[domain]) << 31
                stack_push(keys, key << NUMBER_BITS | (NUMBER_MASK - domain))
        free(rows)
        heapify(keys)

    cdef bint allows(self, int number, int domain) noexcept nogil:
        """Whether the part may be in this domain of its required key."""
        cdef Part* part = &self.parts[number]
        cdef int place, there
        cdef bint anchored = False
        if part.placed:
            return domain == part.domain
        for place in range(part.beside.start, part.beside.start + part.beside.size):
            there = self.tables.index(part.required).domain_of[self.numbers.at[place]]
            if there == domain:
                return True
            anchored |= there != NONE
        return not anchored


cdef int _allowed_by(Work work, const Rule* rule, int node) noexcept nogil:
    cdef int count = work.count_at(rule, node)
    if rule.bound == AT_MOST and count != NONE:
        if count > rule.limit:
            return 0
        return rule.limit - count + 1 if rule.own_mark else MAX_ROOM
    if rule.bound == NEEDS and count == 0 and not work.idle:
        return MAX_ROOM if rule.may_go_first and not work.tables.counter(rule.counter).total else 0
    return 0 if count == NONE and rule.bound in (NEEDS, SKEW) else MAX_ROOM


cdef int _tally_shapes(Work work, int part, int* shapes, int* minimums, int* maximums) noexcept nogil:
    """The part's first few shapes, with the pods still owed and still possible. The last entry has the rest."""
    cdef int leaf, place, found = 0
    for place in range(WEIGHED_SHAPES + 1):
        minimums[place] = maximums[place] = 0
    for leaf in range(part, work.parts[part].end):
        if work.parts[leaf].shape != NONE:
            place = 0
            while place < found and shapes[place] != work.parts[leaf].shape:
                place += 1
            found = min(max(found, place + 1), WEIGHED_SHAPES)
            shapes[place] = work.parts[leaf].shape
            minimums[place] += owed(&work.parts[leaf])
            maximums[place] += work.parts[leaf].maximum - work.parts[leaf].placed
    return found


cdef int64_t* _rooms(Work work, int shape, Scope scope, int number, int64_t* scratch) noexcept nogil:
    if scope.size == EVERYWHERE:
        return room_by_domain(work.tables, work.tables.shape(shape), number)
    cdef View* view = current(work.tables, work.tables.shape(shape))
    cdef Index* index = work.tables.index(number)
    cdef int place
    for place in range(index.domains):
        scratch[place] = 0
    for place in range(scope.size):
        if index.domain_of[scope.nodes[place]] != NONE:
            scratch[index.domain_of[scope.nodes[place]]] += room_on(view, scope.nodes[place])
    return scratch


cdef void _mark_known(Work work, int part, const Index* index, int64_t* known) noexcept nogil:
    """The domains that have pods of this search, or that the part or an ancestor runs in already."""
    cdef int place, domain
    cdef Run beside
    for domain in range(index.domains):
        known[domain] = False
    for place in range(work.n_moves):
        if index.domain_of[work.trail[place].node] != NONE:
            known[index.domain_of[work.trail[place].node]] = True
    while part != NONE:
        beside, part = work.parts[part].beside, work.parts[part].parent
        for place in range(beside.start, beside.start + beside.size):
            if index.domain_of[work.numbers.at[place]] != NONE:
                known[index.domain_of[work.numbers.at[place]]] = True
