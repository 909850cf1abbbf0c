"""Kubelet's topology manager, as a function from what is free to what a pod takes.

Kubelet decides once for each container, or once for the pod, and never goes back on a decision:

1. Each resource prefers the zone sets of its *width*: the fewest zones that would do on an empty node.
   Memory and hugepages have one width between them.
2. If all widths agree, the lowest (or closest) set of that width with enough free wins. Otherwise the strict
   policies refuse, and best-effort compromises.
3. The amounts are drawn from that set, as managers.pyx says.

Some choices cannot be known from outside. Under the strict policies each is a fork, and the admission is run once
for every path through the forks.

Kubelet gets there by crossing every resource's list of all 2^zones sets. Only sets of one width can win, so
we try only those.
"""

from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.stdint cimport uint8_t
from libc.string cimport memcmp, memcpy, memset

from fluxion.numa.admission cimport (
    BEST_EFFORT, MAX_CELLS, MAX_RESOURCES, MAX_ZONES, NO_POLICY, NO_SET, RESTRICTED, SINGLE_NUMA_NODE, Admission,
    Forks, fork, popcount, turn, within,
)
from fluxion.numa.managers cimport draw_row, has_whole_cores

from functools import lru_cache

from fluxion.numa.model import MAX_AMOUNT, Share, is_memory

cdef enum:
    COMPROMISE_STEPS = 20000
    MAX_PATHS = 256


cdef void* allocate(size_t count, size_t size) except NULL:
    cdef void* block = PyMem_Calloc(count + 1, size)
    if block == NULL:
        raise MemoryError
    return block


cdef class MachineData:
    def __cinit__(self, topology):
        if not 0 < len(topology.zones) <= MAX_ZONES or len(topology.resources) > MAX_RESOURCES:
            raise ValueError(f"a node may have 1 to {MAX_ZONES} zones, with up to {MAX_RESOURCES} resources")
        cdef Machine* machine = &self.c
        cdef int row, zones = len(topology.zones)
        machine.policy = topology.policy
        machine.pod_scope = topology.pod_scope
        machine.zones = zones
        machine.resources = len(topology.resources)
        machine.cells = (machine.resources + 2) * zones
        machine.cpu_row = topology.resources.index("cpu") if "cpu" in topology.resources else -1
        machine.threads = topology.threads
        machine.whole_cores = bool(topology.whole_cores) and machine.threads > 1 and machine.cpu_row >= 0
        machine.may_prefer_lowest = topology.prefers_closest is not True
        machine.may_prefer_closest = topology.prefers_closest is not False
        machine.has_distances = bool(topology.distances)
        if machine.has_distances:
            read_table(topology.distances, machine.distances, zones * zones)
        machine.whole = <int64_t*>allocate(2 * machine.cells, sizeof(int64_t))
        machine.allocatable = machine.whole + machine.cells
        read_table(topology.capacity, machine.whole, machine.cells)
        read_table(topology.allocatable, machine.allocatable, machine.cells)
        for row, name in enumerate(topology.resources):
            machine.names[row] = hash(name)
            machine.is_memory[row] = is_memory(name)
            if machine.is_memory[row]:  # reserved CPUs count towards a width; reserved memory does not
                memcpy(machine.whole + row * zones, machine.allocatable + row * zones, zones * sizeof(int64_t))

    def __dealloc__(self):
        PyMem_Free(self.c.whole)


cdef class PodData:
    def __cinit__(self, demand):
        cdef Pod* pod = &self.c
        cdef int column, step
        peak = demand.peak()
        rows = [peak, *[dict(each.amounts) for each in demand.steps]]
        pod.resources = len(peak)
        pod.steps = len(demand.steps)
        pod.names = <Py_hash_t*>allocate(pod.resources, sizeof(Py_hash_t))
        pod.amounts = <int64_t*>allocate(len(rows) * len(peak), sizeof(int64_t))
        pod.passing = <uint8_t*>allocate(pod.steps, sizeof(uint8_t))
        for column, name in enumerate(peak):
            pod.names[column] = hash(name)
            for step, row in enumerate(rows):
                pod.amounts[step * pod.resources + column] = min(max(row.get(name, 0), 0), MAX_AMOUNT)
        for step, each in enumerate(demand.steps):
            pod.passing[step] = each.passing

    def __dealloc__(self):
        PyMem_Free(self.c.names)
        PyMem_Free(self.c.amounts)
        PyMem_Free(self.c.passing)


