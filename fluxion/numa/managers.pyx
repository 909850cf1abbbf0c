"""How kubelet's CPU, device and memory managers share a container's request among the zones chosen for it."""

from libc.stdint cimport int64_t
from libc.string cimport memset

from fluxion.numa.admission cimport CPU, MAX_ZONES, Admission, fork, popcount, within


cdef struct Draw:
    int zones  # of the machine
    int64_t wanted  # still
    int64_t pool[MAX_ZONES]  # what may yet be drawn
    int64_t drawn[MAX_ZONES]


cdef bint has_whole_cores(const Admission* state) noexcept nogil:
    """kubelet does not count the cores that the pod's own init containers have left."""
    cdef int zone, row = state.machine.cpu_row
    cdef int64_t spare = 0, core = state.machine.threads * CPU
    if not state.machine.whole_cores:
        return True
    for zone in range(state.machine.zones):
        spare += max(state.free[row * state.machine.zones + zone], 0) // core * core
    return state.asked[row] % core == 0 and state.asked[row] <= spare


cdef void draw_row(Admission* state, int row, unsigned int zones, bint passing) noexcept nogil:
    cdef Draw draw
    cdef int zone, width = state.machine.zones
    cdef unsigned int others = ((1u << width) - 1) & ~zones
    cdef int64_t* free = state.free + row * width
    cdef int64_t* reusable = state.reusable + row * width
    cdef int64_t reused
    memset(&draw, 0, sizeof(Draw))
    draw.zones, draw.wanted = width, state.asked[row]
    if row == state.machine.cpu_row:  # the CPU manager does not favour what init containers left
        offer(&draw, reusable)
        offer(&draw, free)
        pack_cpus(state, &draw, zones)
        pack_cpus(state, &draw, others)
    else:
        offer(&draw, reusable)
        lowest_first(&draw, zones)
        offer(&draw, free)
        if not state.machine.is_memory[row]:
            any_devices(state, &draw, zones)
        lowest_first(&draw, zones)
        lowest_first(&draw, others)
    for zone in range(width):
        reused = min(draw.drawn[zone], reusable[zone])
        if row == state.machine.cpu_row and strands_a_thread(state, draw.drawn[zone], reusable[zone], free[zone]):
            reused -= CPU
        free[zone] -= draw.drawn[zone] - reused
        reusable[zone] += (draw.drawn[zone] if passing else 0) - reused


cdef void offer(Draw* draw, const int64_t* row) noexcept nogil:
    cdef int zone
    for zone in range(draw.zones):
        draw.pool[zone] += max(row[zone], 0)


cdef void take(Draw* draw, int zone, int64_t amount) noexcept nogil:
    draw.pool[zone] -= amount
    draw.drawn[zone] += amount
    draw.wanted -= amount


cdef void lowest_first(Draw* draw, unsigned int zones) noexcept nogil:
    cdef int zone
    for zone in range(draw.zones):
        if zones >> zone & 1:
            take(draw, zone, min(draw.pool[zone], draw.wanted))


cdef void any_devices(Admission* state, Draw* draw, unsigned int zones) noexcept nogil:
    """The device plugin, or else chance, picks among the devices of the zones."""
    cdef int64_t most, least
    cdef int zone
    for zone in range(draw.zones):
        if zones >> zone & 1:
            zones ^= 1u << zone
            most, least = min(draw.pool[zone], draw.wanted), max(draw.wanted - within(draw.pool, zones), 0)
            take(draw, zone, most - fork(state.forks, most - least + 1))


cdef void pack_cpus(Admission* state, Draw* draw, unsigned int zones) noexcept nogil:
    """Wholly free zones go first, then whole cores, then single threads."""
    cdef const int64_t* whole = state.machine.whole + state.machine.cpu_row * draw.zones
    cdef int zone, threads = state.machine.threads
    cdef unsigned int last = 0
    for zone in range(draw.zones):
        if zones >> zone & 1 and draw.pool[zone] == whole[zone] <= draw.wanted:
            take(draw, zone, whole[zone])
        if not draw.pool[zone]:
            zones &= ~(1u << zone)
    if not draw.wanted:
        return
    if popcount(zones) > 1 and not threads:
        threads = 1 + fork(state.forks, 2)
    if popcount(zones) > 2:  # kubelet goes socket by socket, and no report says which zones share one
        last = (1u << fork(state.forks, draw.zones + 1)) >> 1 & zones
    fullest_first(draw, zones & ~last, max(threads, 1) * CPU)
    fullest_first(draw, last, max(threads, 1) * CPU)
    fullest_first(draw, zones, 1)


cdef void fullest_first(Draw* draw, unsigned int zones, int64_t grain) noexcept nogil:
    cdef int zone, fullest
    while zones:
        fullest = -1
        for zone in range(draw.zones):
            if zones >> zone & 1 and (fullest < 0 or draw.pool[zone] < draw.pool[fullest]):
                fullest = zone
        take(draw, fullest, min(draw.pool[fullest], draw.wanted) // grain * grain)
        zones ^= 1u << fullest


cdef bint strands_a_thread(Admission* state, int64_t drawn, int64_t reusable, int64_t free) noexcept nogil:
    """An odd CPU comes from a core that is half taken, and the others from whole cores. So where the smaller of an
    init container and its successor is odd and the larger even, the pod may hold one CPU more than the larger."""
    cdef int threads = state.machine.threads
    if threads == 1 or min(drawn, reusable) // CPU % 2 == 0 or max(drawn, reusable) // CPU % 2:
        return False
    if free <= max(drawn - reusable, 0) or (not threads and (free + reusable) // CPU % 2 == 0):
        return False
    return fork(state.forks, 2)
