"""Enumerates the ways in which one node can serve one pod's claims.

The search is depth first: claim by claim, request by request, option by option, device by device. So way 0
is the first fit, and a request's earlier options come before its later ones. Where there are cards, the devices
are first put in the order that the mix prefers. The books are left as they were.

Plain enumeration loses: 4 of 8 alike GPUs can be had in 70 ways, and the gang's search would try them all.
Three rules leave only ways that matter:

1. A request takes its devices in that one order, so permutations never arise.
2. Of twins, a request takes the first left. Any way can be turned into one that obeys this rule by swapping
   twins, so none is lost. Cards are twins only while the same is left of them.
3. Ways that occupy the same number of each set of twins, and leave cards in the same states, count as one.

The problem is NP-hard all the same, so each search has a budget, and says so when it runs out.
"""

from libc.math cimport INFINITY
from libc.stdint cimport uint32_t, uint64_t
from libc.stdlib cimport free, realloc

from fluxion.memory cimport Ints, ints_clear, ints_cover, regrow
from fluxion.devices.inventory cimport NOWHERE, WHOLE, Device, Inventory, scramble
from fluxion.devices.supply cimport times_served

cdef enum:
    BUDGET = 20000  # devices picked


cdef inline int position_of(const Picks* picks, int device) noexcept nogil:
    cdef int index
    for index in range(picks.count):
        if picks.devices[index] == device:
            return index
    return -1


