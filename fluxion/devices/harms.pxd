from libc.stdint cimport uint64_t

from fluxion.devices.allocator cimport Allocator, Demand
from fluxion.pack.appraiser cimport Harm
from fluxion.pack.tables cimport Shape, Tables

ctypedef struct Known:
    uint64_t key
    Harm harm


cdef class Harms:
    cdef Allocator allocator
    cdef Known* known  # by a hash of the case

    # `demand` is NULL for a pod with no claims.
    cdef Harm of(self, Tables tables, const Shape* shape, Demand* demand, int node) noexcept nogil

    cdef uint64_t _case(self, Tables tables, const Shape* shape, const Demand* demand, int node) noexcept nogil
    cdef Harm _work_out(self, Tables tables, const Shape* shape, Demand* demand, int node) noexcept nogil
