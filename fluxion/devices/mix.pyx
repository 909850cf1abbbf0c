"""How much of what is left the pods to come could use. See mix.pxd."""

from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport free

from fluxion.memory cimport Ints, zeroed
from fluxion.devices.inventory cimport NOWHERE, WHOLE, Card, Device, Stocks, scramble
from fluxion.pack.tables cimport free_of

# What is usable of one card lies between 0 and 1. The two small weights only break ties.
cdef double PER_BLOCKED_DEVICE = 1e-3, PER_CARD_LEFT = 1e-4
cdef double BREAKING = 4, PLAIN_DEVICE = 8, SPENDING = 12


cdef double _part_left(const Stocks* stocks) noexcept nogil:
    cdef double total = 0
    cdef int index, counted = 0
    for index in range(stocks.size):
        if stocks.at[index].size > 0:
            total += max(1 - <double>stocks.at[index].used[False] / stocks.at[index].size, 0)
            counted += 1
    return total / counted if counted else 1


cdef bint _fits_beside(Tables tables, int node, const Shape* coming, const Shape* placed) noexcept nogil:
    cdef int index, other
    cdef int64_t spare
    for index in range(coming.n_amounts):
        spare = free_of(tables.pool(coming.amounts[index].pool), node)
        for other in range(0 if placed == NULL else placed.n_amounts):
            if placed.amounts[other].pool == coming.amounts[index].pool:
                spare -= placed.amounts[other].amount
        if spare < coming.amounts[index].amount:
            return False
    return True


cdef class Mix:
    def __cinit__(self, Inventory inventory not None):
        self.inventory = inventory

    def __dealloc__(self):
        free(self.outlooks)

    cdef int replace(self, list wants) except -1:
        """Of too many, the heaviest are kept."""
        cdef dict asks = {}
        cdef list kept = []
        for want in sorted(wants, key=_lightness):
            if len(kept) < MAX_KINDS and (len(asks) < MAX_ASKS or (want.column, want.count) in asks):
                kept.append((asks.setdefault((want.column, want.count), len(asks)), want.shape, want.weight))
        cdef double total = sum([weight for _, _, weight in kept])
        self.n_asks, self.n_kinds = len(asks), len(kept)
        for (column, count), index in asks.items():
            self.asks[index] = Ask(column, count, 0)
        for index, (ask, shape, weight) in enumerate(kept):
            self.kinds[index] = Kind(ask, shape, weight / total)
            self.asks[ask].weight += weight / total
        self.edition = scramble(self.edition + 1)
        return 0

    cdef double cost(self, int device, int share) noexcept nogil:
        cdef int card = self.inventory.device(device).card
        if card == NOWHERE:
            return PLAIN_DEVICE
        cdef bint untouched = not self.inventory.card(card).holders
        cdef Outlook before = self._outlook(card)
        self.inventory.hold(device, share, 1, False)
        cdef Outlook after = self._outlook(card)
        cdef double step = 0 if not untouched else SPENDING if self.is_spent(device) else BREAKING
        self.inventory.hold(device, share, -1, False)
        return (
            step
            + before.usable - after.usable
            + PER_BLOCKED_DEVICE * (before.free_devices - after.free_devices)
            + PER_CARD_LEFT * after.left
        )

    cdef bint is_spent(self, int device) noexcept nogil:
        cdef Outlook outlook = self._outlook(self.inventory.device(device).card)
        return outlook.left == 0 or not (outlook.free_devices or self.inventory.device(device).shareable)

    cdef Prospect prospect(self, Tables tables, int node, const Shape* shape) noexcept nogil:
        cdef double usable[MAX_ASKS]
        cdef int devices[MAX_ASKS]
        cdef Prospect prospect = Prospect(0, 0)
        cdef Ints* reach = self.inventory.reach(node)
        cdef Ints* cards
        cdef Outlook outlook
        cdef Kind* kind
        cdef int slice, index, ask
        for ask in range(self.n_asks):
            usable[ask], devices[ask] = 0, 0
        for slice in range(reach.size):
            cards = &self.inventory.slice(reach.at[slice]).cards
            for index in range(cards.size):
                outlook = self._outlook(cards.at[index])
                prospect.left += outlook.left
                for ask in range(self.n_asks if outlook.serves else 0):
                    if outlook.serves >> ask & 1:
                        usable[ask] += outlook.left
                        devices[ask] += max(outlook.free_devices, 1)
        for index in range(self.n_kinds):
            kind = &self.kinds[index]
            if devices[kind.ask] >= self.asks[kind.ask].count:
                if _fits_beside(tables, node, tables.shape(kind.shape), shape):
                    prospect.usable += kind.weight * usable[kind.ask]
        return prospect

    cdef Outlook _outlook(self, int number) noexcept nogil:
        """Few states recur on many cards, so each is worked out once."""
        cdef uint64_t state = self.inventory.state_of(number, False) ^ self.edition
        if self.outlooks == NULL:
            self.outlooks = <Outlook*>zeroed(KEPT_OUTLOOKS, sizeof(Outlook))
        cdef Outlook* outlook = &self.outlooks[state % KEPT_OUTLOOKS]
        if outlook.state == state:
            return outlook[0]
        cdef Card* card = self.inventory.card(number)
        cdef Device* first = self.inventory.device(card.devices.at[0])
        cdef int index, device, ask
        outlook[0] = Outlook(state, 0, 0, 0, 0)
        if card.counters.size:
            outlook.left = _part_left(&card.counters)
        elif first.holders[False] == first.sharers[False]:
            outlook.left = _part_left(&first.capacities)
        for index in range(card.devices.size):
            device = card.devices.at[index]
            outlook.free_devices += self.inventory.times(device, WHOLE, 1, False)
            for ask in range(self.n_asks):
                if self.inventory.value(self.asks[ask].column, device):
                    if self.inventory.times(device, self.inventory.share_in(self.asks[ask].column, device), 1, False):
                        outlook.serves |= <uint64_t>1 << ask
        for ask in range(self.n_asks):
            outlook.usable += (outlook.serves >> ask & 1) * self.asks[ask].weight * outlook.left
        return outlook[0]


def _lightness(want):
    return -want.weight
