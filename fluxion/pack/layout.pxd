from fluxion.pack.work cimport Work

cdef class Layout:
    cdef Work work
    cdef int slots
    cdef list keys  # by part: its required key, or None
    cdef list indexes  # kept from being dropped while the layout lives
    cdef dict floors  # by shape
    cdef bint uniform  # the greedy strategy cannot miss a fit, unless a layer falls short

    cdef tuple _weigh(self, request, int depth)
    cdef object _write(self, tuple weighed, int parent, int at_least)
    cdef int _index(self, key) except -1
    cdef int _veto(self, reservations) except -1
