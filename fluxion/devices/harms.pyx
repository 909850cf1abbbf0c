"""What one pod would do to a node's cards, if it got the allocator's first choice.

A view asks this of the nodes that changed. A new view asks it of all, so answers are kept by what they depend on:
nodes in one state share an answer, and so does a node with its earlier self.
"""

from libc.stdint cimport uint64_t
from libc.stdlib cimport free

from fluxion.memory cimport Ints, zeroed
from fluxion.devices.allocator cimport FOUND, Picks, occupies
from fluxion.devices.inventory cimport NOWHERE, Device, scramble
from fluxion.devices.mix cimport Prospect
from fluxion.pack.appraiser cimport MAX_BROKEN
from fluxion.pack.tables cimport free_of

cdef enum:
    KEPT = 1 << 17


cdef bint _would_spend(Allocator allocator, int device, int share) noexcept nogil:
    allocator.inventory.hold(device, share, 1, False)
    cdef bint spent = allocator.mix.is_spent(device)
    allocator.inventory.hold(device, share, -1, False)
    return spent


cdef class Harms:
    def __cinit__(self, Allocator allocator not None):
        self.allocator = allocator

    def __dealloc__(self):
        free(self.known)

    cdef Harm of(self, Tables tables, const Shape* shape, Demand* demand, int node) noexcept nogil:
        cdef uint64_t key = self._case(tables, shape, demand, node)
        if self.known == NULL:
            self.known = <Known*>zeroed(KEPT, sizeof(Known))
        if self.known[key % KEPT].key != key:
            self.known[key % KEPT] = Known(key, self._work_out(tables, shape, demand, node))
        return self.known[key % KEPT].harm

    cdef uint64_t _case(self, Tables tables, const Shape* shape, const Demand* demand, int node) noexcept nogil:
        cdef uint64_t key = scramble(self.allocator.mix.edition + (1 if demand == NULL else 1 + demand.serial))
        cdef Ints* reach = self.allocator.inventory.reach(node)
        cdef Ints* devices
        cdef Device* device
        cdef int slice, index
        for index in range(shape.n_amounts):
            key = scramble(scramble(key + shape.amounts[index].pool) + shape.amounts[index].amount)
        for index in range(tables.offered.size):
            key = scramble(key + free_of(tables.pool(tables.offered.at[index]), node))
        for slice in range(reach.size):
            devices = &self.allocator.inventory.slice(reach.at[slice]).devices
            for index in range(devices.size):
                device = self.allocator.inventory.device(devices.at[index])
                if device.card == NOWHERE:
                    key = scramble(key + device.looks + device.holders[False])
                else:
                    key = scramble(key + self.allocator.inventory.state_of(device.card, False))
        return key

    cdef Harm _work_out(self, Tables tables, const Shape* shape, Demand* demand, int node) noexcept nogil:
        cdef Prospect after, before = self.allocator.mix.prospect(tables, node, NULL)
        cdef int claim, index, device, card, broken = 0
        cdef bint spends = False
        cdef Picks* picks
        for claim in range(0 if demand == NULL else demand.n_claims):
            self.allocator.served.at[claim] = False
        if demand == NULL or self.allocator.find(demand, node, 0, False) != FOUND:
            after = self.allocator.mix.prospect(tables, node, shape)
        else:
            for claim in range(demand.n_claims):
                picks = &self.allocator.picks[claim]
                for index in range(picks.count):
                    if occupies(picks, index):
                        device = picks.devices[index]
                        card = self.allocator.inventory.device(device).card
                        if card == NOWHERE or not self.allocator.inventory.card(card).holders:
                            broken += 1
                            spends |= card != NOWHERE and _would_spend(self.allocator, device, picks.shares[index])
            self.allocator.hold_picks(1)
            after = self.allocator.mix.prospect(tables, node, shape)
            self.allocator.hold_picks(-1)
        broken = min(broken, MAX_BROKEN - 1) + spends
        return Harm(broken, (after.left - after.usable) - (before.left - before.usable))
