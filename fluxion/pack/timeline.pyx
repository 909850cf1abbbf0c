"""Finds when a gang will fit, by supposing that seats end, one after another, and searching.

Room only grows as seats end, so the first fit can be found by bisection, but reservations break that: a
reservation gives room when it ends, and takes room once the gang would run into it. Closures do the same. Those
moments cut time into stretches, and within each stretch bisection holds.

Seats of UNKNOWN end come after all timed seats, and seats that NEVER end come last, oldest first. So a plan names,
and drains behind, the fewest seats that must go.
"""

from libc.math cimport INFINITY, nextafter
from libc.stdint cimport uint8_t
from libc.stdlib cimport free, qsort

from fluxion.memory cimport slab_has, zeroed
from fluxion.pack.layout cimport Layout
from fluxion.pack.reservations cimport IS_CLOSED
from fluxion.pack.search cimport Plan, find_plan, place_minimum
from fluxion.pack.tables cimport NONE, Seat, Tables
from fluxion.pack.work cimport Part, Work

from fluxion.pack import model

cdef double UNKNOWN = model.UNKNOWN
cdef double MOMENT = 1e-3  # a seat past its end is taken to end this soon

cdef enum:
    PROBE_STEPS = 5000


cdef int _sooner(const void* left, const void* right) noexcept nogil:
    cdef const Ending* a = <const Ending*>left
    cdef const Ending* b = <const Ending*>right
    return (a.end > b.end) - (a.end < b.end) or (a.serial > b.serial) - (a.serial < b.serial)


cdef class Timeline:
    def __cinit__(self, Tables tables not None):
        self.tables, self.stale = tables, True

    def __dealloc__(self):
        free(self.endings)

    cdef int catch_up(self) except -1:
        """Sorts only the endings that are new, and merges them with those that still stand."""
        cdef Tables tables = self.tables
        cdef Ending* merged = <Ending*>zeroed(tables.seats.used, sizeof(Ending))
        cdef char* listed = <char*>zeroed(tables.seats.links.size, sizeof(char))
        cdef Ending* new
        cdef Seat* seat
        cdef int number, place, old = 0, kept = 0, added = 0
        for place in range(self.size):
            number = self.endings[place].seat
            seat = tables.seat_at(number)
            if slab_has(&tables.seats, number) and not seat.suspensions:
                if seat.serial == self.endings[place].serial and seat.end == self.endings[place].end:
                    self.endings[kept], listed[number] = self.endings[place], True
                    kept += 1
        new = merged + kept  # the merge never overtakes what it has yet to read
        for number in range(tables.seats.links.size):
            seat = tables.seat_at(number)
            if not listed[number] and slab_has(&tables.seats, number) and not seat.suspensions:
                new[added] = Ending(seat.end, seat.serial, number)
                added += 1
        qsort(new, added, sizeof(Ending), _sooner)
        place = 0
        while old < kept:
            if place < added and _sooner(&new[place], &self.endings[old]) < 0:
                merged[old + place] = new[place]
                place += 1
            else:
                merged[old + place] = self.endings[old]
                old += 1
        free(listed)
        free(self.endings)
        self.endings, self.size, self.stale = merged, kept + added, False
        return 0

    cdef void pass_to(self, int count) noexcept nogil:
        while self.passed < count:
            self.tables.suspend_seat(self.endings[self.passed].seat, 1)
            self.passed += 1
        while self.passed > count:
            self.passed -= 1
            self.tables.suspend_seat(self.endings[self.passed].seat, -1)

    cdef int ended_by(self, double moment) noexcept nogil:
        cdef int middle, low = 0, high = self.size
        while low < high:
            middle = (low + high) // 2
            if self.endings[middle].end <= moment:
                low = middle + 1
            else:
                high = middle
        return low

    cdef bint fits_idle(self, Layout layout) except -1:
        """True also when the search gives up."""
        layout.work.idle = True
        try:
            return self._fits(layout, self.size, 0, 0) or layout.work.steps < 0
        finally:
            layout.work.idle = False
            self.pass_to(0)

    cdef Plan earliest(self, Layout layout, list levels, list reserved, tuple closures):
        """`reserved` has the start and end of each reservation."""
        cdef Work work = layout.work
        cdef double now = work.now, duration = work.end - now if work.end < UNKNOWN else work.end
        cdef int low, high, count
        work.is_estimate = True
        breaks = {now + MOMENT, UNKNOWN}
        for start, end in reserved:
            breaks.update([end, nextafter(start - duration, INFINITY)])
        for closure in closures:
            breaks.update([closure.since, closure.until])
        starts = [now, *sorted([moment for moment in breaks if now + MOMENT <= moment <= UNKNOWN])]
        try:
            for start, until in zip(starts, [*starts[1:], None]):
                low = 0 if start == now else self.ended_by(min(start, nextafter(UNKNOWN, 0)))
                high = 0 if start == now else self.size if until is None else self.ended_by(nextafter(until, 0))
                close_nodes(work, closures, start)
                count = self._fewest(layout, low, high, start, duration)
                if count != NONE:
                    self._fits(layout, count, start, duration)
                    return _with_wait(self, find_plan(layout, levels, False))
        finally:
            self.pass_to(0)
        return None

    cdef bint _fits(self, Layout layout, int count, double start, double duration) except -1:
        """Whether the gang fits once so many seats have ended, but no sooner than `start`."""
        cdef Work work = layout.work
        with nogil:
            self.pass_to(count)
        work.now = max(start, self.endings[count - 1].end) if count else start
        work.end = duration if duration >= UNKNOWN else work.now + duration
        work.steps = PROBE_STEPS
        cdef bint found = place_minimum(layout)
        work.undo(0)
        if found:
            work.steps = PROBE_STEPS
        return found

    cdef int _fewest(self, Layout layout, int low, int high, double start, double duration) except -2:
        """The fewest seats from `low` to `high` whose end lets the gang fit, or NONE. Gallops: few usually do."""
        cdef int middle, count = low, stride = 1
        while not self._fits(layout, count, start, duration):
            if count == high:
                return NONE
            low, count, stride = count + 1, min(count + stride, high), 4 * stride
        while low < count:
            middle = (low + count) // 2
            if self._fits(layout, middle, start, duration):
                count = middle
            else:
                low = middle + 1
        return count


cdef Plan _with_wait(Timeline timeline, Plan plan):
    cdef int place
    if plan is not None:
        nodes = {node for slot in plan.nodes for node in slot}
        for place in range(timeline.passed):
            if timeline.tables.seat_at(timeline.endings[place].seat).node in nodes:
                plan.after.append(timeline.endings[place].seat)
    return plan


cdef int close_nodes(Work work, tuple closures, double start) except -1:
    """Veto the nodes that are closed to a gang which starts then, and open those that no longer are."""
    if not closures:
        return 0
    cdef list closed = [each.nodes for each in closures if each.since <= start < each.until]
    cdef Part* part
    cdef int number, node
    for number in range(work.n_parts):
        part = &work.parts[number]
        if part.shape == NONE or (part.vetoed == NULL and not closed):
            continue
        if part.vetoed == NULL:
            part.vetoed = <uint8_t*>zeroed(work.tables.span, 1)
        for node in range(work.tables.span):
            part.vetoed[node] &= ~IS_CLOSED
        for nodes in closed:
            for node in nodes:
                if 0 <= node < work.tables.span:
                    part.vetoed[node] |= IS_CLOSED
    return 0
