# One search's state. A pod is placed by really opening its seat, and the trail is how that is undone.

from libc.stdint cimport int64_t, uint8_t

from fluxion.memory cimport Stack
from fluxion.pack.tables cimport MAX_LAYERS, Rule, Shape, Tables
from fluxion.pack.view cimport Cause

cdef enum:
    EVERYWHERE = -1

# Where pods may go. A scope from `narrow` owns its `nodes`.
ctypedef struct Scope:
    int64_t* nodes
    int size  # or EVERYWHERE

ctypedef struct Run:  # a range of `Work.numbers`
    int start, size

# The request tree in depth-first order, hardest sibling first. A part's subtree ends before `end`.
ctypedef struct Part:
    int parent, end
    int shape  # NONE but for a leaf
    int slot  # a leaf's place in the request as it was given
    int minimum, maximum  # pods
    int placed, skipped
    int required  # an index, or NONE
    int domain  # of `required`, once a pod is placed
    Run preferred  # indexes, narrowest first
    Run beside  # nodes
    uint8_t* vetoed  # by node, or NULL: a pod here would break a rule of reserved pods

ctypedef struct Move:
    int leaf, node, seat
    int choices[MAX_LAYERS]

cdef enum Order:
    TIGHTEST  # domains where all pods fit, tightest first; then the roomiest
    NEAREST  # the same, but after the domains that the gang is in


cdef class Work:
    cdef Tables tables
    cdef Part* parts
    cdef int n_parts
    cdef Stack numbers
    cdef Move* trail
    cdef int n_moves, trail_room

    cdef double now, end
    cdef int priority
    cdef bint is_estimate  # so reservations that are not firm count too
    cdef bint idle  # only asks whether the gang could ever fit: no reservations, and needed pods may yet come
    cdef bint unconfined  # required topology is ignored
    cdef bint fell_short  # a layer gave less than it had room for
    cdef long steps  # left of the budget

    cdef inline Shape* shape_of(self, int leaf) noexcept nogil:
        return self.tables.shape(self.parts[leaf].shape)

    # At most how many more pods of the leaf the node can take. Skew is left to `within_skew`.
    cdef int limit(self, int leaf, int node, Cause* cause) noexcept nogil
    cdef int count_at(self, const Rule* rule, int node) noexcept nogil
    cdef int base_of(self, const Rule* rule) noexcept nogil
    cdef bint within_skew(self, int leaf, int node) noexcept nogil

    cdef void push(self, int leaf, int node) noexcept nogil
    cdef bint serve(self, int layer, int choice) noexcept nogil
    cdef void unserve(self, int layer) noexcept nogil
    cdef bint take(self, int leaf, int node) noexcept nogil
    cdef void undo(self, int moves) noexcept nogil

    cdef Scope narrow(self, Scope scope, int index, int domain) noexcept nogil
    cdef void gather(self, int leaf, Scope scope, Stack* keys) noexcept nogil
    cdef int64_t* room_of(self, int part, Scope scope, int index, bint needed) noexcept nogil
    cdef void rank(self, int part, Scope scope, int index, int must, int want, Order order, Stack* keys) noexcept nogil
    cdef bint allows(self, int part, int domain) noexcept nogil


cdef inline Scope everywhere() noexcept nogil:
    return Scope(NULL, EVERYWHERE)


cdef inline int owed(const Part* part) noexcept nogil:
    return max(part.minimum - part.placed, 0)
