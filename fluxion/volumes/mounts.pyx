"""Which volumes are in use where. Volumes are known by a 64-bit hash of their name.

A mount is one use of a volume, and a ticket is a chain of mounts. Each mount is also filed in a list that
is sorted by volume, so that the uses of one volume are neighbours. AttachLimits has a list for each node.
SoleUse, which looks at the whole cluster, spreads volumes over a fixed number of lists.
"""

from libc.stdint cimport uint64_t

from fluxion.memory cimport (
    Ints, Slab, ints_clear, ints_cover, ints_get, ints_put, slab_add, slab_at, slab_check, slab_clear,
    slab_drop, slab_has, slab_pop, slab_reserve,
)
from fluxion.pack.layer cimport NO_WAY, Layer

cdef enum:
    END = -1
    FRESH = 0  # a volume that nobody else uses
    BUCKETS = 4096

ctypedef struct Mount:
    uint64_t volume
    int driver
    int place  # the list that it is filed in; END in a demand, and in a chain's first mount
    int next_in_place, next
    bint suspended


cdef class Mounts(Layer):
    """A demand is a chain of mounts too, filed nowhere."""

    cdef Slab mounts
    cdef Ints heads  # by place: 1 + its first mount

    def __cinit__(self, cause):
        self.cause = cause
        self.mounts.width = sizeof(Mount)

    def __dealloc__(self):
        slab_clear(&self.mounts)
        ints_clear(&self.heads)

    def add_demand(self, volumes):
        cdef list listed = list(volumes)
        if any(driver < 0 or not 0 <= volume < 2**64 for driver, volume in listed):
            raise ValueError("drivers and volumes are unsigned numbers")
        if not slab_reserve(&self.mounts, len(listed) + 1):
            raise MemoryError
        cdef int demand = self._append(END, 0, FRESH), last = demand
        for driver, volume in listed:
            last = self._append(last, driver, volume)
        return demand

    def mount(self, int node, volumes):
        if node < 0:
            raise KeyError(node)
        cdef int ticket = self.add_demand(volumes)
        if not ints_cover(&self.heads, max(node, BUCKETS)):
            raise MemoryError
        self._file(ticket, node)
        return ticket

    def drop(self, int number):
        if self._at(slab_check(&self.mounts, number)).place != END:
            raise KeyError(number)
        self.give_back(number)

    cdef inline Mount* _at(self, int number) noexcept nogil:
        return <Mount*>slab_at(&self.mounts, number)

    cdef inline int _first(self, int place) noexcept nogil:
        return ints_get(&self.heads, place) - 1

    cdef int _place(self, int node, uint64_t volume) noexcept nogil:
        return node

    cdef int _append(self, int last, int driver, uint64_t volume) noexcept nogil:
        cdef int number = slab_pop(&self.mounts)
        self._at(number)[0] = Mount(volume, driver, END, END, END, False)
        if last != END:
            self._at(last).next = number
        return number

    cdef void _file(self, int ticket, int node) noexcept nogil:
        cdef int number = self._at(ticket).next, before
        cdef Mount* mount
        while number != END:
            mount = self._at(number)
            mount.place = self._place(node, mount.volume)
            before, mount.next_in_place = END, self._first(mount.place)
            while mount.next_in_place != END and self._at(mount.next_in_place).volume < mount.volume:
                before, mount.next_in_place = mount.next_in_place, self._at(mount.next_in_place).next_in_place
            self._chain(mount.place, before, number)
            number = mount.next

    cdef void _chain(self, int place, int before, int number) noexcept nogil:
        if before == END:
            self.heads.at[place] = number + 1
        else:
            self._at(before).next_in_place = number

    cdef bint _in_use(self, int node, uint64_t volume) noexcept nogil:
        cdef int number = self._first(self._place(node, volume))
        while number != END:
            if self._at(number).volume == volume and not self._at(number).suspended:
                return True
            number = self._at(number).next_in_place
        return False

    cdef int take(self, int node, int demand, int choice) noexcept nogil:
        cdef int length = 0, number = demand, ticket, last
        while number != END:
            length, number = length + 1, self._at(number).next
        if choice or not self.room(node, demand, 1, False):
            return NO_WAY
        if not (slab_reserve(&self.mounts, length) and ints_cover(&self.heads, max(node, BUCKETS))):
            return NO_WAY
        ticket = last = self._append(END, 0, FRESH)
        number = self._at(demand).next
        while number != END:
            last = self._append(last, self._at(number).driver, self._at(number).volume)
            number = self._at(number).next
        self._file(ticket, node)
        return ticket

    cdef void give_back(self, int ticket) noexcept nogil:
        cdef int before, other
        cdef Mount gone
        while ticket != END:
            gone = self._at(ticket)[0]
            if gone.place != END:
                before, other = END, self._first(gone.place)
                while other != ticket:
                    before, other = other, self._at(other).next_in_place
                self._chain(gone.place, before, gone.next_in_place)
            slab_drop(&self.mounts, ticket)
            ticket = gone.next

    cdef void suspend(self, int ticket) noexcept nogil:
        while ticket != END:
            self._at(ticket).suspended, ticket = True, self._at(ticket).next

    cdef void resume(self, int ticket) noexcept nogil:
        while ticket != END:
            self._at(ticket).suspended, ticket = False, self._at(ticket).next