machine_data = lru_cache(maxsize=1024)(MachineData)
pod_data = lru_cache(maxsize=1024)(PodData)


def predict(topology, demand, tuple free not None):
    cdef MachineData machine = machine_data(topology)
    cdef PodData pod = pod_data(demand)
    cdef int64_t before[MAX_CELLS]
    cdef int64_t shares[MAX_OUTCOMES * MAX_CELLS]
    cdef int64_t unlisted[MAX_OUTCOMES * MAX_CELLS]
    cdef int at, found, cells = machine.c.cells
    read_table(free, before, cells)
    found = outcomes(&machine.c, &pod.c, before, shares, unlisted)
    return [
        Share(write_table(shares + at * cells, cells), write_table(unlisted + at * cells, cells))
        for at in range(1 if found == TOO_MANY else found)
    ], found != TOO_MANY


cdef int read_table(tuple table, int64_t* cells, int count) except -1:
    cdef int cell
    if table is None or len(table) != count:
        raise ValueError(f"a table of this node has {count} cells")
    for cell in range(count):
        cells[cell] = table[cell]
    return 0


cdef tuple write_table(const int64_t* cells, int count):
    return tuple([cells[cell] for cell in range(count)])


cdef bint project(const Machine* machine, const Pod* pod, int line, int64_t* asked) noexcept nogil:
    """One line of the pod's amounts, in the machine's rows. False if that leaves nothing."""
    cdef int row, column
    cdef bint some = False
    for row in range(machine.resources):
        asked[row] = 0
        for column in range(pod.resources):
            if pod.names[column] == machine.names[row]:
                asked[row] = pod.amounts[line * pod.resources + column]
                some |= asked[row] > 0
    return some


cdef bint aligns(const Machine* machine, const Pod* pod) noexcept nogil:
    cdef int64_t asked[MAX_RESOURCES]
    return project(machine, pod, 0, asked)


cdef bint takes_one_zone(const Machine* machine, const Pod* pod) noexcept nogil:
    cdef Admission state
    state.machine = machine
    if machine.policy < RESTRICTED or pod.steps > 1 or not project(machine, pod, 0, state.asked):
        return False
    return agreed_width(&state) == 1


cdef int outcomes(
    const Machine* machine, const Pod* pod, const int64_t* free, int64_t* shares, int64_t* unlisted
) noexcept nogil:
    cdef Admission state
    cdef Forks forks
    cdef int64_t left[MAX_CELLS]
    cdef size_t size = machine.cells * sizeof(int64_t)
    cdef int cell, known, found = 0
    forks.met = forks.decided = 0
    state.machine, state.free = machine, left
    state.forks = &forks if machine.policy >= RESTRICTED else NULL
    for _ in range(MAX_PATHS):
        memcpy(left, free, size)
        if not admit(&state, pod):
            return 0
        for cell in range(machine.cells):
            left[cell] = free[cell] - left[cell]
        known = 0
        while known < found and memcmp(shares + known * machine.cells, left, size):
            known += 1
        if known == MAX_OUTCOMES:
            break
        if known == found:
            memcpy(shares + found * machine.cells, left, size)
            if unlisted != NULL:
                memset(state.reusable + machine.resources * machine.zones, 0, 2 * machine.zones * sizeof(int64_t))
                memcpy(unlisted + found * machine.cells, state.reusable, size)
            found += 1
        if not turn(&forks):
            return found
    return TOO_MANY


cdef bint admit(Admission* state, const Pod* pod) noexcept nogil:
    """Take the pod's share out of what is free. After a refusal, what is free is meaningless."""
    cdef const Machine* machine = state.machine
    cdef unsigned int zones = NO_SET
    cdef int step
    memset(state.reusable, 0, machine.cells * sizeof(int64_t))
    if machine.pod_scope and project(machine, pod, 0, state.asked):
        zones = decide(state)
    for step in range(pod.steps):
        if not project(machine, pod, step + 1, state.asked):
            continue
        if not machine.pod_scope:
            zones = decide(state)
        if zones == NO_SET or not has_whole_cores(state):
            return False
        draw(state, zones, pod.passing[step])
    return True


