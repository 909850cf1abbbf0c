"""Devices, their slices, and what is known about them. See inventory.pxd."""

from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport free

from fluxion.memory cimport (
    Ints, ints_assign, ints_clear, ints_get, ints_put, regrow, slab_add, slab_at, slab_check, slab_clear, slab_drop,
    slab_has, zeroed,
)

# Leaves room in int64 for an overbooked sum. An amount that is capped takes all of a size that is.
cdef int64_t MAX_AMOUNT = 1 << 58


cdef inline uint64_t feature(int column, int value) noexcept nogil:
    return scramble((<uint64_t>column << 32) | <unsigned int>value) if value else 0


cdef int64_t _capped(amount) except -1:
    return min(max(amount, 0), <object>MAX_AMOUNT)


cdef int _set_draws(Draws* draws, amounts) except -1:
    draws.at, draws.size = <Draw*>regrow(draws.at, 0, len(amounts) * sizeof(Draw)), len(amounts)
    for index, (name, amount) in enumerate(amounts):
        draws.at[index] = Draw(name, _capped(amount))
    return 0


cdef Stock* _named(Stocks* stocks, int name) noexcept nogil:
    """A claim may hold a share of a capacity that no slice shows yet, so one of size 0 is added if need be."""
    cdef int index
    for index in range(stocks.size):
        if stocks.at[index].name == name:
            return &stocks.at[index]
    stocks.at = <Stock*>regrow(stocks.at, stocks.size * sizeof(Stock), (stocks.size + 1) * sizeof(Stock))
    stocks.at[stocks.size].name = name
    stocks.size += 1
    return &stocks.at[stocks.size - 1]


cdef void _free_device(Device* device) noexcept:
    free(device.draws.at)
    free(device.capacities.at)


cdef void _free_card(Card* card) noexcept:
    ints_clear(&card.devices)
    free(card.counters.at)


