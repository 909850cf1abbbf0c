"""Room kept for waiting gangs, and what is left for other gangs."""

from libc.stdint cimport int64_t

from fluxion.memory cimport Stack, new_stack, slab_add, slab_drop, stack_clear, stack_push, zeroed
from fluxion.pack.layer cimport NO_WAY, Layer
from fluxion.pack.tables cimport AT_MOST, MAX_LAYERS, NONE, Index, Reservation, Seat, capacity_of, includes

from fluxion.pack import model

cdef double UNKNOWN = model.UNKNOWN


cdef class Reservations:
    def __cinit__(self):
        self.records = {}

    cdef long add(self, Tables tables, dict pods, double at, double end, int priority, bint firm) except -1:
        """`pods` has a count for each node and shape."""
        cdef int number
        self.made += 1
        numbers = self.records[self.made] = []
        for (node, shape), count in pods.items():
            number = slab_add(&tables.reserved)
            tables.reservation(number)[0] = Reservation(
                at, end, node, shape, count, priority, tables.nodes[node].first_reservation, firm, False
            )
            tables.nodes[node].first_reservation = number
            tables.shape(shape).users += 1
            numbers.append(number)
        return self.made

    cdef int remove(self, Tables tables, key) except -1:
        for number in self.records.pop(key):
            _drop(tables, number)
        return 0

    cdef int remove_node(self, Tables tables, int node) except -1:
        for numbers in self.records.values() if tables.nodes[node].first_reservation != NONE else ():
            for number in [each for each in numbers if tables.reservation(each).node == node]:
                numbers.remove(number)
                _drop(tables, number)
        return 0

    cdef list periods(self, Tables tables):
        return [
            (tables.reservation(numbers[0]).at, tables.reservation(numbers[0]).end)
            for numbers in self.records.values()
            if numbers and not tables.reservation(numbers[0]).aside
        ]

    cdef int veto(self, Tables tables, const Shape* shape, int priority, double end, uint8_t** vetoed) except -1:
        """Mark the nodes where a pod of the shape would bar a reserved pod, by a rule of either pod."""
        cdef Reservation* reservation
        for numbers in self.records.values() if shape.n_rules or shape.marks.size else ():
            for number in numbers:
                reservation = tables.reservation(number)
                if _heeds(Asker(0, end, priority, False), reservation) and reservation.at < end:
                    _bar(tables, vetoed, shape, tables.shape(reservation.shape), reservation.node)
                    _bar(tables, vetoed, tables.shape(reservation.shape), shape, reservation.node)
        return 0


cdef void _drop(Tables tables, int number) noexcept:
    cdef Reservation* reservation = tables.reservation(number)
    cdef int* link = &tables.nodes[reservation.node].first_reservation
    while link[0] != number:
        link = &tables.reservation(link[0]).next
    link[0] = reservation.next
    tables.forget_shape(reservation.shape)
    slab_drop(&tables.reserved, number)


cdef int _bar(Tables tables, uint8_t** vetoed, const Shape* ruling, const Shape* marked, int node) except -1:
    cdef Index* index
    cdef int place, member, domain
    for place in range(ruling.n_rules):
        if ruling.rules[place].bound == AT_MOST and includes(&marked.marks, ruling.rules[place].counter):
            tables.refresh_counter(ruling.rules[place].counter)
            index = tables.index(tables.counter(ruling.rules[place].counter).index)
            domain = index.domain_of[node]
            if vetoed[0] == NULL:
                vetoed[0] = <uint8_t*>zeroed(tables.span, 1)
            if domain != NONE and not vetoed[0][node]:
                for member in range(index.starts[domain], index.starts[domain + 1]):
                    vetoed[0][index.members[member]] = BARS_RESERVED
    return 0


cdef inline bint _heeds(Asker asker, const Reservation* reservation) noexcept nogil:
    return not reservation.aside and reservation.priority >= asker.priority and (reservation.firm or asker.is_estimate)


cdef inline int64_t _amount(const Shape* shape, int pool) noexcept nogil:
    cdef int place
    for place in range(shape.n_amounts):
        if shape.amounts[place].pool == pool:
            return shape.amounts[place].amount
    return 0


cdef inline bint _overlaps(Asker asker, const Reservation* other) noexcept nogil:
    return _heeds(asker, other) and asker.now < other.end and (other.at < asker.end or other.at == UNKNOWN)


cdef inline bint _covers(const Reservation* reservation, double moment) noexcept nogil:
    return reservation.at == moment or reservation.at < moment < reservation.end


cdef inline bint _stays(const Seat* seat, double moment) noexcept nogil:
    """Nobody knows what will have ended by UNKNOWN, so a node drains: every seat counts."""
    return seat.end > moment or moment == UNKNOWN


