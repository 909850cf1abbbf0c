"""Books what the traverser finds, and finds the first time at which the traverser finds a match."""

from libc.stdint cimport int64_t, uint8_t
from libc.stdlib cimport free

from fluxion.memory cimport Stack, stack_clear, stack_push, zeroed
from fluxion.walk.graph cimport NONE, ResourceGraph, Span, Vertex
from fluxion.walk.query cimport Query
from fluxion.walk.traverser cimport Choice, Shortage, Traverser

from bisect import bisect_left, bisect_right, insort

from fluxion.results import Resource

cdef extern from "Python.h":
    dict _PyDict_NewPresized(Py_ssize_t size)

HORIZON = 3_153_600_000
FOREVER = 1 << 62
KEPT_QUERIES = 16

cdef enum:
    UNSEEN, TOUCHED, HELD, WHOLE

cdef object ONE_SHARED = Resource(1, False), ONE_HELD = Resource(1, True)


cdef class Booking:
    cdef Planner planner  # None once released
    cdef ResourceGraph graph
    cdef Span* spans
    cdef int size
    cdef bint running
    cdef readonly int64_t start, end

    def __dealloc__(self):
        free(self.spans)

    def release(self):
        if self.planner is not None:
            self.planner.unbook(self)
            self.planner = None

    def resources(self):
        cdef list paths = self.graph.store.paths
        cdef dict resources = _PyDict_NewPresized(self.size)
        cdef Vertex* vertex
        cdef int place
        for place in range(self.size):
            vertex = &self.graph.vertices[self.spans[place].vertex]
            if vertex.size == 1:
                resources[paths[vertex.stored]] = ONE_HELD if self.spans[place].held else ONE_SHARED
            else:
                resources[paths[vertex.stored]] = Resource(vertex.size, bool(self.spans[place].held))
        return resources

    def vertices(self):
        cdef int place
        return {
            self.graph.vertices[self.spans[place].vertex].stored: (
                self.graph.vertices[self.spans[place].vertex].size, bool(self.spans[place].held)
            )
            for place in range(self.size)
        }


