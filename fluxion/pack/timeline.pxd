from libc.stdint cimport int64_t

from fluxion.pack.layout cimport Layout
from fluxion.pack.search cimport Plan
from fluxion.pack.tables cimport Tables
from fluxion.pack.work cimport Work

ctypedef struct Ending:
    double end
    int64_t serial
    int seat


cdef class Timeline:
    cdef Tables tables
    cdef Ending* endings  # of the seats that are not suspended, soonest first, then oldest first
    cdef int size
    cdef int passed  # this many seats are supposed to have ended
    cdef bint stale  # a seat has come, gone or changed its end since `catch_up`

    cdef int catch_up(self) except -1
    cdef void pass_to(self, int count) noexcept nogil
    cdef int ended_by(self, double moment) noexcept nogil
    cdef bint fits_idle(self, Layout layout) except -1
    cdef Plan earliest(self, Layout layout, list levels, list reserved, tuple closures)
    cdef bint _fits(self, Layout layout, int count, double start, double duration) except -1
    cdef int _fewest(self, Layout layout, int low, int high, double start, double duration) except -2


cdef int close_nodes(Work work, tuple closures, double start) except -1
