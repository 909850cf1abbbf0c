# A spot is a vertex, renumbered breadth first so that siblings are neighbours. A vertex with two parents
# has a spot under each, and they share the timeline of the first, which is their home.

from libc.stdint cimport int64_t, uint8_t

from fluxion.store cimport Store

cdef enum:
    NONE = -1

ctypedef struct Span:  # one job's use of one spot
    int64_t start, end
    Span* next
    Span** back  # what points to it
    int spot
    bint held  # exclusively; else it is only an ancestor of something held

ctypedef struct Spot:
    int64_t size
    int64_t merit  # the policy's score, negated where high scores win: the lowest merit is the best
    Span* holds
    Span* touches
    int vertex, type, parent, home
    int first_child, children
    uint8_t up, is_node, has_twin

ctypedef struct Weight:  # for policies that stop early
    int64_t uniq_id
    int weight
    int countable, counted  # cores under a node, or nodes under anything else; and those now held


cdef class Atlas:
    cdef Store store
    cdef int size
    cdef Spot* spots
    cdef int* order  # each spot's children, in the order in which the policy visits them
    cdef int* places  # by spot: where it stands in `rankings` of its type
    cdef Weight* weights  # NULL unless the policy stops early
    cdef bint has_twins, high, cuts_worst_first, whole_nodes
    cdef dict rankings  # by type: an array of its spots, best first
    cdef object policy

    cdef int score(self) except -1
    cdef const int[:] ranking(self, int type)
    cdef int spot_of(self, int vertex) except -1
    cdef void book(self, Span* spans, int count, bint running) noexcept nogil
    cdef void unbook(self, Span* spans, int count, bint running) noexcept nogil


ctypedef struct Ranked:
    int64_t merit, tie
    int item

cdef inline bint goes_before(const Ranked* a, const Ranked* b) noexcept nogil:
    return a.merit < b.merit or (a.merit == b.merit and a.tie < b.tie)

cdef void sort_ranked(void* entries, int count, size_t width) noexcept nogil
