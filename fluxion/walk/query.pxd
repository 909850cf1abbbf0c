from libc.stdint cimport int64_t, uint8_t

from fluxion.walk.graph cimport ResourceGraph, Ranked, Span

cdef enum:
    SLOT = -2  # as a type
    UNKNOWN_TYPE = -3
    BLOCK_BITS = 6
    RUN_BITS = 24  # of a tie, for the slots that one vertex forms

ctypedef struct Asks:  # sibling requests
    int first, count

ctypedef struct Ask:
    int type
    int exclusive  # 1, 0, or NONE where the request does not say
    int64_t minimum, maximum  # the ends of its series
    int64_t operand
    char operator  # 0 where the counts are listed in `values`
    int64_t* values
    int n_values
    Asks inner
    int slot  # among `inner`, or NONE
    # For a top-level ask that is scanned for:
    const int* ranking  # the vertices of its type, best first; NULL for a slot
    Ranked* sites  # for a slot, the vertices that form it, by the best merit that one formed there could have
    int n_ranked
    int64_t* blocks  # the least `not_before` in each block of either


cdef class Query:
    cdef ResourceGraph graph
    cdef Ask* asks
    cdef int n_asks
    cdef Asks top
    cdef list requests  # by ask
    cdef list rankings  # own what the asks point to
    cdef uint8_t* whole  # by type: such a vertex is held with all beneath it
    cdef uint8_t* barred  # by vertex, or NULL: the node breaks the constraint
    cdef int n_barred
    cdef bint skips_levels
    cdef object satisfiable  # None until known

    # What is learnt. A vertex that failed goes on failing until one of the jobs in its way ends, or is
    # cancelled, so each failure is paid for once, and a match costs about what it returns.
    cdef bint learns
    cdef int64_t* not_before  # by vertex
    cdef int learnt_below  # every vertex with a `not_before` is below this
    cdef int64_t since, duration  # what is learnt holds from this time on, and for jobs at least this long
    cdef bint depends_above  # some vertex failed for a job on one of its ancestors
    cdef int example  # a vertex that failed

    cdef int _compile(self, tuple requests, Asks* asks) except -1
    cdef bint can_form(self, int vertex, int slot) noexcept nogil
    cdef void forget(self) noexcept nogil
    cdef void reconsider(self, const Span* spans, int count) noexcept nogil


cdef int64_t largest_within(const Ask* ask, int64_t supply) noexcept nogil
