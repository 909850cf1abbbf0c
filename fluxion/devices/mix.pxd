# Fragmentation gradient descent (Weng et al., USENIX ATC '23).
#
# What is left of a card is usable by a pod that fits on the card and on its node. Weighted by how often each kind
# of pod comes, that is one number for a card or a node, and the best place for a pod is where it falls least.

from libc.stdint cimport uint64_t

from fluxion.devices.inventory cimport Inventory
from fluxion.pack.tables cimport Shape, Tables

cdef enum:
    MAX_ASKS = 64  # one bit each
    MAX_KINDS = 128
    KEPT_OUTLOOKS = 1 << 13

ctypedef struct Ask:  # what several kinds of pod want of devices
    int column, count
    double weight

ctypedef struct Kind:
    int ask, shape
    double weight

ctypedef struct Outlook:  # of any card in one state
    uint64_t state
    uint64_t serves  # a bit for each ask
    double left, usable  # as parts of the card
    int free_devices

ctypedef struct Prospect:  # of a node
    double left, usable  # in cards


cdef class Mix:
    cdef Inventory inventory
    cdef Ask asks[MAX_ASKS]
    cdef Kind kinds[MAX_KINDS]
    cdef int n_asks, n_kinds
    cdef uint64_t edition
    cdef Outlook* outlooks  # by a hash of the state

    cdef int replace(self, list wants) except -1

    # Lower is better. In order: a card in use, part of an untouched card, a plain device, all of an untouched card.
    cdef double cost(self, int device, int share) noexcept nogil

    # Whether the card of this device, which is held, has nothing more to give.
    cdef bint is_spent(self, int device) noexcept nogil

    # With a pod of the shape on the node, unless that is NULL. The pod's devices are the caller's to hold.
    cdef Prospect prospect(self, Tables tables, int node, const Shape* shape) noexcept nogil

    cdef Outlook _outlook(self, int card) noexcept nogil
