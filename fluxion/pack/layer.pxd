# A layer keeps books beneath a node that sums cannot express: NUMA zones, devices, attached volumes.
#
# A demand is what one pod asks of the layer, interned by the layer. A ticket is what one pod was given.
# The search takes and gives back in stack order; seats are freed, suspended and resumed in any order.

cdef enum:
    NO_WAY = -1


cdef class Layer:
    cdef readonly object cause  # what a refusal blames

    # At most how many such pods (up to `maximum`) the node can take. The answer may be too high, since `take`
    # has the last word, but never too low. With `idle`, as if no ticket were out.
    cdef int room(self, int node, int demand, int maximum, bint idle) noexcept nogil

    # Serve the demand in its `choice`-th way, from 0, and return the ticket; NO_WAY when there are no more.
    # Ways that no other demand could tell apart count as one. The same books give the same ways.
    cdef int take(self, int node, int demand, int choice) noexcept nogil

    cdef void give_back(self, int ticket) noexcept nogil

    # Suppose that the pod were gone, and stop supposing so. `resume` cannot fail: it may overbook.
    cdef void suspend(self, int ticket) noexcept nogil
    cdef void resume(self, int ticket) noexcept nogil

    # Whether taking this demand on one node can change the room on another.
    cdef bint reaches_out(self, int demand) noexcept nogil
