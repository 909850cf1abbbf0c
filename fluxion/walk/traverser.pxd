from libc.stdint cimport int64_t

from fluxion.memory cimport Stack
from fluxion.walk.graph cimport ResourceGraph, Ranked, Span, Vertex
from fluxion.walk.query cimport Ask, Asks, Query

ctypedef struct Candidate:  # begins as a Ranked does
    int64_t merit, tie
    int choice
    int ask
    int64_t size

ctypedef struct Choice:  # a vertex or a slot, with what was chosen beneath it
    int vertex  # NONE for a slot
    bint exclusive
    int first, next

ctypedef struct Shortage:
    int ask, vertex
    int64_t wanted, found


cdef class Traverser:
    cdef ResourceGraph graph
    cdef Query query
    cdef Vertex* vertices
    cdef Ask* asks
    cdef int64_t now, start, end
    cdef bint idle, learning

    cdef Candidate* candidates  # a stack
    cdef Choice* choices  # choice 0 is the whole answer
    cdef int n_candidates, n_choices, candidate_room, choice_room
    cdef Stack tallies
    cdef Stack twins_met  # their homes
    cdef int* met_at  # by home: the vertex at which this search met a twin, or 0
    cdef int64_t ticks
    cdef int64_t soonest  # the first end among the jobs that were found in the way
    cdef Shortage shortage  # the deepest of the last

    cdef bint search(self, Query query, int64_t now, int64_t start, int64_t end, bint idle) noexcept nogil
    cdef Shortage explain(self) noexcept nogil

    cdef void _scan(self, int number) noexcept nogil
    cdef void _cull(self, Ask* ask, Ranked* worst) noexcept nogil
    cdef bint _is_reachable(self, int vertex) noexcept nogil
    cdef void _learn(self, int vertex, int before, int64_t soonest) noexcept nogil
    cdef void _visit_top(self, int vertex) noexcept nogil
    cdef void _visit(self, int vertex, Asks asks, bint exclusive, bint top) noexcept nogil
    cdef bint _met_its_twin(self, int vertex) noexcept nogil
    cdef bint _is_available(self, int vertex, bint exclusive) noexcept nogil
    cdef bint _is_clear(self, const Span* span) noexcept nogil
    cdef void _gather(self, int vertex, Asks asks, int64_t runs, bint exclusive, bint top) noexcept nogil
    cdef void _form(self, int vertex, int slot) noexcept nogil
    cdef int _sort_out(self, int base, int number, int64_t* supply) noexcept nogil
    cdef bint _choose(self, int vertex, Asks asks, int base, int choice) noexcept nogil
    cdef int _new_choice(self, int vertex, bint exclusive) noexcept nogil
    cdef void _adopt(self, int parent, int child) noexcept nogil
    cdef void _offer(self, Candidate candidate) noexcept nogil