cdef int unreserved_room(Tables tables, const Shape* shape, int node, Asker asker, int room) noexcept nogil:
    """How much of `room` delays no reservation. Use rises only where one starts, so only those moments are checked."""
    cdef int place, number = tables.nodes[node].first_reservation
    cdef int64_t spare
    cdef Reservation* other
    while number != NONE and room:
        other = tables.reservation(number)
        number = other.next
        for place in range(shape.n_amounts if _overlaps(asker, other) else 0):
            spare = _free_at(tables, asker, node, shape.amounts[place].pool, max(other.at, asker.now))
            room = min(room, max(spare, 0) // shape.amounts[place].amount)
    for place in range(MAX_LAYERS if shape.layered else 0):
        if room and shape.demands[place] != NONE:
            room = _room_in_layer(tables, place, shape.demands[place], node, asker, room)
    return room


cdef int64_t _free_at(Tables tables, Asker asker, int node, int pool, double moment) noexcept nogil:
    cdef int64_t spare = capacity_of(tables.pool(pool), node)
    cdef int number = tables.nodes[node].first_seat
    cdef Seat* seat
    cdef Reservation* other
    while number != NONE:
        seat = tables.seat_at(number)
        if _stays(seat, moment) and not seat.suspensions:
            spare -= _amount(tables.shape(seat.shape), pool)
        number = seat.next
    number = tables.nodes[node].first_reservation
    while number != NONE:
        other = tables.reservation(number)
        if _heeds(asker, other) and _covers(other, moment):
            spare -= other.pods * _amount(tables.shape(other.shape), pool)
        number = other.next
    return spare


cdef int _room_in_layer(Tables tables, int layer, int demand, int node, Asker asker, int room) noexcept nogil:
    """A layer cannot be summed, so the asker really takes tickets, and gives back those that are in the way."""
    cdef Stack rivals = new_stack(), held = new_stack()
    cdef int place, number = tables.nodes[node].first_reservation
    cdef double moment, checked = -1
    cdef Reservation* other
    while number != NONE:
        other = tables.reservation(number)
        if _overlaps(asker, other) and tables.shape(other.shape).demands[layer] != NONE:
            stack_push(&rivals, number)
        number = other.next
    if not rivals.size:
        return room
    _take(tables, layer, node, demand, room, &held)
    for place in range(rivals.size):
        moment = max(tables.reservation(rivals.at[place]).at, asker.now)
        while moment != checked and held.size and not _are_served(tables, layer, node, &rivals, moment):
            _give_back(tables, layer, &held, held.size - 1)
        checked = moment
    room = held.size
    _give_back(tables, layer, &held, 0)
    stack_clear(&held)
    stack_clear(&rivals)
    return room


cdef bint _are_served(Tables tables, int layer, int node, const Stack* reservations, double moment) noexcept nogil:
    """Whether the pods that are reserved for that moment get their tickets, in the order that they were planned."""
    cdef Stack held = new_stack()
    cdef Reservation* other
    cdef bint served = True
    cdef int place
    _suppose_ended(tables, layer, node, moment, True)
    for place in range(reservations.size - 1, -1, -1):
        other = tables.reservation(reservations.at[place])
        if served and _covers(other, moment):
            served = _take(tables, layer, node, tables.shape(other.shape).demands[layer], other.pods, &held)
    _give_back(tables, layer, &held, 0)
    _suppose_ended(tables, layer, node, moment, False)
    stack_clear(&held)
    return served


cdef void _suppose_ended(Tables tables, int layer, int node, double moment, bint ended) noexcept nogil:
    cdef int number = tables.nodes[node].first_seat
    cdef Seat* seat
    while number != NONE:
        seat = tables.seat_at(number)
        number = seat.next
        if seat.tickets[layer] == NONE or seat.suspensions or _stays(seat, moment):
            continue
        if ended:
            (<Layer>tables.layers[layer]).suspend(seat.tickets[layer])
        else:
            (<Layer>tables.layers[layer]).resume(seat.tickets[layer])


cdef bint _take(Tables tables, int layer, int node, int demand, int pods, Stack* held) noexcept nogil:
    """Whether all the pods got a ticket."""
    cdef int ticket
    for _ in range(pods):
        ticket = (<Layer>tables.layers[layer]).take(node, demand, 0)
        if ticket == NO_WAY:
            return False
        stack_push(held, ticket)
    return True


cdef void _give_back(Tables tables, int layer, Stack* held, int kept) noexcept nogil:
    while held.size > kept:
        held.size -= 1
        (<Layer>tables.layers[layer]).give_back(held.at[held.size])
