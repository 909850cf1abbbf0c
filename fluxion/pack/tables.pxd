# The books of a PoolBook, as flat arrays. A node is its vertex number; all else is a record in a slab.
#
# Every change to a node is noted in a journal, from which views (view.pxd) catch up when they are next used.

from cpython.object cimport PyObject
from libc.stdint cimport int64_t

from fluxion.memory cimport Ints, Slab, Stack, ints_get, slab_at
from fluxion.store cimport Store

cdef enum:
    NONE = -1
    MAX_LAYERS = 6
    MAX_ROOM = 1 << 20  # pods on one node
    JOURNAL = 1 << 14
    KEPT_SUMS = 4

cdef enum:  # model.Bound
    AT_MOST, NEEDS, SKEW, PREFER

ctypedef struct Node:
    bint present
    int first_seat, first_reservation

ctypedef struct Pool:  # one resource, on every node
    int64_t* capacity  # by node; both are NULL until some node has or uses the resource
    int64_t* used
    int64_t largest

# A filter whose fallback refuses has entries only for its `listed` nodes. Any other has them by node.
ctypedef struct NodeFilter:
    Ints listed  # ascending
    Ints verdicts  # by entry: 0 for `fallback`, else 1 + a cause
    Ints scores
    int fallback  # a cause; 0 admits
    bint in_use
    long edition

ctypedef struct Index:  # the nodes, partitioned by one label
    int domains
    int* domain_of  # by node; NONE without the label
    int* starts  # by domain, and one more: where its nodes lie in `members`
    int64_t* members
    bint singletons  # no domain has two nodes
    long edition  # unique among indexes; 0 while the index must be rebuilt
    int users

ctypedef struct Counter:
    int index, among
    int* counts  # by domain; NONE for one that takes no part
    int total, domains  # of those that take part
    int lowest  # NONE when it must be worked out again
    long index_edition, among_edition  # `counts` is kept up only while these are current

ctypedef struct Amount:
    int pool
    int64_t amount

ctypedef struct Rule:
    int counter, bound, limit, min_domains
    bint may_go_first
    bint own_mark  # the shape counts in this counter

ctypedef struct Sums:
    int index
    long edition
    int64_t* by_domain

ctypedef struct View:
    int width  # a power of two; 0 while the shape has no view
    bint narrow  # it has places only for `nodes`; otherwise a node's place is its number
    Ints nodes  # those that `filter` listed at `edition`
    int filter
    long edition
    int* rooms  # by place
    int64_t* tree  # the key of place p is at width + p, and every other entry is the larger of its children
    int64_t total
    int64_t seen  # of the journal
    int remote  # a bit for each layer whose room was asked as if idle
    Sums sums[KEPT_SUMS]
    int next_sums

ctypedef struct Shape:
    Amount* amounts
    Rule* rules
    int n_amounts, n_rules
    Ints filters, marks
    int demands[MAX_LAYERS]
    bint layered, spread
    int users  # its creator, seats and reservations
    View view

ctypedef struct Seat:
    double end
    int64_t serial
    int node, shape, previous, next
    int priority, suspensions
    Ints marks
    int tickets[MAX_LAYERS]

ctypedef struct Reservation:  # for pods of one shape on one node
    double at, end
    int node, shape, pods, priority, next
    bint firm, aside


