from libc.stdint cimport uint8_t

from fluxion.pack.tables cimport Shape, Tables

cdef enum:  # the bits of `Part.vetoed`
    BARS_RESERVED = 1
    IS_CLOSED = 2

ctypedef struct Asker:  # decides which reservations count
    double now, end
    int priority
    bint is_estimate


cdef class Reservations:
    cdef dict records  # by key: numbers in `Tables.reserved`
    cdef long made

    cdef long add(self, Tables tables, dict pods, double at, double end, int priority, bint firm) except -1
    cdef int remove(self, Tables tables, key) except -1
    cdef int remove_node(self, Tables tables, int node) except -1
    cdef list periods(self, Tables tables)
    cdef int veto(self, Tables tables, const Shape* shape, int priority, double end, uint8_t** vetoed) except -1


cdef int unreserved_room(Tables tables, const Shape* shape, int node, Asker asker, int room) noexcept nogil
