from libc.stdint cimport uint32_t, uint64_t

from fluxion.memory cimport Ints
from fluxion.devices.inventory cimport Inventory
from fluxion.devices.mix cimport Mix

cdef enum:
    ALL = -1
    ON_SITE = 0  # as a count
    NO_DEVICE = -1
    NOT_SHARED = -1
    MAX_PICKS = 32  # for one claim
    MAX_WAYS = 256  # for one pod on one node

cdef enum Outcome:
    EXHAUSTED
    FOUND
    GAVE_UP

# A demand, as model.py describes it, laid out flat. Ranges are half open.
ctypedef struct OptionSpec:
    int column
    int count
    bint admin
    uint32_t constraints  # one bit for each of its claim's
    int request, rank  # its indexes in the model

ctypedef struct ConstraintSpec:
    int column
    bint distinct

ctypedef struct ClaimSpec:
    int first_request, end_request
    ConstraintSpec constraints[32]
    int shared  # an allocation, or NOT_SHARED

ctypedef struct Demand:
    ClaimSpec* claims
    int n_claims
    OptionSpec* options
    int n_options
    Ints first_option  # by request, and one more
    Ints keeps  # allocations that the pod joins as they are
    bint plain  # counting alone says whether it can be served
    bint single  # no option is for several devices, which might overlap
    long serial  # unlike its number, never used again
    bint selects_shared
    long checked_at  # the inventory's revision when `selects_shared` was worked out
    long gave_up  # times

# What one claim was given.
ctypedef struct Picks:
    int count
    int devices[MAX_PICKS]
    int shares[MAX_PICKS]
    int options[MAX_PICKS]  # into the demand's options
    uint32_t admin  # one bit for each pick


cdef inline bint occupies(const Picks* picks, int index) noexcept nogil:
    return picks.devices[index] != NO_DEVICE and not picks.admin >> index & 1


cdef class Allocator:
    cdef Inventory inventory
    cdef Mix mix
    cdef Picks* picks  # by claim: the way at hand, and after FOUND the answer
    cdef Ints served  # by claim: set by the caller where another pod has filled the shared allocation
    cdef Ints candidates
    cdef int n_candidates
    cdef bint partial, any_card, any_shareable  # of the candidates
    cdef double* costs  # by candidate

    # The search at hand.
    cdef Demand* demand
    cdef int node, wanted, steps
    cdef bint idle
    cdef uint64_t effect_on_cards  # of the picks at hand
    cdef uint64_t seen[MAX_WAYS]
    cdef int n_seen

    cdef int make_room(self, int claims) except -1
    cdef int at_most(self, Demand* demand, int node, int maximum, bint idle) noexcept nogil
    cdef Outcome find(self, Demand* demand, int node, int choice, bint idle) noexcept nogil
    cdef void hold_picks(self, int step) noexcept nogil

    cdef int _by_total(self, int maximum) noexcept nogil
    cdef bint _gather(self, Demand* demand, int node, bint idle) noexcept nogil
    cdef void _rank(self) noexcept nogil
    cdef Outcome _search(self, int choice) noexcept nogil
    cdef Outcome _claim(self, int claim) noexcept nogil
    cdef Outcome _request(self, int claim, int request) noexcept nogil
    cdef Outcome _all(self, int claim, int request, int option) noexcept nogil
    cdef Outcome _some(self, int claim, int request, int option, int start, int left) noexcept nogil
    cdef Outcome _complete(self) noexcept nogil
    cdef void _push(self, int claim, int option, int device) noexcept nogil
    cdef void _pop_to(self, int claim, int count) noexcept nogil
    cdef void _hold(self, Picks* picks, int index, int step) noexcept nogil
    cdef uint64_t _mark(self, int card) noexcept nogil
    cdef bint _enough(self, int claim, int option, int start, int left) noexcept nogil
    cdef bint _usable(self, int claim, int option, int device) noexcept nogil
    cdef bint _has_earlier_twin(self, int claim, int position) noexcept nogil
    cdef bint _has_earlier_twin_card(self, int claim, int position) noexcept nogil
    cdef bint _touches(self, int claim, int card) noexcept nogil