cdef int count(const Machine* machine, const Pod* pod, const int64_t* free, int maximum) noexcept nogil:
    cdef int64_t asked[MAX_RESOURCES]
    cdef int64_t left[MAX_CELLS]
    cdef int64_t here, pods = 0
    cdef int zone, row
    cdef Admission state
    if (machine.policy < RESTRICTED and not machine.whole_cores) or not project(machine, pod, 0, asked):
        return maximum
    if machine.policy == SINGLE_NUMA_NODE and (machine.pod_scope or pod.steps == 1) and not machine.whole_cores:
        for zone in range(machine.zones):  # the usual case: each zone fills by itself
            here = maximum
            for row in range(machine.resources):
                if asked[row]:
                    here = min(here, max(free[row * machine.zones + zone], 0) // asked[row])
            pods += here
        return <int>min(pods, maximum)
    memcpy(left, free, machine.cells * sizeof(int64_t))
    state.machine, state.free, state.forks = machine, left, NULL
    while pods < maximum and admit(&state, pod):
        pods += 1
    return <int>pods


# Choosing a set


cdef inline unsigned int next_set(unsigned int zones) noexcept nogil:
    """The next higher set of as many zones."""
    cdef unsigned int lowest = zones & -zones
    cdef unsigned int carried = zones + lowest
    return carried | (((zones ^ carried) // lowest) >> 2)


cdef inline bint alike(const Machine* machine, int row, int other) noexcept nogil:
    return row == other or (machine.is_memory[row] and machine.is_memory[other])


cdef bint could_serve(const Admission* state, int row, unsigned int zones) noexcept nogil:
    """Whether the set would do for this resource on an empty node."""
    cdef const Machine* machine = state.machine
    cdef int other
    for other in range(machine.resources):
        if alike(machine, row, other):
            if within(machine.whole + other * machine.zones, zones) < state.asked[other]:
                return False
    return True


cdef bint serves(const Admission* state, int row, unsigned int zones) noexcept nogil:
    """Whether the set will do for this resource now."""
    cdef const Machine* machine = state.machine
    cdef const int64_t* groups = state.free + machine.resources * machine.zones
    cdef int other, zone, start
    for zone in range(machine.zones):
        if not machine.is_memory[row]:
            if state.reusable[row * machine.zones + zone] and not zones >> zone & 1:
                return False
        elif zones >> zone & 1 and groups[machine.zones + zone] != groups[zone] * zones:
            return False  # the zone's memory belongs to another set
    for other in range(machine.resources):
        start = other * machine.zones
        if alike(machine, row, other):
            if within(state.free + start, zones) + within(state.reusable + start, zones) < state.asked[other]:
                return False
    return True


cdef unsigned int narrowest(const Admission* state, int row, bint idle, unsigned int around) noexcept nogil:
    """The narrowest, then lowest, set that contains `around` and does for this resource."""
    cdef unsigned int zones
    cdef int width
    for width in range(1, state.machine.zones + 1):
        zones = (1u << width) - 1
        while zones < 1u << state.machine.zones:
            if zones & around == around:
                if could_serve(state, row, zones) if idle else serves(state, row, zones):
                    return zones
            zones = next_set(zones)
    return NO_SET


cdef int agreed_width(const Admission* state) noexcept nogil:
    """0 if the resources prefer different widths."""
    cdef int row, width, agreed = 0
    if state.machine.policy == SINGLE_NUMA_NODE:
        return 1
    for row in range(state.machine.resources):
        if state.asked[row]:
            width = popcount(narrowest(state, row, True, NO_SET))
            if width == 0 or (agreed and width != agreed):
                return 0
            agreed = width
    return agreed


cdef bint serves_all(const Admission* state, unsigned int zones) noexcept nogil:
    cdef int row
    for row in range(state.machine.resources):
        if state.asked[row] and not serves(state, row, zones):
            return False
    return True


cdef unsigned int decide(const Admission* state) noexcept nogil:
    cdef unsigned int every = (1u << state.machine.zones) - 1
    cdef unsigned int zones
    if state.machine.policy == NO_POLICY:
        return every
    zones = next_serving(state, (1u << agreed_width(state)) - 1)
    if zones == NO_SET:
        return compromise(state) if state.machine.policy == BEST_EFFORT else NO_SET
    if popcount(zones) == 1 or not state.machine.may_prefer_closest:
        return zones
    if not state.machine.has_distances:
        return any_serving(state, zones)
    if state.machine.may_prefer_lowest and not fork(state.forks, 2):
        return zones
    return closest_serving(state, zones)


cdef unsigned int next_serving(const Admission* state, unsigned int zones) noexcept nogil:
    """This set, or the next higher one of its width that does for every resource."""
    while 0 < zones < 1u << state.machine.zones:
        if serves_all(state, zones):
            return zones
        zones = next_set(zones)
    return NO_SET


cdef unsigned int any_serving(const Admission* state, unsigned int zones) noexcept nogil:
    cdef unsigned int higher = next_serving(state, next_set(zones))
    while higher and fork(state.forks, 2):
        zones, higher = higher, next_serving(state, next_set(higher))
    return zones


cdef unsigned int closest_serving(const Admission* state, unsigned int zones) noexcept nogil:
    cdef unsigned int closest = zones
    while zones:
        if spread(state.machine, zones) < spread(state.machine, closest):
            closest = zones
        zones = next_serving(state, next_set(zones))
    return closest


cdef int64_t spread(const Machine* machine, unsigned int zones) noexcept nogil:
    """The sum of the distances within the set."""
    cdef int64_t distance = 0
    cdef int zone
    for zone in range(machine.zones):
        if zones >> zone & 1:
            distance += within(machine.distances + zone * machine.zones, zones)
    return distance


cdef unsigned int compromise(const Admission* state) noexcept nogil:
    """The lowest overlap of one serving set for each resource that is as wide as the widest must be."""
    cdef unsigned int every = (1u << state.machine.zones) - 1
    cdef unsigned int kept[MAX_RESOURCES]
    cdef unsigned int zones, widest = NO_SET
    cdef int row, steps = COMPROMISE_STEPS
    for row in range(state.machine.resources):
        zones = narrowest(state, row, False, NO_SET) if state.asked[row] else NO_SET
        kept[row] = every if zones else NO_SET
        if popcount(zones) > popcount(widest):
            widest = zones
    if widest == NO_SET:
        return every
    zones = (1u << popcount(widest)) - 1
    while zones < widest and not can_shed(state, kept, every & ~zones, &steps):
        zones = next_set(zones)
    return zones


cdef bint can_shed(const Admission* state, unsigned int* kept, unsigned int outside, int* steps) noexcept nogil:
    """Whether for each zone outside there is a resource that can do without that zone."""
    cdef unsigned int zone = outside & -outside
    cdef bint found = outside == NO_SET
    cdef int row
    for row in range(state.machine.resources):
        if found or steps[0] <= 0:
            break
        if kept[row]:
            steps[0] -= 1
            kept[row] ^= zone
            found = serves(state, row, kept[row]) and can_shed(state, kept, outside ^ zone, steps)
            kept[row] ^= zone
    return found


# Drawing from the set


cdef void draw(Admission* state, unsigned int zones, bint passing) noexcept nogil:
    cdef const Machine* machine = state.machine
    cdef unsigned int group = NO_SET
    cdef int row
    for row in range(machine.resources):
        if not state.asked[row]:
            continue
        if machine.is_memory[row] and machine.policy != SINGLE_NUMA_NODE:
            group = group or join_group(state, row, zones)
            draw_row(state, row, group, passing)
        else:
            draw_row(state, row, zones, passing)


cdef unsigned int join_group(Admission* state, int row, unsigned int zones) noexcept nogil:
    """Memory cannot spill out of its set, so under the lenient policies the set widens instead."""
    cdef const Machine* machine = state.machine
    cdef int64_t* groups = state.free + machine.resources * machine.zones
    cdef int64_t* joined = state.reusable + machine.resources * machine.zones
    cdef int zone
    if machine.policy != RESTRICTED:
        zones = narrowest(state, row, False, NO_SET if machine.policy == NO_POLICY else zones) or zones
    for zone in range(machine.zones):
        if zones >> zone & 1 and not joined[zone]:  # a pod counts once
            joined[zone] = True
            groups[zone] -= 1
            groups[machine.zones + zone] -= zones
    return zones