cdef class Allocator:
    def __cinit__(self, Inventory inventory not None, Mix mix not None):
        self.inventory, self.mix = inventory, mix

    def __dealloc__(self):
        free(self.picks)
        free(self.costs)
        ints_clear(&self.served)
        ints_clear(&self.candidates)

    cdef int make_room(self, int claims) except -1:
        cdef void* moved
        if claims > self.served.size:
            moved = realloc(self.picks, (2 * claims + 8) * sizeof(Picks))
            if moved != NULL:
                self.picks = <Picks*>moved
            if moved == NULL or not ints_cover(&self.served, claims):
                raise MemoryError
        return 0

    # Counting

    cdef int at_most(self, Demand* demand, int node, int maximum, bint idle) noexcept nogil:
        """An upper bound on how many such pods the node can serve. 0 if even one pod is proved too many."""
        cdef int claim, request, option, times
        for claim in range(demand.n_claims):
            if self.served.at[claim]:
                continue
            for request in range(demand.claims[claim].first_request, demand.claims[claim].end_request):
                times = 0
                for option in range(demand.first_option.at[request], demand.first_option.at[request + 1]):
                    times += times_served(self.inventory, &demand.options[option], node, maximum - times, idle)
                if times == 0:
                    return 0
                if demand.claims[claim].shared == NOT_SHARED:
                    maximum = times
        if demand.plain and (demand.single or not self.inventory.cards.used):
            return maximum
        if not self._gather(demand, node, idle):
            return maximum
        if not self.any_shareable:
            maximum = self._by_total(maximum)
        return maximum if maximum and self._search(0) != EXHAUSTED else 0

    cdef int _by_total(self, int maximum) noexcept nogil:
        """Requests compete for devices, so each pod needs at least the sum of their least counts."""
        cdef Demand* demand = self.demand
        cdef OptionSpec* spec
        cdef int claim, request, option, least, each = 0, spare = 0
        for option in range(self.n_candidates):
            spare += not self.inventory.device(self.candidates.at[option]).holders[self.idle]
        for claim in range(demand.n_claims):
            if self.served.at[claim]:
                continue
            for request in range(demand.claims[claim].first_request, demand.claims[claim].end_request):
                least = MAX_PICKS
                for option in range(demand.first_option.at[request], demand.first_option.at[request + 1]):
                    spec = &demand.options[option]
                    least = min(least, 0 if spec.admin else 1 if spec.count == ALL else spec.count)
                if demand.claims[claim].shared == NOT_SHARED:
                    each += least
                else:
                    spare -= least
        if spare < 0:
            return 0
        return min(maximum, spare // each) if each else maximum

    # Searching

    cdef Outcome find(self, Demand* demand, int node, int choice, bint idle) noexcept nogil:
        if choice >= MAX_WAYS or not self._gather(demand, node, idle):
            demand.gave_up += 1
            return GAVE_UP
        if self.any_card and not idle:
            self._rank()
        return self._search(choice)

    cdef void hold_picks(self, int step) noexcept nogil:
        """Hold what the last search picked, or with -1 let it go."""
        cdef int claim, index
        for claim in range(self.demand.n_claims):
            for index in range(self.picks[claim].count):
                self._hold(&self.picks[claim], index, step)

    cdef Outcome _search(self, int choice) noexcept nogil:
        cdef int claim
        self.wanted, self.n_seen, self.steps, self.effect_on_cards = choice, 0, 0, 0
        for claim in range(self.demand.n_claims):
            self.picks[claim].count = 0
        cdef Outcome outcome = self._claim(0)
        self.hold_picks(-1)
        self.demand.gave_up += outcome == GAVE_UP
        return outcome

    cdef bint _gather(self, Demand* demand, int node, bint idle) noexcept nogil:
        """List the devices that the node reaches and some option selects. False when memory is short."""
        cdef Ints* reach = self.inventory.reach(node)
        cdef Ints* devices
        cdef OptionSpec* spec
        cdef int slice, index, option
        if not ints_cover(&self.candidates, self.inventory.devices.used):
            return False
        self.demand, self.node, self.idle = demand, node, idle
        self.n_candidates, self.partial, self.any_card, self.any_shareable = 0, False, False, False
        for slice in range(reach.size):
            self.partial |= self.inventory.slice(reach.at[slice]).partial
            devices = &self.inventory.slice(reach.at[slice]).devices
            for index in range(devices.size):
                for option in range(demand.n_options):
                    spec = &demand.options[option]
                    if spec.count != ON_SITE and self.inventory.value(spec.column, devices.at[index]):
                        self.candidates.at[self.n_candidates] = devices.at[index]
                        self.n_candidates += 1
                        self.any_card |= self.inventory.device(devices.at[index]).card != NOWHERE
                        self.any_shareable |= self.inventory.device(devices.at[index]).shareable
                        break
        return True

    cdef void _rank(self) noexcept nogil:
        """Sort the candidates by their cost to the first option that could have them. Equals keep their order."""
        cdef OptionSpec* spec
        cdef int position, place, option, device, share
        cdef double cost
        self.costs = <double*>regrow(self.costs, 0, self.n_candidates * sizeof(double))
        for position in range(self.n_candidates):
            device, cost = self.candidates.at[position], INFINITY
            for option in range(self.demand.n_options):
                spec = &self.demand.options[option]
                if spec.count != ON_SITE and not spec.admin and self.inventory.value(spec.column, device):
                    share = self.inventory.share_in(spec.column, device)
                    if self.inventory.times(device, share, 1, False):
                        cost = self.mix.cost(device, share)
                        break
            place = position
            while place and self.costs[place - 1] > cost:
                self.costs[place], self.candidates.at[place] = self.costs[place - 1], self.candidates.at[place - 1]
                place -= 1
            self.costs[place], self.candidates.at[place] = cost, device

    cdef Outcome _claim(self, int claim) noexcept nogil:
        if claim == self.demand.n_claims:
            return self._complete()
        if self.served.at[claim]:
            return self._claim(claim + 1)
        return self._request(claim, self.demand.claims[claim].first_request)

    cdef Outcome _request(self, int claim, int request) noexcept nogil:
        if request == self.demand.claims[claim].end_request:
            return self._claim(claim + 1)
        cdef int option, before = self.picks[claim].count
        cdef OptionSpec* spec
        cdef Outcome outcome = EXHAUSTED
        for option in range(self.demand.first_option.at[request], self.demand.first_option.at[request + 1]):
            spec = &self.demand.options[option]
            if before + max(spec.count, 1) > MAX_PICKS:
                continue
            if spec.count == ALL:
                outcome = self._all(claim, request, option)
            elif spec.count != ON_SITE:
                outcome = self._some(claim, request, option, 0, spec.count)
            elif self.inventory.value(spec.column, self.node):
                self._push(claim, option, NO_DEVICE)
                outcome = self._request(claim, request + 1)
            if outcome != EXHAUSTED:
                break
            self._pop_to(claim, before)
        return outcome

    cdef Outcome _all(self, int claim, int request, int option) noexcept nogil:
        cdef int position, device, before = self.picks[claim].count
        if self.partial:
            return EXHAUSTED
        for position in range(self.n_candidates):
            device = self.candidates.at[position]
            if self.inventory.value(self.demand.options[option].column, device):
                if self.picks[claim].count == MAX_PICKS or not self._usable(claim, option, device):
                    return EXHAUSTED
                self._push(claim, option, device)
        return self._request(claim, request + 1) if self.picks[claim].count > before else EXHAUSTED

    cdef Outcome _some(self, int claim, int request, int option, int start, int left) noexcept nogil:
        if left == 0:
            return self._request(claim, request + 1)
        if self.steps > BUDGET:
            return GAVE_UP
        if not self._enough(claim, option, start, left):
            return EXHAUSTED
        cdef int position, device
        cdef Outcome outcome
        for position in range(start, self.n_candidates):
            device = self.candidates.at[position]
            if self._usable(claim, option, device) and not self._has_earlier_twin(claim, position):
                self._push(claim, option, device)
                outcome = self._some(claim, request, option, position + 1, left - 1)
                if outcome != EXHAUSTED:
                    return outcome
                self._pop_to(claim, self.picks[claim].count - 1)
        return EXHAUSTED

    cdef Outcome _complete(self) noexcept nogil:
        """Count the way at hand, unless it leaves the same behind as an earlier one."""
        cdef uint64_t effect = self.effect_on_cards, salt
        cdef int claim, index
        cdef bint shared, admin
        cdef Picks* picks
        cdef Device* device
        for claim in range(self.demand.n_claims):
            picks = &self.picks[claim]
            shared = self.demand.claims[claim].shared != NOT_SHARED
            for index in range(picks.count):
                # What a shared claim is given also decides where its other pods can go.
                admin = picks.admin >> index & 1
                salt = scramble(2 * claim + admin + 1) if shared else 0
                if picks.devices[index] == NO_DEVICE:
                    effect += scramble(salt + picks.options[index]) if shared else 0
                elif shared or not (admin or self.inventory.device(picks.devices[index]).card != NOWHERE):
                    device = self.inventory.device(picks.devices[index])
                    effect += scramble(salt + device.looks + device.slice)
        for index in range(self.n_seen):
            if self.seen[index] == effect:
                return EXHAUSTED
        if self.n_seen == self.wanted:
            return FOUND
        self.seen[self.n_seen] = effect
        self.n_seen += 1
        return EXHAUSTED

    cdef void _push(self, int claim, int option, int device) noexcept nogil:
        cdef Picks* picks = &self.picks[claim]
        cdef uint32_t bit = <uint32_t>1 << picks.count
        cdef OptionSpec* spec = &self.demand.options[option]
        picks.devices[picks.count] = device
        picks.shares[picks.count] = (
            WHOLE if device == NO_DEVICE or spec.admin else self.inventory.share_in(spec.column, device)
        )
        picks.options[picks.count] = option
        picks.admin = picks.admin | bit if spec.admin else picks.admin & ~bit
        self._hold(picks, picks.count, 1)
        picks.count += 1
        self.steps += 1

    cdef void _pop_to(self, int claim, int count) noexcept nogil:
        while self.picks[claim].count > count:
            self.picks[claim].count -= 1
            self._hold(&self.picks[claim], self.picks[claim].count, -1)

    cdef void _hold(self, Picks* picks, int index, int step) noexcept nogil:
        if occupies(picks, index):
            self.effect_on_cards -= self._mark(self.inventory.device(picks.devices[index]).card)
            self.inventory.hold(picks.devices[index], picks.shares[index], step, self.idle)
            self.effect_on_cards += self._mark(self.inventory.device(picks.devices[index]).card)

    cdef uint64_t _mark(self, int card) noexcept nogil:
        """Equal for twin cards."""
        if card == NOWHERE:
            return 0
        cdef uint64_t state = self.inventory.state_of(card, self.idle)
        return scramble(state + self.inventory.card(card).home)

    cdef bint _enough(self, int claim, int option, int start, int left) noexcept nogil:
        """Whether `left` usable devices remain; under a distinct constraint, with as many values."""
        cdef ConstraintSpec* constraints = self.demand.claims[claim].constraints
        cdef int values[MAX_PICKS]
        cdef int position, device, index, column = -1, found = 0
        for index in range(32):
            if self.demand.options[option].constraints >> index & 1 and constraints[index].distinct:
                column = constraints[index].column
        for position in range(start, self.n_candidates):
            device = self.candidates.at[position]
            if self._usable(claim, option, device):
                values[found] = device if column < 0 else self.inventory.value(column, device)
                index = 0
                while values[index] != values[found]:
                    index += 1
                found += index == found
                if found == left:
                    return True
        return False

    cdef bint _usable(self, int claim, int option, int device) noexcept nogil:
        cdef OptionSpec* spec = &self.demand.options[option]
        cdef Picks* picks = &self.picks[claim]
        if not self.inventory.value(spec.column, device):
            return False
        if not self.inventory.device(device).shareable and position_of(picks, device) >= 0:
            return False
        if not (spec.admin or self.inventory.times(device, self.inventory.share_in(spec.column, device), 1, self.idle)):
            return False
        cdef ConstraintSpec* constraint
        cdef int bit = 0, index, value
        while bit < 32 and spec.constraints >> bit:
            if spec.constraints >> bit & 1:
                constraint = &self.demand.claims[claim].constraints[bit]
                value = self.inventory.value(constraint.column, device)
                if not value:
                    return False
                for index in range(picks.count):
                    if self.demand.options[picks.options[index]].constraints >> bit & 1:
                        if (self.inventory.value(constraint.column, picks.devices[index]) == value) == (
                            constraint.distinct
                        ):
                            return False
            bit += 1
        return True

    cdef bint _has_earlier_twin(self, int claim, int position) noexcept nogil:
        cdef Device* device = self.inventory.device(self.candidates.at[position])
        cdef Device* other
        cdef int earlier
        if device.card != NOWHERE:
            return self._has_earlier_twin_card(claim, position)
        for earlier in range(position - 1, -1, -1):
            other = self.inventory.device(self.candidates.at[earlier])
            if other.slice != device.slice:
                break
            if (
                other.looks == device.looks
                and other.card == NOWHERE
                and position_of(&self.picks[claim], self.candidates.at[earlier]) < 0
                and (other.holders[self.idle] > 0) == (device.holders[self.idle] > 0)
            ):
                return True
        return False

    cdef bint _has_earlier_twin_card(self, int claim, int position) noexcept nogil:
        cdef Device* device = self.inventory.device(self.candidates.at[position])
        cdef Device* other
        cdef int earlier
        for earlier in range(0 if self._touches(claim, device.card) else position):
            other = self.inventory.device(self.candidates.at[earlier])
            if other.card != NOWHERE and other.ordinal == device.ordinal:
                if self._mark(other.card) == self._mark(device.card) and not self._touches(claim, other.card):
                    return True
        return False

    cdef bint _touches(self, int claim, int card) noexcept nogil:
        cdef Picks* picks = &self.picks[claim]
        cdef int index
        for index in range(picks.count):
            if picks.devices[index] != NO_DEVICE and self.inventory.device(picks.devices[index]).card == card:
                return True
        return False
