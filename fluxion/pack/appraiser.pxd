# A layer that also says how much harm a pod would do on a node. Views prefer the nodes where that is least.

from fluxion.pack.layer cimport Layer
from fluxion.pack.tables cimport Shape, Tables

cdef enum:
    MAX_BROKEN = 3

ctypedef struct Harm:
    int broken  # devices that were untouched, and one more if it takes all of one that could have been divided
    double stranded  # how much more is then free and of no use to the pods to come, in devices; it may be negative


cdef class Appraiser(Layer):
    # `demand` is the shape's on this layer, or NONE: a pod that asks for no device still takes the CPUs beside one.
    # Whoever changes an answer, other than by a ticket on that node, must touch the book.
    cdef bint appraises(self, int demand) noexcept nogil
    cdef Harm harm(self, Tables tables, const Shape* shape, int demand, int node) noexcept nogil


# The layer that has a say in where the shape's pods go, or NONE.
cdef int appraising_layer(Tables tables, const Shape* shape) noexcept nogil

# Whether the shape's pods ask anything of an appraiser.
cdef bint asks_for_devices(Tables tables, const Shape* shape) noexcept nogil
