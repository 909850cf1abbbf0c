from fluxion.pack.work cimport Work

cdef class Subtree:
    cdef object request
    cdef readonly tuple hardness
    cdef int minimum, maximum, n_parts
    cdef int slot  # of a leaf
    cdef list children  # hardest first


cdef class Layout:
    cdef Work work
    cdef int slots
    cdef list keys  # by part: its required key, or None
    cdef list indexes  # kept from being dropped while the layout lives
    cdef dict minimums  # by shape
    cdef bint uniform  # the greedy strategy cannot miss a fit, unless a layer falls short

    cdef Subtree _weigh(self, request, int depth)
    cdef object _write(self, Subtree tree, int parent, int at_least)
    cdef int _index(self, key) except -1
