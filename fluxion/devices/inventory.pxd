# What there is to give out. A device lies in at most one slice, and a node reaches any number of slices:
# one of its own for local devices, and others that it shares.
#
# A column gives each device a number, 0 for "none": whether a selector matches it, or which value it has
# for an attribute. Two devices of one slice that agree in every column are twins: no demand can tell them
# apart. A site column gives a number to each node instead.

from libc.stdint cimport uint64_t

from fluxion.memory cimport Ints, Slab, ints_get, slab_at

cdef enum:
    NOWHERE = -1

ctypedef struct Device:
    uint64_t looks  # a hash of its values in all columns
    int slice
    int holders  # allocations in force; above 1 only while a preemptor waits, or by another allocator's fault
    int mentions  # allocations that list the device, in force or not

ctypedef struct Slice:
    Ints devices  # in the order in which they are tried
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
    cdef Slab devices, slices, columns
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

    cdef inline int value(self, int column, int index) noexcept nogil:
        return ints_get(&(<Column*>slab_at(&self.columns, column)).values, index)

    cdef Ints* reach(self, int node) noexcept nogil
    cdef bint reaches_device(self, int node, int device) noexcept nogil
    cdef bint selects_shared(self, int column) noexcept nogil
    cdef int _write(self, int column, int index, int value) except -1
