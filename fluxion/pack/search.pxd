from libc.stdint cimport int64_t

from fluxion.pack.layout cimport Layout
from fluxion.pack.work cimport Move

cdef class Plan:
    cdef readonly list nodes, after
    cdef readonly double at, closeness
    cdef list shapes  # by slot
    cdef Move* moves  # in the order of the search; `leaf` is the slot, and `seat` the place in it
    cdef int n_moves
    cdef int64_t changes  # `Tables.changes` when the plan was made

cdef bint place_minimum(Layout layout) except -1
cdef Plan find_plan(Layout layout, list levels, bint extras)
cdef object refusal(Layout layout, bint gave_up, object could_ever)
