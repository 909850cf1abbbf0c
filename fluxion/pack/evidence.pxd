from fluxion.pack.layout cimport Layout
from fluxion.pack.view cimport Cause
from fluxion.pack.work cimport Work

cdef object cause_name(Work work, int leaf, int node, Cause cause)

# An upper bound on the leaf's pods, were they alone in the request.
cdef long room_alone(Work work, int leaf) noexcept nogil

cdef object shortfall(Work work, int leaf, int wanted)
cdef long idle_room(Work work, int leaf) noexcept nogil
cdef tuple blame_topology(Layout layout)
