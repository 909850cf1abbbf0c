from fluxion.pack.rounding cimport Answer
from fluxion.pack.work cimport Work

# If the gang fits, its minimum is on the trail.
cdef Answer place_by_counting(Work work) except *