cdef class Planner:
    cdef ResourceGraph graph
    cdef Traverser traverser
    cdef dict queries  # least lately used first
    cdef object last_spec
    cdef set bookings  # the graph points into their spans
    cdef list ends  # rising, each once
    cdef dict endings  # how many bookings have each end
    cdef char* marks  # by vertex, while a result is collected
    cdef Stack collected

    def __cinit__(self, store, policy):
        self.graph = ResourceGraph(store, policy)
        self.traverser = Traverser(self.graph)
        self.queries, self.bookings, self.ends, self.endings = {}, set(), [], {}
        self.marks = <char*>zeroed(self.graph.size, 1)

    def __dealloc__(self):
        free(self.marks)
        stack_clear(&self.collected)

    def book(self, spec, int64_t now, bint or_later):
        cdef Query query = self._query(spec)
        cdef int64_t start = now, duration = min(spec.duration or HORIZON, HORIZON), horizon = now + HORIZON
        cdef Py_ssize_t later = NONE
        while True:
            end = start + duration if start + duration < horizon else FOREVER
            if self._search(query, now, start, end, False):
                return self._book(start, end, start == now)
            if later == NONE:
                later = bisect_right(self.ends, now) if or_later and self.satisfiable(spec) else len(self.ends)
            if later == len(self.ends) or self.ends[later] == FOREVER:
                return None
            start, later = self.ends[later], later + 1

    def satisfiable(self, spec):
        cdef Query query = self._query(spec)
        if query.satisfiable is None:
            query.satisfiable = self._search(query, 0, 0, 1, True)
        return query.satisfiable

    def shortages(self, spec, int64_t now):
        cdef Query query = self._query(spec)
        cdef int64_t duration = min(spec.duration or HORIZON, HORIZON)
        cdef Shortage[2] found
        self._search(query, now, now, now + duration, not self.satisfiable(spec))
        found[0] = self.traverser.shortage
        found[1] = self.traverser.explain()
        return [
            (query.requests[each.ask].type, self.graph.vertices[each.vertex].stored, each.wanted, each.found)
            for each in found
            if each.ask != NONE
        ]

    def barred(self, spec):
        return self._query(spec).n_barred

    def changed(self, int stored):
        self.graph.vertices[self.graph.vertex_of(stored)].up = self.graph.store.is_up(stored)
        self.queries, self.last_spec = {}, None

    def rescore(self):
        self.queries, self.last_spec = {}, None
        self.graph.score()

    cdef Query _query(self, spec):
        if spec is not self.last_spec:
            key = spec.resources, spec.constraint, spec.skips_levels
            query = self.queries.pop(key, None) or Query(self.graph, *key)
            self.queries[key] = self.traverser.query = query
            self.last_spec = spec
            if len(self.queries) > KEPT_QUERIES:
                del self.queries[next(iter(self.queries))]
        return self.traverser.query

    cdef bint _search(self, Query query, int64_t now, int64_t start, int64_t end, bint idle) noexcept:
        """On success the result is in `collected`. A result that would hold nothing is a failure."""
        cdef int place, vertex
        with nogil:
            self.collected.size = 0
            if self.traverser.search(query, now, start, end, idle):
                self._collect(self.traverser.choices[0].first)
            for place in range(self.collected.size):
                vertex = self.collected.at[place]
                self.collected.at[place] = 2 * <int64_t>vertex + (self.marks[vertex] >= HELD)
                self.marks[vertex] = UNSEEN
        return self.collected.size > 0

    cdef void _collect(self, int number) noexcept nogil:
        cdef Choice* choice
        while number != NONE:
            choice = &self.traverser.choices[number]
            if choice.exclusive:
                self._mark(choice.vertex, HELD)
            self._collect(choice.first)
            number = choice.next

    cdef void _mark(self, int number, char mark) noexcept nogil:
        """Add the vertex, after its ancestors; for a type that is taken whole, with all beneath it that may be had."""
        cdef Vertex* vertex = &self.graph.vertices[number]
        cdef const uint8_t* barred = self.traverser.query.barred
        cdef int child
        if self.marks[number] == UNSEEN and vertex.parent != NONE and self.marks[vertex.parent] == UNSEEN:
            self._mark(vertex.parent, TOUCHED)
        if self.marks[number] == WHOLE:
            return
        if self.marks[number] == UNSEEN:
            stack_push(&self.collected, number)
        self.marks[number] = WHOLE if self.traverser.query.whole[vertex.type] else max(mark, self.marks[number])
        if self.marks[number] == WHOLE:
            for child in range(vertex.first_child, vertex.first_child + vertex.children):
                if self.graph.vertices[self.graph.vertices[child].home].up and not (barred != NULL and barred[child]):
                    self._mark(child, WHOLE)

    cdef Booking _book(self, int64_t start, int64_t end, bint running):
        cdef Booking booking = Booking.__new__(Booking)
        cdef int place
        booking.planner, booking.graph, booking.running = self, self.graph, running
        booking.start, booking.end, booking.size = start, end, self.collected.size
        booking.spans = <Span*>zeroed(booking.size, sizeof(Span))
        for place in range(booking.size):
            booking.spans[place] = Span(
                start, end, NULL, NULL, self.collected.at[place] >> 1, self.collected.at[place] & 1
            )
        self.bookings.add(booking)
        self.graph.book(booking.spans, booking.size, running)
        self.endings[end] = self.endings.get(end, 0) + 1
        if self.endings[end] == 1:
            insort(self.ends, end)
        return booking

    cdef int unbook(self, Booking booking) except -1:
        cdef Query query
        self.graph.unbook(booking.spans, booking.size, booking.running)
        for query in self.queries.values():
            query.reconsider(booking.spans, booking.size)
        self.bookings.remove(booking)
        self.endings[booking.end] -= 1
        if not self.endings[booking.end]:
            del self.endings[booking.end], self.ends[bisect_left(self.ends, booking.end)]
        return 0