cdef class AttachLimits(Mounts):
    cdef Slab limits  # by driver, of Ints: by node, 1 + its limit

    def __cinit__(self, cause):
        self.limits.width = sizeof(Ints)

    def __dealloc__(self):
        for driver in range(self.limits.used):
            ints_clear(<Ints*>slab_at(&self.limits, driver))
        slab_clear(&self.limits)

    def add_driver(self):
        return slab_add(&self.limits)

    def set_limit(self, int node, int driver, limit):
        cdef Ints* limits = <Ints*>slab_at(&self.limits, slab_check(&self.limits, driver))
        ints_put(limits, node, 0 if limit is None else 1 + max(0, min(limit, 2**30)))

    cdef int room(self, int node, int demand, int maximum, bint idle) noexcept nogil:
        cdef int number = self._at(demand).next, driver, limit
        while number != END:
            driver, number = self._at(number).driver, self._at(number).next
            if slab_has(&self.limits, driver):
                limit = ints_get(<Ints*>slab_at(&self.limits, driver), node) - 1
                if limit >= 0:
                    maximum = self._room_of_driver(node, demand, driver, limit, maximum, idle)
        return maximum

    cdef int _room_of_driver(self, int node, int demand, int driver, int limit, int maximum, bint idle) noexcept nogil:
        cdef int number = self._at(demand).next, each = 0, once = 0
        cdef Mount* mount
        while number != END:
            mount = self._at(number)
            if mount.driver == driver:
                each += mount.volume == FRESH
                once += mount.volume != FRESH and (idle or not self._in_use(node, mount.volume))
            number = mount.next
        if each + once == 0:
            return maximum  # even on a node that is over its limit
        cdef int spare = limit - once - (0 if idle else self._attached(node, driver))
        if spare < 0:
            return 0
        return min(maximum, spare // each) if each else maximum

    cdef int _attached(self, int node, int driver) noexcept nogil:
        cdef int number = self._first(node), count = 0
        cdef uint64_t last = FRESH
        cdef Mount* mount
        while number != END:
            mount = self._at(number)
            if mount.driver == driver and not mount.suspended:
                count += mount.volume == FRESH or mount.volume != last
                last = mount.volume
            number = mount.next_in_place
        return count


cdef class SoleUse(Mounts):
    cdef int _place(self, int node, uint64_t volume) noexcept nogil:
        return volume % BUCKETS

    cdef int room(self, int node, int demand, int maximum, bint idle) noexcept nogil:
        cdef int number = self._at(demand).next
        while number != END:
            if not idle and self._in_use(node, self._at(number).volume):
                return 0
            maximum, number = min(maximum, 1), self._at(number).next
        return maximum

    cdef bint reaches_out(self, int demand) noexcept nogil:
        return True
