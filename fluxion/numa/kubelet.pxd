from libc.stdint cimport int64_t

from fluxion.numa.admission cimport Machine, Pod

cdef enum:
    MAX_OUTCOMES = 16
    TOO_MANY = 17


cdef class MachineData:
    cdef Machine c


cdef class PodData:
    cdef Pod c


cdef int read_table(tuple table, int64_t* cells, int count) except -1
cdef tuple write_table(const int64_t* cells, int count)

cdef bint aligns(const Machine* machine, const Pod* pod) noexcept nogil

# Write the tables that kubelet may give the pod, the likeliest first, and unless `unlisted` is NULL the part of each
# that only init containers hold. Returns their number: 0 if kubelet may refuse, or TOO_MANY with only the first.
cdef int outcomes(
    const Machine* machine, const Pod* pod, const int64_t* free, int64_t* shares, int64_t* unlisted
) noexcept nogil

# Whether the pod is one container that kubelet puts in the lowest zone with room, on a node where that can fail.
cdef bint takes_one_zone(const Machine* machine, const Pod* pod) noexcept nogil

# At most how many such pods, up to `maximum`, would be admitted one after another.
cdef int count(const Machine* machine, const Pod* pod, const int64_t* free, int maximum) noexcept nogil
