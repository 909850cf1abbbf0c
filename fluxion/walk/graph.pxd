# The store's vertices, renumbered breadth first so that siblings are neighbours. A stored vertex with two
# parents appears under each parent. These twins share the timeline of the first twin, which is their home.

from libc.stdint cimport int64_t, uint8_t

from fluxion.store cimport Store

cdef enum:
    NONE = -1

ctypedef struct Span:  # one job's use of one vertex
    int64_t start, end
    Span* next
    Span** back  # what points to this span
    int vertex
    bint held  # exclusively; else the vertex is only an ancestor of something held

ctypedef struct Vertex:
    int64_t size
    int64_t merit  # the policy's score, negated where high scores win: the lowest merit is the best
    Span* holds
    Span* touches
    int stored  # its number in the store
    int type, parent, home
    int first_child, children
    uint8_t up, is_node, has_twin

ctypedef struct Weight:  # for policies that stop early
    int64_t uniq_id
    int weight
    int countable, counted  # cores under a node, or nodes under anything else; and those now held


cdef class ResourceGraph:
    cdef Store store
    cdef int size
    cdef Vertex* vertices
    cdef int* order  # each vertex's children, in the order in which the policy visits them
    cdef int* places  # by vertex: where it stands in `rankings` of its type
    cdef Weight* weights  # NULL unless the policy stops early
    cdef bint has_twins, high, cuts_worst_first, whole_nodes
    cdef dict rankings  # by type: an array of its vertices, best first
    cdef object policy

    cdef int score(self) except -1
    cdef const int[:] ranking(self, int type)
    cdef int vertex_of(self, int stored) except -1
    cdef void book(self, Span* spans, int count, bint running) noexcept nogil
    cdef void unbook(self, Span* spans, int count, bint running) noexcept nogil


ctypedef struct Ranked:
    int64_t merit, tie
    int item

cdef inline bint goes_before(const Ranked* a, const Ranked* b) noexcept nogil:
    return a.merit < b.merit or (a.merit == b.merit and a.tie < b.tie)

cdef void sort_ranked(void* entries, int count, size_t width) noexcept nogil
