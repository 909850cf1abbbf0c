"""Counts what a node has for one option, without a search. See supply.pxd."""

from libc.stdint cimport int64_t

from fluxion.memory cimport Ints
from fluxion.devices.allocator cimport ALL, ON_SITE
from fluxion.devices.inventory cimport NOWHERE, Card, Device, Draw, Stock

cdef enum:
    HEEDED_COUNTERS = 64  # of one card; to heed fewer only loosens the bound


cdef int times_served(Inventory inventory, const OptionSpec* option, int node, int maximum, bint idle) noexcept nogil:
    if option.count == ON_SITE:
        return maximum if inventory.value(option.column, node) else 0
    cdef Ints* reach = inventory.reach(node)
    cdef Ints* listed
    cdef Device* device
    cdef int slice, index, times, most = 0
    cdef int count = 1 if option.count == ALL else option.count
    cdef int64_t found = 0, enough = count if option.admin else <int64_t>count * maximum
    for slice in range(reach.size):
        listed = &inventory.slice(reach.at[slice]).devices
        for index in range(listed.size):
            if inventory.value(option.column, listed.at[index]):
                device = inventory.device(listed.at[index])
                if option.admin or device.card == NOWHERE:
                    times = option.admin or not device.holders[idle]
                else:
                    times = inventory.times(
                        listed.at[index], inventory.share_in(option.column, listed.at[index]), maximum, idle
                    )
                found, most = found + times, max(most, times)
                if found >= enough and (option.admin or not inventory.cards.used):
                    return min(maximum, 1) if option.count == ALL and not option.admin else maximum
    if option.count == ALL:
        return min(most, maximum)
    for slice in range(reach.size if found > 1 and not option.admin else 0):
        listed = &inventory.slice(reach.at[slice]).cards
        for index in range(listed.size):
            found -= _overlap(inventory, inventory.card(listed.at[index]), reach.at[slice], option.column, idle)
    return min(found // count, maximum)


cdef int _overlap(Inventory inventory, const Card* card, int slice, int column, bint idle) noexcept nogil:
    """Of the card's free partitions in the slice, at least how many its scarcest counter cannot serve at once."""
    cdef int64_t least[HEEDED_COUNTERS]
    cdef int drawing[HEEDED_COUNTERS]
    cdef int index, place, number, excess = 0, heeded = min(card.counters.size, HEEDED_COUNTERS)
    cdef Device* device
    cdef Draw* draw
    cdef Stock* counter
    for index in range(heeded):
        drawing[index] = 0
    for index in range(card.devices.size if heeded else 0):
        number = card.devices.at[index]
        device = inventory.device(number)
        if device.slice != slice or device.holders[idle] or not inventory.value(column, number):
            continue
        if inventory.times(number, inventory.share_in(column, number), 1, idle):
            for place in range(device.draws.size):
                draw = &device.draws.at[place]
                if draw.name < heeded and draw.amount:
                    least[draw.name] = min(least[draw.name], draw.amount) if drawing[draw.name] else draw.amount
                    drawing[draw.name] += 1
    for index in range(heeded):
        counter = &card.counters.at[index]
        if drawing[index]:
            excess = max(excess, drawing[index] - (counter.size - counter.used[idle]) // least[index])
    return excess
