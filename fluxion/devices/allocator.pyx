"""Enumerates the ways in which one node can serve one pod's claims.

The search is depth first: claim by claim, request by request, option by option, device by device. So way 0
is the first fit, and a request's earlier options come before its later ones. No books change.

Plain enumeration loses: 4 of 8 alike GPUs can be had in 70 ways, and the gang's search would try them all.
Three rules leave only ways that matter:

1. A request takes its devices in slice order, so permutations never arise.
2. Of twins, a request takes the first left. Any way can be turned into one that obeys this rule by swapping
   twins, so none is lost.
3. Ways that occupy the same number of each set of twins count as one, whichever request took which.

The problem is NP-hard all the same, so each search has a budget, and says so when it runs out.
"""

from libc.stdint cimport uint32_t, uint64_t
from libc.stdlib cimport free, realloc

from fluxion.memory cimport Ints, ints_clear, ints_cover
from fluxion.devices.inventory cimport Device, Inventory, scramble

cdef enum:
    BUDGET = 20000  # devices picked


cdef inline int position_of(const Picks* picks, int device) noexcept nogil:
    cdef int index
    for index in range(picks.count):
        if picks.devices[index] == device:
            return index
    return -1


cdef class Allocator:
    def __cinit__(self, Inventory inventory not None):
        self.inventory = inventory

    def __dealloc__(self):
        free(self.picks)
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
                    times += self._times(&demand.options[option], node, maximum - times, idle)
                if times == 0:
                    return 0
                if demand.claims[claim].shared == NOT_SHARED:
                    maximum = times
        if demand.plain:
            return maximum
        if not self._gather(demand, node, idle):
            return maximum
        maximum = self._by_total(maximum)
        return maximum if maximum and self.find(demand, node, 0, idle) != EXHAUSTED else 0

    cdef int _times(self, OptionSpec* option, int node, int maximum, bint idle) noexcept nogil:
        """How often the option could be served if nothing else were asked for."""
        if option.count == ON_SITE:
            return maximum if self.inventory.value(option.column, node) else 0
        cdef Ints* reach = self.inventory.reach(node)
        cdef Ints* devices
        cdef int slice, index, device, found = 0
        cdef int count = 1 if option.count == ALL else option.count
        cdef long enough = count if option.admin else <long>count * maximum
        for slice in range(reach.size):
            devices = &self.inventory.slice(reach.at[slice]).devices
            for index in range(devices.size):
                device = devices.at[index]
                if self.inventory.value(option.column, device):
                    found += idle or option.admin or not self.inventory.device(device).holders
                    if found >= enough:
                        return min(maximum, 1) if option.count == ALL and not option.admin else maximum
        return min(found, 1) if option.count == ALL else found // count

    cdef int _by_total(self, int maximum) noexcept nogil:
        """Requests compete for devices, so each pod needs at least the sum of their least counts."""
        cdef Demand* demand = self.demand
        cdef OptionSpec* spec
        cdef int claim, request, option, least, each = 0, spare = 0
        for option in range(self.n_candidates):
            spare += self.idle or not self.inventory.device(self.candidates.at[option]).holders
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
        cdef Outcome outcome = GAVE_UP
        if choice < MAX_WAYS and self._gather(demand, node, idle):
            self.wanted, self.n_seen, self.steps = choice, 0, 0
            outcome = self._claim(0)
        demand.gave_up += outcome == GAVE_UP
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
        self.n_candidates, self.partial = 0, False
        for slice in range(reach.size):
            self.partial |= self.inventory.slice(reach.at[slice]).partial
            devices = &self.inventory.slice(reach.at[slice]).devices
            for index in range(devices.size):
                for option in range(demand.n_options):
                    spec = &demand.options[option]
                    if spec.count != ON_SITE and self.inventory.value(spec.column, devices.at[index]):
                        self.candidates.at[self.n_candidates] = devices.at[index]
                        self.n_candidates += 1
                        break
        return True

    cdef Outcome _claim(self, int claim) noexcept nogil:
        if claim == self.demand.n_claims:
            return self._complete()
        self.picks[claim].count = 0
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
            self.picks[claim].count = before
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
                self.picks[claim].count -= 1
        return EXHAUSTED

    cdef Outcome _complete(self) noexcept nogil:
        """Count the way at hand, unless it leaves the same behind as an earlier one."""
        cdef uint64_t effect = 0, salt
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
                elif shared or not admin:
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
        picks.devices[picks.count] = device
        picks.options[picks.count] = option
        picks.admin = picks.admin | bit if self.demand.options[option].admin else picks.admin & ~bit
        picks.count += 1
        self.steps += 1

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
        if not self.inventory.value(spec.column, device) or position_of(picks, device) >= 0:
            return False
        if not (spec.admin or self._free(claim, device)):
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

    cdef bint _free(self, int claim, int device) noexcept nogil:
        """Whether neither an allocation nor one of the pod's earlier claims occupies the device."""
        cdef int earlier, index
        if self.inventory.device(device).holders and not self.idle:
            return False
        for earlier in range(claim):
            index = position_of(&self.picks[earlier], device)
            if index >= 0 and not self.picks[earlier].admin >> index & 1:
                return False
        return True

    cdef bint _has_earlier_twin(self, int claim, int position) noexcept nogil:
        cdef int number = self.candidates.at[position], earlier, other
        cdef Device* device = self.inventory.device(number)
        for earlier in range(position - 1, -1, -1):
            other = self.candidates.at[earlier]
            if self.inventory.device(other).slice != device.slice:
                break
            if (
                self.inventory.device(other).looks == device.looks
                and position_of(&self.picks[claim], other) < 0
                and self._free(claim, other) == self._free(claim, number)
            ):
                return True
        return False
