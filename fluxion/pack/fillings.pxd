# A filling is how many pods of each shape one node takes. A gang of few shapes fits if one filling of each node
# adds up to what it needs, so questions about thousands of pods become questions about a few numbers.

from fluxion.memory cimport Stack
from fluxion.pack.work cimport Scope, Work

cdef enum:
    MAX_SHAPES = 8

ctypedef struct Filling:
    int pods[MAX_SHAPES]


cdef class Fillings:
    cdef Work work
    cdef int n_shapes
    cdef int leaves[MAX_SHAPES]  # the first of each shape
    cdef Filling least, most  # of each shape, what the gang needs, and what can count towards `total`
    cdef int total

    cdef Stack nodes  # those with room for some pod
    cdef Stack starts  # by place in `nodes`, and one more: where the node's fillings lie in `at`
    cdef Filling* at  # none has fewer of every shape than another of its node
    cdef int size, allocated
    cdef bint complete  # no layer had a second way, so the nodes have no other fillings
    cdef long tries  # left

    cdef bint read_request(self) noexcept nogil
    cdef bint collect(self, Scope scope) noexcept nogil
    cdef bint suffices(self, const Filling* pods) noexcept nogil
    cdef int best(self, int place, const double* weights) noexcept nogil

    cdef inline double worth(self, int filling, const double* weights) noexcept nogil:
        cdef double worth = 0
        cdef int shape
        for shape in range(self.n_shapes):
            worth += weights[shape] * self.at[filling].pods[shape]
        return worth
