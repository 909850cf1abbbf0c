"""The base of all layers: one that has room for anything. See layer.pxd."""


cdef class Layer:
    cdef int room(self, int node, int demand, int maximum, bint idle) noexcept nogil:
        return maximum

    cdef int take(self, int node, int demand, int choice) noexcept nogil:
        return NO_WAY if choice else 0

    cdef void give_back(self, int ticket) noexcept nogil:
        pass

    cdef void suspend(self, int ticket) noexcept nogil:
        pass

    cdef void resume(self, int ticket) noexcept nogil:
        pass

    cdef bint reaches_out(self, int demand) noexcept nogil:
        return False