cdef class Tables:
    cdef Store store
    cdef int span  # the length of every array by node
    cdef Node* nodes
    cdef Slab pools, filters, indexes, counters, shapes, seats, reserved
    cdef Stack offered  # the pools that have arrays
    cdef PyObject* layers[MAX_LAYERS]  # owned by `layer_list`
    cdef int journal[JOURNAL]
    cdef int64_t changes  # entries ever written to the journal
    cdef int64_t serials
    cdef long editions  # the last edition given out
    cdef long idle_edition  # new whenever what an idle cluster could hold may have changed

    cdef list layer_list, pool_names
    cdef dict pool_numbers, index_numbers
    cdef dict index_values  # by index: each domain's label value
    cdef dict filter_causes, rule_causes  # by filter, and by shape

    cdef inline Pool* pool(self, int number) noexcept nogil:
        return <Pool*>slab_at(&self.pools, number)

    cdef inline NodeFilter* filter(self, int number) noexcept nogil:
        return <NodeFilter*>slab_at(&self.filters, number)

    cdef inline Index* index(self, int number) noexcept nogil:
        return <Index*>slab_at(&self.indexes, number)

    cdef inline Counter* counter(self, int number) noexcept nogil:
        return <Counter*>slab_at(&self.counters, number)

    cdef inline Shape* shape(self, int number) noexcept nogil:
        return <Shape*>slab_at(&self.shapes, number)

    cdef inline Seat* seat_at(self, int number) noexcept nogil:
        return <Seat*>slab_at(&self.seats, number)

    cdef inline Reservation* reservation(self, int number) noexcept nogil:
        return <Reservation*>slab_at(&self.reserved, number)

    cdef inline void note(self, int node) noexcept nogil:
        self.journal[self.changes & (JOURNAL - 1)] = node
        self.changes += 1

    cdef int cover(self, int node) except -1
    cdef int pool_of(self, str name) except -1
    cdef void offer(self, int pool) noexcept nogil
    cdef int index_of(self, object key) except -1
    cdef int refresh_counter(self, int number) except -1
    cdef int lowest(self, Counter* counter) noexcept nogil
    cdef void count(self, int counter, int node, int step) noexcept nogil
    cdef int open_seat(self, int node, int shape, double end, int priority) noexcept nogil
    cdef void close_seat(self, int number) noexcept nogil
    cdef void charge(self, Seat* seat, int sign) noexcept nogil
    cdef void suspend_seat(self, int number, int step) noexcept nogil
    cdef void forget_shape(self, int number) noexcept nogil


cdef inline int count_below(const Ints* ascending, int value) noexcept nogil:
    cdef int middle, low = 0, high = ascending.size
    while low < high:
        middle = (low + high) >> 1
        if ascending.at[middle] < value:
            low = middle + 1
        else:
            high = middle
    return low


cdef inline int place_among(const Ints* ascending, int value) noexcept nogil:
    cdef int place = count_below(ascending, value)
    return place if place < ascending.size and ascending.at[place] == value else NONE


cdef inline int entry_of(const NodeFilter* filter, int node) noexcept nogil:
    return place_among(&filter.listed, node) if filter.fallback else node


cdef inline int verdict_of(const NodeFilter* filter, int node) noexcept nogil:
    cdef int entry = entry_of(filter, node)
    cdef int own = 0 if entry == NONE else ints_get(&filter.verdicts, entry)
    return own - 1 if own else filter.fallback


cdef inline int score_of(const NodeFilter* filter, int node) noexcept nogil:
    cdef int entry = entry_of(filter, node) if filter.scores.size else NONE
    return 0 if entry == NONE else ints_get(&filter.scores, entry)


cdef inline int64_t capacity_of(const Pool* pool, int node) noexcept nogil:
    return pool.capacity[node] if pool.capacity != NULL else 0


cdef inline int64_t free_of(const Pool* pool, int node) noexcept nogil:
    return pool.capacity[node] - pool.used[node] if pool.capacity != NULL else 0


cdef inline bint includes(const Ints* ints, int value) noexcept nogil:
    cdef int place
    for place in range(ints.size):
        if ints.at[place] == value:
            return True
    return False


cdef void drop_view(View* view) noexcept nogil
cdef void free_filter(NodeFilter* filter) noexcept nogil

# Whether that changed anything. `verdict` is a cause, as `verdict_of` gives it.
cdef bint set_verdict(NodeFilter* filter, int node, int verdict, int score) except -1
