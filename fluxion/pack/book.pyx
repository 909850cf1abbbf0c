"""The pools of a store's nodes, for Python. book.pyi says what each method does."""

from cpython.object cimport PyObject
from libc.stdlib cimport free

from fluxion.memory cimport (
    ints_assign, ints_resize, slab_add, slab_check, slab_drop, slab_has, zeroed,
)
from fluxion.pack.evidence cimport cause_name
from fluxion.pack.layer cimport NO_WAY, Layer
from fluxion.pack.layout cimport Layout
from fluxion.pack.reservations cimport Reservations
from fluxion.pack.search cimport Plan, find_plan, refusal
from fluxion.pack.tables cimport (
    JOURNAL, MAX_LAYERS, NONE, Amount, Pool, Counter, Rule, Seat, Shape, NodeFilter, Tables, drop_view,
    free_filter, includes, set_verdict, verdict_of,
)
from fluxion.pack.timeline cimport Timeline, close_nodes
from fluxion.pack.view cimport Cause
from fluxion.pack.work cimport Move

from functools import partial

from msgspec.structs import replace

from fluxion.pack.model import MAX_AMOUNT
from fluxion.pack.request import Slot

KEPT_VIEWS = 32
KEPT_VERDICTS = 16384


cdef class PoolBook(Tables):
    cdef list levels
    cdef dict viewed  # the shapes that have a view, least lately used first
    cdef Reservations reservations
    cdef Timeline timeline
    cdef dict idle_verdicts  # by request, as of `verdicts_edition`
    cdef long verdicts_edition

    def __cinit__(self, store):
        self.levels, self.viewed, self.reservations, self.idle_verdicts = [], {}, Reservations(), {}
        self.timeline = Timeline(self)

    # Nodes

    def set_node(self, int node, capacity):
        cdef Pool* pool
        cdef int place
        self.store.at(node)
        amounts = [(self.pool_of(name), min(max(amount, 0), MAX_AMOUNT)) for name, amount in capacity.items()]
        self.cover(node)
        for place in range(self.offered.size):
            self.pool(self.offered.at[place]).capacity[node] = 0
        for number, amount in amounts:
            if amount:
                self.offer(number)
                pool = self.pool(number)
                pool.capacity[node], pool.largest = amount, max(pool.largest, amount)
        if not self.nodes[node].present:
            self.nodes[node].present = True
            self._unindex()
        self.touch(node)

    def relabel(self, int node):
        cdef int domain
        labels = self.store.properties(self._node(node))
        for key, number in self.index_numbers.items():
            if key is not None and self.index(number).edition:
                domain = self.index(number).domain_of[node]
                if labels.get(key) != (None if domain == NONE else self.index_values[number][domain]):
                    self.index(number).edition = 0
        self.idle_edition += 1

    def remove_node(self, int node):
        if self.nodes[self._node(node)].first_seat != NONE:
            raise ValueError(f"node {node} still has seats")
        self.reservations.remove_node(self, node)
        for filter in self.filter_causes:
            set_verdict(self.filter(filter), node, self.filter(filter).fallback, 0)
        self.set_node(node, {})
        self.nodes[node].present = False
        self._unindex()

    def used(self, int node):
        cdef dict amounts = {}
        self._node(node)
        for place in range(self.offered.size):
            if amount := self.pool(self.offered.at[place]).used[node]:
                amounts[self.pool_names[self.offered.at[place]]] = amount
        return amounts

    def total_free(self, str resource):
        cdef Pool* pool = self.pool(self.pool_of(resource))
        cdef double total = 0
        cdef int node
        for node in range(0 if pool.capacity == NULL else self.span):
            total += max(pool.capacity[node] - pool.used[node], 0)
        return int(total)

    def touch(self, node=None):
        self.idle_edition += 1
        if node is None:
            self.changes += JOURNAL + 1
        else:
            self.note(self._node(node))

    def set_levels(self, keys):
        self.levels = list(keys)

    cdef int _node(self, int node) except -1:
        if not (0 <= node < self.span and self.nodes[node].present):
            raise KeyError(f"vertex {node} has no pools")
        return node

    cdef int _unindex(self) except -1:
        for number in self.index_numbers.values():
            self.index(number).edition = 0
        return 0

    # Filters and counters

    def add_node_filter(self, default=None):
        cdef int number = slab_add(&self.filters)
        self.filter_causes[number] = [None], {None: 0}
        self.filter(number).fallback = self._cause(number, default)
        return number

    def set_node_filter(self, int number, int node, cause, int score=0):
        cdef NodeFilter* filter = self.filter(slab_check(&self.filters, number))
        if set_verdict(filter, self._node(node), self._cause(number, cause), score) and filter.in_use:
            self.touch(node)

    def drop_node_filter(self, int number):
        free_filter(self.filter(slab_check(&self.filters, number)))
        slab_drop(&self.filters, number)
        del self.filter_causes[number]

    cdef int _cause(self, int filter, cause) except -1:
        causes, numbers = self.filter_causes[filter]
        if cause not in numbers:
            numbers[cause] = len(causes)
            causes.append(cause)
        return numbers[cause]

    def add_counter(self, key, among=None):
        cdef int filter = NONE if among is None else slab_check(&self.filters, among)
        cdef int index = self.index_of(key), number = slab_add(&self.counters)
        self.counter(number).index, self.counter(number).among = index, filter
        self.index(index).users += 1
        return number

    def drop_counter(self, int number):
        cdef Counter* counter = self.counter(slab_check(&self.counters, number))
        cdef int seat
        for seat in range(self.seats.links.size):
            if slab_has(&self.seats, seat) and includes(&self.seat_at(seat).marks, number):
                self.unmark(seat, number)
        self.index(counter.index).users -= 1
        free(counter.counts)
        slab_drop(&self.counters, number)

    def mark(self, int number, int counter):
        cdef Seat* seat = self._seat(number)
        if includes(&seat.marks, slab_check(&self.counters, counter)):
            return
        if not ints_resize(&seat.marks, seat.marks.size + 1):
            raise MemoryError
        seat.marks.at[seat.marks.size - 1] = counter
        self.count(counter, seat.node, not seat.suspensions)

    def unmark(self, int number, int counter):
        cdef Seat* seat = self._seat(number)
        cdef int place
        for place in range(seat.marks.size):
            if seat.marks.at[place] == counter:
                seat.marks.size -= 1
                seat.marks.at[place] = seat.marks.at[seat.marks.size]
                self.count(counter, seat.node, -(not seat.suspensions))
                return

    # Shapes

    def add_shape(self, amounts, filters=(), rules=(), marks=(), demands=(), bint spread=False):
        cdef int number = slab_add(&self.shapes)
        self.shape(number).users = 1
        try:
            self._fill_shape(self.shape(number), amounts, filters, rules, marks, demands)
        except BaseException:
            self.forget_shape(number)
            raise
        self.shape(number).spread = spread
        self.rule_causes[number] = [rule.cause for rule in rules]
        return number

    cdef int _fill_shape(self, Shape* shape, amounts, filters, rules, marks, demands) except -1:
        cdef int layer
        shape.amounts = <Amount*>zeroed(len(amounts), sizeof(Amount))
        for name, amount in amounts.items():
            if amount > 0:  # a capped amount still fits no node
                shape.amounts[shape.n_amounts] = Amount(self.pool_of(name), min(amount, MAX_AMOUNT + 1))
                shape.n_amounts += 1
        ints_assign(&shape.filters, [slab_check(&self.filters, filter) for filter in filters])
        ints_assign(&shape.marks, [slab_check(&self.counters, counter) for counter in dict.fromkeys(marks)])
        for filter in filters:
            self.filter(filter).in_use = True
        shape.rules = <Rule*>zeroed(len(rules), sizeof(Rule))
        for rule in rules:
            shape.rules[shape.n_rules] = Rule(
                slab_check(&self.counters, rule.counter), rule.bound, rule.limit, rule.min_domains,
                rule.may_go_first, rule.counter in marks,
            )
            shape.n_rules += 1
        for layer in range(MAX_LAYERS):
            shape.demands[layer] = NONE
        for each, demand in demands:
            shape.demands[self._layer(each)], shape.layered = demand, True
        return 0

    def drop_shape(self, int number):
        del self.rule_causes[number]
        self.viewed.pop(number, None)
        drop_view(&self.shape(number).view)
        self.forget_shape(number)
        self.idle_edition += 1  # the number may be reused for another shape

    cdef int _layer(self, Layer layer) except -1:
        if layer is None or (layer not in self.layer_list and len(self.layer_list) == MAX_LAYERS):
            raise ValueError(f"a book has at most {MAX_LAYERS} layers")
        if layer not in self.layer_list:
            self.layers[len(self.layer_list)] = <PyObject*>layer
            self.layer_list.append(layer)
        return self.layer_list.index(layer)

    # Seats

    cdef Seat* _seat(self, int number) except NULL:
        return self.seat_at(slab_check(&self.seats, number))

    def seat(self, int node, int shape, double end, int priority=0):
        self.timeline.stale = True
        return self.open_seat(self._node(node), slab_check(&self.shapes, shape), end, priority)

    def attach(self, int number, Layer layer, int ticket):
        self.detach(number, layer)
        self._seat(number).tickets[self._layer(layer)] = ticket

    def detach(self, int number, Layer layer):
        ticket = self.ticket(number, layer)
        self._seat(number).tickets[self._layer(layer)] = NONE
        self.note(self._seat(number).node)
        return ticket

    def ticket(self, int number, Layer layer):
        cdef int ticket = self._seat(number).tickets[self._layer(layer)]
        return None if ticket == NONE else ticket

    def set_end(self, int number, double end):
        self._seat(number).end, self.timeline.stale = end, True

    def resize(self, int number, int shape):
        cdef Seat* seat = self._seat(number)
        self.shape(slab_check(&self.shapes, shape)).users += 1
        self.charge(seat, -(not seat.suspensions))
        self.forget_shape(seat.shape)
        seat.shape = shape
        self.charge(seat, not seat.suspensions)

    def free(self, int number):
        self.timeline.stale = True
        self.close_seat(slab_check(&self.seats, number))

    def suspend(self, seats):
        self.timeline.stale = True
        for number in seats:
            self.suspend_seat(slab_check(&self.seats, number), 1)

    def resume(self, seats):
        self.timeline.stale = True
        for number in seats:
            self.suspend_seat(slab_check(&self.seats, number), -1)

    def seats_below(self, int priority):
        cdef int number
        return [
            number for number in range(self.seats.links.size)
            if slab_has(&self.seats, number) and self.seat_at(number).priority < priority
        ]

    # Searching

    cdef Layout _lay_out(self, request, terms):
        cdef Layout layout = Layout(self, request, terms, self.reservations)
        close_nodes(layout.work, terms.closures, terms.now)
        for shape in layout.minimums:
            self.viewed[shape] = self.viewed.pop(shape, None)
        while len(self.viewed) > max(KEPT_VIEWS, len(layout.minimums)):
            shape = next(iter(self.viewed))
            del self.viewed[shape]
            drop_view(&self.shape(shape).view)
        return layout

    def plan(self, request, terms):
        cdef Layout layout = self._lay_out(request, terms)
        cdef Plan plan = find_plan(layout, self.levels, True)
        if plan is None:
            return refusal(layout, layout.work.steps < 0, partial(self.could_ever_fit, request, terms))
        return plan

    def plan_minimum(self, request, terms):
        return find_plan(self._lay_out(request, terms), self.levels, False)

    def could_ever_fit(self, request, terms):
        if self.verdicts_edition != self.idle_edition or len(self.idle_verdicts) >= KEPT_VERDICTS:
            self.verdicts_edition, self.idle_verdicts = self.idle_edition, {}
        if request not in self.idle_verdicts:
            self.idle_verdicts[request] = self._timeline().fits_idle(self._lay_out(request, terms))
        return self.idle_verdicts[request]

    def commit(self, Plan plan not None, double end, int priority=0):
        cdef Move* move
        cdef Shape* shape
        cdef int place, layer, seat, ticket
        if plan.changes != self.changes:
            raise ValueError("the books have changed since the plan was made")
        self.timeline.stale = True
        cdef list seats = [[None] * len(nodes) for nodes in plan.nodes]
        for place in range(plan.n_moves):
            move = &plan.moves[place]
            seat = seats[move.leaf][move.seat] = self.open_seat(move.node, plan.shapes[move.leaf], end, priority)
            shape = self.shape(self.seat_at(seat).shape)
            for layer in range(MAX_LAYERS if shape.layered else 0):
                if shape.demands[layer] != NONE:
                    ticket = (<Layer>self.layers[layer]).take(move.node, shape.demands[layer], move.choices[layer])
                    self.seat_at(seat).tickets[layer] = NONE if ticket == NO_WAY else ticket
        return seats

    def room(self, int shape, int node, terms):
        if terms.closures:  # callers ask of every node, so only this one is vetoed
            own = [replace(each, nodes=(node,)) for each in terms.closures if node in each.nodes]
            terms = replace(terms, closures=tuple(own))
        cdef Layout layout = self._lay_out(Slot(shape, 0, 1), terms)
        cdef Cause cause
        cdef int room = layout.work.limit(0, self._node(node), &cause)
        return room, cause_name(layout.work, 0, node, cause)

    def admits_any(self, int number, nodes):
        cdef Shape* shape = self.shape(slab_check(&self.shapes, number))
        cdef int node, place
        for node in nodes:
            self._node(node)
            for place in range(shape.filters.size):
                if verdict_of(self.filter(shape.filters.at[place]), node):
                    break
            else:
                return True
        return False

    # Time

    cdef Timeline _timeline(self):
        if self.timeline.stale:
            self.timeline.catch_up()
        return self.timeline

    def earliest(self, request, terms):
        reserved = self.reservations.periods(self)
        cdef Plan plan = self._timeline().earliest(self._lay_out(request, terms), self.levels, reserved, terms.closures)
        if plan is not None:
            plan.changes = -1
        return plan

    def reserve(self, Plan plan not None, double end, int priority, bint firm=True):
        pods = {}
        for shape, nodes in zip(plan.shapes, plan.nodes):
            for node in nodes:
                pods[self._node(node), shape] = pods.get((node, slab_check(&self.shapes, shape)), 0) + 1
        return self.reservations.add(self, pods, plan.at, end, priority, firm)

    def unreserve(self, reservation):
        self.reservations.remove(self, reservation)

    def set_aside(self, reservation, bint aside):
        for number in self.reservations.records[reservation]:
            self.reservation(number).aside = aside
