from fluxion.pack.work cimport Work

# Place every minimum, or else nothing. If `work.steps` is then negative, the budget ran out.
cdef bint place_exhaustively(Work work) except -1
