from fluxion.pack.work cimport Work

# Place from `must` to `want` more pods, every minimum among them, or else none.
cdef bint place_greedily(Work work, int must, int want) noexcept nogil
