"""Kubelet's topology manager, as a function from what is free to what a pod takes.

Kubelet decides once for each container, or once for the pod, and never goes back on a decision:

1. Each resource prefers the zone sets of its *width*: the fewest zones that would do on an empty node.
   Memory and hugepages have one width between them.
2. If all widths agree, the lowest set of that width with enough free wins. Otherwise the strict policies
   refuse, and best-effort compromises.
3. The amounts are drawn from that set, lowest zone first, and then from the other zones.

Kubelet gets there by crossing every resource's list of all 2^zones sets. Only sets of one width can win, so
we try only those. A zone set is a bit mask.
"""

from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.string cimport memcpy, memset

from functools import lru_cache

from fluxion.numa.model import MAX_AMOUNT, is_memory

cdef extern from *:
    int popcount "__builtin_popcount"(unsigned int) noexcept nogil

cdef enum:
    NO_SET = 0
    COMPROMISE_STEPS = 20000


cdef struct Admission:
    const Machine* machine
    int64_t* free
    int64_t asked[MAX_RESOURCES]  # by the step at hand, in the machine's rows
    int64_t reusable[MAX_CELLS]  # what the pod's init containers have left behind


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
    cdef int64_t after[MAX_CELLS]
    cdef int cell
    read_table(free, before, machine.c.cells)
    memcpy(after, before, machine.c.cells * sizeof(int64_t))
    if not admit(&machine.c, &pod.c, after):
        return None
    for cell in range(machine.c.cells):
        before[cell] -= after[cell]
    return write_table(before, machine.c.cells)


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


cdef bint admit(const Machine* machine, const Pod* pod, int64_t* free) noexcept nogil:
    cdef Admission state
    cdef unsigned int zones = NO_SET
    cdef int step
    state.machine = machine
    state.free = free
    memset(state.reusable, 0, machine.cells * sizeof(int64_t))
    if machine.pod_scope and project(machine, pod, 0, state.asked):
        zones = decide(&state)
    for step in range(pod.steps):
        if not project(machine, pod, step + 1, state.asked):
            continue
        if not machine.pod_scope:
            zones = decide(&state)
        if zones == NO_SET:
            return False
        draw(&state, zones, pod.passing[step])
    return True


cdef int count(const Machine* machine, const Pod* pod, const int64_t* free, int maximum) noexcept nogil:
    cdef int64_t asked[MAX_RESOURCES]
    cdef int64_t left[MAX_CELLS]
    cdef int64_t here, pods = 0
    cdef int zone, row
    if machine.policy < RESTRICTED or not project(machine, pod, 0, asked):
        return maximum
    if machine.policy == SINGLE_NUMA_NODE and (machine.pod_scope or pod.steps == 1):
        for zone in range(machine.zones):  # the usual case: each zone fills by itself
            here = maximum
            for row in range(machine.resources):
                if asked[row]:
                    here = min(here, max(free[row * machine.zones + zone], 0) // asked[row])
            pods += here
        return <int>min(pods, maximum)
    memcpy(left, free, machine.cells * sizeof(int64_t))
    while pods < maximum and admit(machine, pod, left):
        pods += 1
    return <int>pods


# Choosing a set


cdef inline unsigned int next_set(unsigned int zones) noexcept nogil:
    """The next higher set of as many zones."""
    cdef unsigned int lowest = zones & -zones
    cdef unsigned int carried = zones + lowest
    return carried | (((zones ^ carried) // lowest) >> 2)


cdef inline int64_t within(const int64_t* row, unsigned int zones) noexcept nogil:
    cdef int64_t amount = 0
    while zones:
        if zones & 1 and row[0] > 0:
            amount += row[0]
        zones >>= 1
        row += 1
    return amount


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
    zones = (1u << agreed_width(state)) - 1
    while 0 < zones <= every:
        if serves_all(state, zones):
            return zones
        zones = next_set(zones)
    return compromise(state) if state.machine.policy == BEST_EFFORT else NO_SET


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


cdef void draw_row(Admission* state, int row, unsigned int zones, bint passing) noexcept nogil:
    """What init containers left goes first, and from each source the chosen zones go first."""
    cdef int zone, width = state.machine.zones
    cdef int64_t* free = state.free + row * width
    cdef int64_t* reusable = state.reusable + row * width
    cdef int64_t drawn[MAX_ZONES]
    cdef int64_t wanted = state.asked[row]
    memset(drawn, 0, width * sizeof(int64_t))
    wanted -= move(reusable, drawn, width, zones, wanted)
    wanted -= move(free, drawn, width, zones, wanted)
    wanted -= move(reusable, drawn, width, ~zones, wanted)
    move(free, drawn, width, ~zones, wanted)
    if passing:
        for zone in range(width):
            reusable[zone] += drawn[zone]


cdef int64_t move(int64_t* source, int64_t* target, int width, unsigned int zones, int64_t maximum) noexcept nogil:
    cdef int64_t part, moved = 0
    cdef int zone
    for zone in range(width):
        if zones >> zone & 1:
            part = min(max(source[zone], 0), maximum - moved)
            source[zone] -= part
            target[zone] += part
            moved += part
    return moved