cdef class Inventory:
    def __cinit__(self):
        self.devices.width = sizeof(Device)
        self.slices.width = sizeof(Slice)
        self.columns.width = sizeof(Column)
        self.reaches.width = sizeof(Ints)
        self.cards.width = sizeof(Card)
        self.shares.width = sizeof(Share)
        slab_add(&self.shares)  # WHOLE

    def __dealloc__(self):
        for number in range(self.devices.links.size):
            if slab_has(&self.devices, number):
                _free_device(self.device(number))
        for number in range(self.cards.links.size):
            if slab_has(&self.cards, number):
                _free_card(self.card(number))
        for number in range(self.shares.links.size):
            if slab_has(&self.shares, number):
                free(self.share(number).draws.at)
        for number in range(self.slices.links.size):
            if slab_has(&self.slices, number):
                ints_clear(&self.slice(number).devices)
                ints_clear(&self.slice(number).cards)
        for number in range(self.columns.links.size):
            if slab_has(&self.columns, number):
                ints_clear(&self.column(number).values)
        for number in range(self.reaches.used):
            ints_clear(<Ints*>slab_at(&self.reaches, number))
        slab_clear(&self.devices)
        slab_clear(&self.slices)
        slab_clear(&self.columns)
        slab_clear(&self.reaches)
        slab_clear(&self.cards)
        slab_clear(&self.shares)
        ints_clear(&self.reach_of)

    def add_device(self):
        cdef int number = slab_add(&self.devices)
        self.device(number).slice = self.device(number).card = NOWHERE
        return number

    def discard_device(self, int number):
        cdef Device* device = self.device(slab_check(&self.devices, number))
        if device.mentions or device.slice != NOWHERE or device.card != NOWHERE:
            return False
        for column in range(self.columns.links.size):
            if slab_has(&self.columns, column) and not self.column(column).of_sites:
                self._write(column, number, 0)
        _free_device(device)
        slab_drop(&self.devices, number)
        return True

    def add_card(self, counters, pieces, bint wide=False):
        cdef Device* device
        if not pieces:
            raise ValueError("a card needs a device")
        for piece in pieces:
            device = self.device(slab_check(&self.devices, piece.device))
            if device.card != NOWHERE or device.slice != NOWHERE:
                raise ValueError(f"device {piece.device} is in a card or a slice already")
            if not all([0 <= index < len(counters) for index, _ in piece.draws]):
                raise ValueError(f"device {piece.device} draws on a counter that its card lacks")
        cdef int number = slab_add(&self.cards)
        cdef Card* card = self.card(number)
        card.wide, card.state_in = wide, STALE
        card.form = <int64_t>hash((tuple(counters), tuple([(each.draws, each.capacities) for each in pieces])))
        card.counters = Stocks(<Stock*>zeroed(len(counters), sizeof(Stock)), len(counters))
        for index, size in enumerate(counters):
            card.counters.at[index].size = _capped(size)
        ints_assign(&card.devices, [piece.device for piece in pieces])
        for index, piece in enumerate(pieces):
            device = self.device(piece.device)
            device.card, device.ordinal, device.shareable = number, index, piece.capacities is not None
            _set_draws(&device.draws, piece.draws)
            for name, size in piece.capacities or ():
                _named(&device.capacities, name).size = _capped(size)
            card.holders += device.holders[False]
            self._draw(device, device.holders[False] > 0, False)
        return number

    def drop_card(self, int number):
        cdef Card* card = self.card(slab_check(&self.cards, number))
        cdef Device* device
        if any([self.device(card.devices.at[index]).slice != NOWHERE for index in range(card.devices.size)]):
            raise ValueError(f"a device of card {number} is still in a slice")
        for index in range(card.devices.size):
            device = self.device(card.devices.at[index])
            device.card, device.shareable, device.draws.size = NOWHERE, False, 0
            for capacity in range(device.capacities.size):
                device.capacities.at[capacity].size = 0
        _free_card(card)
        slab_drop(&self.cards, number)

    def add_share(self, amounts):
        cdef int number = slab_add(&self.shares)
        _set_draws(&self.share(number).draws, amounts)
        return number

    def discard_share(self, int number):
        if self.share(slab_check(&self.shares, number)).mentions or number == WHOLE:
            return False
        free(self.share(number).draws.at)
        slab_drop(&self.shares, number)
        return True

    def is_overdrawn(self, int device):
        return self.overdrawn(slab_check(&self.devices, device))

    def add_slice(self):
        return slab_add(&self.slices)

    def fill_slice(self, int number, devices, bint partial=False):
        cdef Slice* slice = self.slice(slab_check(&self.slices, number))
        cdef list listed = list(dict.fromkeys(devices))
        for device in listed:
            if self.device(slab_check(&self.devices, device)).slice not in (NOWHERE, number):
                raise ValueError(f"device {device} is in another slice")
        for index in range(slice.devices.size):
            self.device(slice.devices.at[index]).slice = NOWHERE
            self._changed(slice.devices.at[index])
        ints_assign(&slice.devices, listed)
        for device in listed:
            self.device(device).slice = number
            self._changed(device)
        cards = dict.fromkeys([self.device(device).card for device in listed])
        ints_assign(&slice.cards, [card for card in cards if card != NOWHERE and not self.card(card).wide])
        slice.partial = partial
        self.revision += 1

    def drop_slice(self, int number):
        if self.slice(slab_check(&self.slices, number)).reached_by:
            raise ValueError(f"nodes still reach slice {number}")
        self.fill_slice(number, ())
        ints_clear(&self.slice(number).devices)
        ints_clear(&self.slice(number).cards)
        slab_drop(&self.slices, number)

    def set_reach(self, int node, slices):
        cdef list listed = [slab_check(&self.slices, slice) for slice in dict.fromkeys(slices)]
        if node < 0:
            raise KeyError(node)
        if not ints_get(&self.reach_of, node):
            ints_put(&self.reach_of, node, 1 + slab_add(&self.reaches))
        cdef Ints* reach = self.reach(node)
        for index in range(reach.size):
            self.slice(reach.at[index]).reached_by -= 1
        ints_assign(reach, listed)
        for index in range(reach.size):
            self.slice(reach.at[index]).reached_by += 1
        self.revision += 1

    def add_column(self, bint of_sites=False):
        cdef int number = slab_add(&self.columns)
        self.column(number).of_sites = of_sites
        return number

    def set_value(self, int column, int index, int value):
        if not self.column(slab_check(&self.columns, column)).of_sites:
            slab_check(&self.devices, index)
        elif index < 0:
            raise KeyError(index)
        self._write(column, index, value)

    def drop_column(self, int number):
        cdef Column* column = self.column(slab_check(&self.columns, number))
        for index in range(column.values.size):
            self._write(number, index, 0)
        ints_clear(&column.values)
        slab_drop(&self.columns, number)

    cdef int _write(self, int column, int index, int value) except -1:
        cdef int old = self.value(column, index)
        if value != old:
            ints_put(&self.column(column).values, index, value)
            if not self.column(column).of_sites:
                self.device(index).looks ^= feature(column, old) ^ feature(column, value)
                self._changed(index)
            self.revision += 1
        return 0

    cdef void _changed(self, int device) noexcept nogil:
        if self.device(device).card != NOWHERE:
            self.card(self.device(device).card).state_in = STALE

    # What is in use

    cdef int times(self, int number, int share, int limit, bint idle) noexcept nogil:
        cdef Device* device = self.device(number)
        cdef Draws* draws = &self.share(share).draws
        cdef Stock* stock
        cdef int index
        if device.holders[idle] > (0 if share == WHOLE else device.sharers[idle]):
            return 0
        for index in range(0 if device.holders[idle] else device.draws.size):
            stock = &self.card(device.card).counters.at[device.draws.at[index].name]
            if stock.used[idle] + device.draws.at[index].amount > stock.size:
                return 0
        for index in range(draws.size):
            stock = _named(&device.capacities, draws.at[index].name)
            if stock.used[idle] + draws.at[index].amount > stock.size:
                return 0
            if limit > 1 and draws.at[index].amount:
                limit = min(limit, (stock.size - stock.used[idle]) // draws.at[index].amount)
        return min(limit, 1) if share == WHOLE else limit

    cdef void hold(self, int number, int share, int step, bint idle) noexcept nogil:
        cdef Device* device = self.device(number)
        cdef Draws* draws = &self.share(share).draws
        cdef bint was_held = device.holders[idle] > 0
        cdef int index
        device.holders[idle] += step
        device.sharers[idle] += step * (share != WHOLE)
        for index in range(draws.size):
            _named(&device.capacities, draws.at[index].name).used[idle] += step * draws.at[index].amount
        if device.card != NOWHERE:
            self.card(device.card).holders += 0 if idle else step
            self._draw(device, (device.holders[idle] > 0) - was_held, idle)
            self._changed(number)

    cdef void _draw(self, Device* device, int step, bint idle) noexcept nogil:
        cdef Stock* counters = self.card(device.card).counters.at
        cdef int index
        for index in range(device.draws.size):
            counters[device.draws.at[index].name].used[idle] += step * device.draws.at[index].amount

    cdef bint overdrawn(self, int number) noexcept nogil:
        cdef Device* device = self.device(number)
        cdef Stock* stock
        cdef int index
        for index in range(device.draws.size):
            stock = &self.card(device.card).counters.at[device.draws.at[index].name]
            if stock.used[False] > stock.size:
                return True
        for index in range(device.capacities.size if device.shareable else 0):
            if device.capacities.at[index].used[False] > device.capacities.at[index].size > 0:
                return True
        return device.holders[False] > device.sharers[False] > 0

    cdef uint64_t state_of(self, int number, bint idle) noexcept nogil:
        cdef Card* card = self.card(number)
        cdef Device* device
        cdef Stock* stock
        cdef uint64_t held
        cdef int index, capacity
        if card.state_in != idle:
            card.state, card.home, card.state_in = card.form, 0, idle
            for index in range(card.devices.size):
                device = self.device(card.devices.at[index])
                held = (device.holders[idle] > 0) + (device.holders[idle] > device.sharers[idle])
                for capacity in range(device.capacities.size):
                    stock = &device.capacities.at[capacity]
                    held += scramble(scramble(stock.used[idle]) * (2 * stock.name + 1))
                card.state = scramble(scramble(card.state + device.looks) + held)
                card.home = scramble(card.home + device.slice + 2)
        return card.state

    # Reach

    cdef Ints* reach(self, int node) noexcept nogil:
        cdef int entry = ints_get(&self.reach_of, node)
        return <Ints*>slab_at(&self.reaches, entry - 1) if entry else &self.no_slices

    cdef bint reaches_device(self, int node, int device) noexcept nogil:
        cdef Ints* reach = self.reach(node)
        cdef int index
        for index in range(reach.size):
            if reach.at[index] == self.device(device).slice:
                return True
        return False

    cdef bint selects_shared(self, int column) noexcept nogil:
        """Whether several nodes reach one of the column's devices, or its card."""
        cdef Ints* values = &self.column(column).values
        cdef int device, slice, card
        for device in range(values.size):
            if values.at[device]:
                slice, card = self.device(device).slice, self.device(device).card
                if slice != NOWHERE and (self.slice(slice).reached_by > 1 or card != NOWHERE and self.card(card).wide):
                    return True
        return False
