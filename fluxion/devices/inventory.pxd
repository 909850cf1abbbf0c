# What there is to give out. A device lies in at most one slice, and a node reaches any number of slices:
# one of its own for local devices, and others that it shares.
#
# A column gives each device a number, 0 for "none": whether a selector matches it, or which value it has
# for an attribute. Two devices of one slice that agree in every column are twins: no demand can tell them
# apart. A site column gives a number to each node instead.
#
# A card is hardware that can be divided: partitions that draw on common counters, or one shareable device. A share
# takes amounts of a device's capacities. Two cards in the same state are twins too.
#
# What is in use is kept twice, and indexed by `idle`: the real books, and empty ones for a search that supposes
# nothing taken. A search holds what it picks, and lets go before it returns.

from libc.stdint cimport int64_t, uint64_t

from fluxion.memory cimport Ints, Slab, ints_get, slab_at

cdef enum:
    NOWHERE = -1
    WHOLE = 0  # as a share
    STALE = -1

ctypedef struct Stock:  # a counter or a capacity
    int name
    int64_t size
    int64_t used[2]

ctypedef struct Stocks:
    Stock* at
    int size

ctypedef struct Draw:
    int name  # of a capacity, or the index of a counter
    int64_t amount

ctypedef struct Draws:
    Draw* at
    int size

ctypedef struct Share:
    Draws draws
    int mentions  # by allocations

ctypedef struct Device:
    uint64_t looks  # a hash of its values in all columns
    int slice
    int holders[2]  # allocations in force; too many only while a preemptor waits, or by another allocator's fault
    int sharers[2]  # those of them that hold a share
    int mentions  # allocations that list the device, in force or not
    int card, ordinal  # NOWHERE for a plain device; its place among the card's
    bint shareable
    Draws draws  # on its card's counters, while it has holders
    Stocks capacities  # they outlast the card, as shares do

ctypedef struct Card:
    Ints devices
    Stocks counters
    bint wide  # taking one of its devices can change the room on another node
    int holders  # in the real books
    uint64_t form  # a hash of its counters and pieces
    uint64_t state  # a hash of its form, its devices' looks, and what is held
    uint64_t home  # a hash of its devices' slices
    int state_in  # the books that `state` is of, or STALE

ctypedef struct Slice:
    Ints devices  # in the order in which they are tried
    Ints cards  # of those devices, unless they are wide
    int reached_by  # nodes
    bint partial  # some of its devices are not known, so ALL cannot be served

ctypedef struct Column:
    Ints values
    bint of_sites


cdef inline uint64_t scramble(uint64_t bits) noexcept nogil:
    bits = (bits ^ (bits >> 31)) * 0x9E3779B97F4A7C15ULL
    bits = (bits ^ (bits >> 29)) * 0xD6E8FEB86659FD93ULL
    return bits ^ (bits >> 32)


cdef class Inventory:
    cdef Slab devices, slices, columns, cards, shares
    cdef Slab reaches  # of Ints: the slices of a node
    cdef Ints reach_of  # by node: 1 + its number in `reaches`
    cdef Ints no_slices
    cdef long revision

    cdef inline Device* device(self, int number) noexcept nogil:
        return <Device*>slab_at(&self.devices, number)

    cdef inline Slice* slice(self, int number) noexcept nogil:
        return <Slice*>slab_at(&self.slices, number)

    cdef inline Column* column(self, int number) noexcept nogil:
        return <Column*>slab_at(&self.columns, number)

    cdef inline Card* card(self, int number) noexcept nogil:
        return <Card*>slab_at(&self.cards, number)

    cdef inline Share* share(self, int number) noexcept nogil:
        return <Share*>slab_at(&self.shares, number)

    cdef inline int value(self, int column, int index) noexcept nogil:
        return ints_get(&(<Column*>slab_at(&self.columns, column)).values, index)

    cdef inline int share_in(self, int column, int device) noexcept nogil:
        """Only for a device that the column selects."""
        return self.value(column, device) - 1 if self.device(device).shareable else WHOLE

    # How many more such shares the device can give, up to `limit`.
    cdef int times(self, int device, int share, int limit, bint idle) noexcept nogil
    cdef void hold(self, int device, int share, int step, bint idle) noexcept nogil
    cdef bint overdrawn(self, int device) noexcept nogil
    cdef uint64_t state_of(self, int card, bint idle) noexcept nogil

    cdef Ints* reach(self, int node) noexcept nogil
    cdef bint reaches_device(self, int node, int device) noexcept nogil
    cdef bint selects_shared(self, int column) noexcept nogil
    cdef int _write(self, int column, int index, int value) except -1
    cdef void _draw(self, Device* device, int step, bint idle) noexcept nogil
    cdef void _changed(self, int device) noexcept nogil
