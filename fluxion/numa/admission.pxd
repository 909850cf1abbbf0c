# A node, a pod, and one admission of the pod in progress. A zone set is a bit mask.

from libc.stdint cimport int64_t, uint8_t

cdef extern from *:
    int popcount "__builtin_popcount"(unsigned int) noexcept nogil

cdef enum:
    NO_SET = 0
    MAX_FORKS = 64
    CPU = 1000  # amounts of CPU are in thousandths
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
    int cpu_row  # -1 if CPUs are not pinned
    int threads  # of a core; 0 if unknown
    bint whole_cores
    bint may_prefer_lowest  # with prefer-closest-numa-nodes unknown, both of these hold
    bint may_prefer_closest
    bint has_distances
    int64_t distances[MAX_ZONES * MAX_ZONES]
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


# The points at which kubelet's choice cannot be known, and the way taken at each. Way 0 is the likeliest.
cdef struct Forks:
    int met  # in this admission
    int decided  # before this admission
    int64_t taken[MAX_FORKS]
    int64_t ways[MAX_FORKS]


cdef struct Admission:
    const Machine* machine
    int64_t* free
    Forks* forks  # NULL to take the likeliest way everywhere
    int64_t asked[MAX_RESOURCES]  # by the step at hand, in the machine's rows
    int64_t reusable[MAX_CELLS]  # what the pod's init containers have left behind


cdef inline int64_t fork(Forks* forks, int64_t ways) noexcept nogil:
    """Which of so many ways this admission takes."""
    if forks == NULL or ways < 2 or forks.met == MAX_FORKS:
        return 0
    if forks.met >= forks.decided:
        forks.taken[forks.met] = 0
    forks.ways[forks.met] = ways
    forks.met += 1
    return forks.taken[forks.met - 1]


cdef inline bint turn(Forks* forks) noexcept nogil:
    """Take the next way at the last fork that has one. False once every path has been taken."""
    while forks.met and forks.taken[forks.met - 1] + 1 == forks.ways[forks.met - 1]:
        forks.met -= 1
    forks.decided, forks.met = forks.met, 0
    if forks.decided:
        forks.taken[forks.decided - 1] += 1
    return forks.decided > 0


cdef inline int64_t within(const int64_t* row, unsigned int zones) noexcept nogil:
    cdef int64_t amount = 0
    while zones:
        if zones & 1 and row[0] > 0:
            amount += row[0]
        zones >>= 1
        row += 1
    return amount
