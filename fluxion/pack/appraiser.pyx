"""The base of layers that weigh in on the choice of node. See appraiser.pxd."""


cdef class Appraiser(Layer):
    cdef bint appraises(self, int demand) noexcept nogil:
        return False

    cdef Harm harm(self, Tables tables, const Shape* shape, int demand, int node) noexcept nogil:
        return Harm(0, 0)
