from libc.stdint cimport int64_t

from fluxion.memory cimport Stack
from fluxion.walk.atlas cimport Atlas, Ranked, Span, Spot
from fluxion.walk.query cimport Ask, Asks, Query

ctypedef struct Candidate:  # begins as a Ranked does
    int64_t merit, tie
    int choice
    int ask
    int64_t size

ctypedef struct Choice:  # a vertex or a slot, with what was chosen beneath it
    int spot  # NONE for a slot
    bint exclusive
    int first, next

ctypedef struct Shortage:
    int ask, spot
    int64_t wanted, found


cdef class Walker:
    cdef Atlas atlas
    cdef Query query
    cdef Spot* spots
    cdef Ask* asks
    cdef int64_t now, start, end
    cdef bint idle, learning

    cdef Candidate* candidates  # a stack
    cdef Choice* choices  # choice 0 is the whole answer
    cdef int n_candidates, n_choices, candidate_room, choice_room
    cdef Stack tallies
    cdef Stack twins_met  # their homes
    cdef int* met_at  # by home: the spot at which this search met the vertex, or 0
    cdef int64_t ticks
    cdef int64_t soonest  # the first end among the jobs that were found in the way
    cdef Shortage shortage  # the deepest of the last

    cdef bint search(self, Query query, int64_t now, int64_t start, int64_t end, bint idle) noexcept nogil
    cdef Shortage explain(self) noexcept nogil

    cdef void _scan(self, int number) noexcept nogil
    cdef void _cull(self, Ask* ask, Ranked* worst) noexcept nogil
    cdef bint _is_reachable(self, int spot) noexcept nogil
    cdef void _learn(self, int spot, int before, int64_t soonest) noexcept nogil
    cdef void _visit_top(self, int spot) noexcept nogil
    cdef void _visit(self, int spot, Asks asks, bint exclusive, bint top) noexcept nogil
    cdef bint _met_its_twin(self, int spot) noexcept nogil
    cdef bint _is_available(self, int spot, bint exclusive) noexcept nogil
    cdef bint _is_clear(self, const Span* span) noexcept nogil
    cdef void _gather(self, int spot, Asks asks, int64_t runs, bint exclusive, bint top) noexcept nogil
    cdef void _form(self, int spot, int slot) noexcept nogil
    cdef int _sort_out(self, int base, int number, int64_t* supply) noexcept nogil
    cdef bint _choose(self, int spot, Asks asks, int base, int choice) noexcept nogil
    cdef int _new_choice(self, int spot, bint exclusive) noexcept nogil
    cdef void _adopt(self, int parent, int child) noexcept nogil
    cdef void _offer(self, Candidate candidate) noexcept nogil
