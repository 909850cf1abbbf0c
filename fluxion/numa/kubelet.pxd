from libc.stdint cimport int64_t, uint8_t

cdef enum:
    # As in model.py.
    MAX_ZONES = 16
    MAX_RESOURCES = 32
    MAX_CELLS = 544  # (MAX_RESOURCES + 2) * MAX_ZONES
    NO_POLICY = 0
    BEST_EFFORT = 1
    RESTRICTED = 2
    SINGLE_NUMA_NODE = 3


# A resource is known by the hash of its name, so machines and pods share no dictionary that could only grow.

cdef struct Machine:
    int policy
    bint pod_scope
    int zones
    int resources
    int cells  # of a table, with its two rows of memory groups
    Py_hash_t names[MAX_RESOURCES]
    uint8_t is_memory[MAX_RESOURCES]
    int64_t* whole  # what decides how few zones a request should need
    int64_t* allocatable


cdef struct Pod:
    int resources
    int steps
    Py_hash_t* names
    int64_t* amounts  # a row for the pod's peak, then one for each step
    uint8_t* passing  # by step


cdef class MachineData:
    cdef Machine c


cdef class PodData:
    cdef Pod c


cdef int read_table(tuple table, int64_t* cells, int count) except -1
cdef tuple write_table(const int64_t* cells, int count)

cdef bint aligns(const Machine* machine, const Pod* pod) noexcept nogil

# Take the pod's share out of `free`. After a refusal, `free` is meaningless.
cdef bint admit(const Machine* machine, const Pod* pod, int64_t* free) noexcept nogil

# How many such pods, up to `maximum`, would be admitted one after another.
cdef int count(const Machine* machine, const Pod* pod, const int64_t* free, int maximum) noexcept nogil
