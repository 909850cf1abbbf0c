"""Who holds which device.

An allocation is the devices of one claim. A ticket is one pod's use of some allocations: a chain of links. Pods
can share an allocation, and a pinned allocation outlasts its pods, as an allocated claim does. Devices are held while

    a pod uses their allocation, or the allocation is pinned and none of its pods is suspended.

So suspending all of a claim's pods frees its devices, which is what their end would lead to.
"""

from libc.stdlib cimport calloc, free

from fluxion.memory cimport (
    Slab, ints_assign, ints_clear, slab_add, slab_at, slab_check, slab_clear, slab_drop, slab_has, slab_pop,
    slab_reserve,
)
from fluxion.devices.inventory cimport Inventory
from fluxion.devices.allocator cimport (
    ALL, FOUND, MAX_PICKS, NO_DEVICE, NOT_SHARED, ON_SITE, ClaimSpec, Demand, OptionSpec, Picks, Allocator,
)
from fluxion.pack.layer cimport NO_WAY, Layer

from fluxion.devices.model import OnSite, Pick

cdef enum:
    END = -1

ctypedef struct Allocation:
    Picks picks
    int node  # where the search filled the allocation
    bint searched  # the search filled the allocation, which empties when its last ticket goes
    bint pinned, in_force
    int users, suspended  # tickets
    int references  # tickets, demands, and the caller of `add_allocation`

ctypedef struct Link:
    int allocation  # END in a ticket's first link, which only heads the chain
    int next
    bint suspended


cdef inline bint occupies(const Picks* picks, int index) noexcept nogil:
    return picks.devices[index] != NO_DEVICE and not picks.admin >> index & 1


cdef void free_demand(Demand* demand) noexcept nogil:
    free(demand.claims)
    free(demand.options)
    ints_clear(&demand.first_option)
    ints_clear(&demand.keeps)


cdef class DeviceBook(Layer):
    cdef readonly Inventory inventory
    cdef Allocator allocator
    cdef Slab demands, allocations, links

    def __cinit__(self, cause):
        self.cause = cause
        self.inventory = Inventory()
        self.allocator = Allocator(self.inventory)
        self.demands.width = sizeof(Demand)
        self.allocations.width = sizeof(Allocation)
        self.links.width = sizeof(Link)

    def __dealloc__(self):
        for number in range(self.demands.links.size):
            if slab_has(&self.demands, number):
                free_demand(self._demand(number))
        slab_clear(&self.demands)
        slab_clear(&self.allocations)
        slab_clear(&self.links)

    cdef inline Demand* _demand(self, int number) noexcept nogil:
        return <Demand*>slab_at(&self.demands, number)

    cdef inline Allocation* _at(self, int number) noexcept nogil:
        return <Allocation*>slab_at(&self.allocations, number)

    cdef inline Link* _link(self, int number) noexcept nogil:
        return <Link*>slab_at(&self.links, number)

    # Demands

    def add_demand(self, claims, keeps=()):
        cdef list shared = [claim.shared for claim in claims if claim.shared is not None]
        cdef list allocations = [slab_check(&self.allocations, allocation) for allocation in (*shared, *keeps)]
        self.allocator.make_room(len(claims))
        cdef int number = slab_add(&self.demands)
        try:
            self._lay_out(self._demand(number), list(claims))
            ints_assign(&self._demand(number).keeps, list(keeps))
        except BaseException:
            free_demand(self._demand(number))
            slab_drop(&self.demands, number)
            raise
        for allocation in allocations:
            self._at(allocation).references += 1
        return number

    cdef int _lay_out(self, Demand* demand, list claims) except -1:
        cdef list requests = [request for claim in claims for request in claim.requests], starts = [0]
        cdef ClaimSpec* spec
        demand.claims = <ClaimSpec*>calloc(len(claims) + 1, sizeof(ClaimSpec))
        demand.options = <OptionSpec*>calloc(sum(map(len, requests)) + 1, sizeof(OptionSpec))
        if demand.claims == NULL or demand.options == NULL:
            raise MemoryError
        demand.checked_at = -1
        demand.plain = len(requests) <= 1
        for claim in claims:
            if len(claim.constraints) > 32:
                raise ValueError("a claim has at most 32 constraints")
            spec = &demand.claims[demand.n_claims]
            demand.n_claims += 1
            spec.shared = NOT_SHARED if claim.shared is None else claim.shared
            spec.first_request = len(starts) - 1
            spec.end_request = spec.first_request + len(claim.requests)
            for index, constraint in enumerate(claim.constraints):
                spec.constraints[index].column = self._column(constraint.column, False)
                spec.constraints[index].distinct = constraint.distinct
            for request, options in enumerate(claim.requests):
                for rank, option in enumerate(options):
                    self._add_option(demand, option, request, rank, len(claim.constraints))
                starts.append(demand.n_options)
        return ints_assign(&demand.first_option, starts)

    cdef int _add_option(self, Demand* demand, option, int request, int rank, int constraints) except -1:
        cdef OptionSpec* spec = &demand.options[demand.n_options]
        demand.n_options += 1
        spec.request, spec.rank = request, rank
        if isinstance(option, OnSite):
            spec.column, spec.count = self._column(option.column, True), ON_SITE
            return 0
        if option.count < 1 and option.count != ALL:
            raise ValueError(f"cannot ask for {option.count} devices")
        spec.column, spec.admin = self._column(option.column, False), option.admin
        spec.count = min(option.count, MAX_PICKS + 1)
        for index in option.constraints:
            if not 0 <= index < constraints:
                raise ValueError(f"the claim has no constraint {index}")
            spec.constraints |= 1 << index
        if spec.constraints or not 0 < spec.count <= MAX_PICKS:
            demand.plain = False
        return 0

    cdef int _column(self, int number, bint of_sites) except -1:
        if self.inventory.column(slab_check(&self.inventory.columns, number)).of_sites != of_sites:
            raise ValueError(f"column {number} is of the wrong kind")
        return number

    def drop_demand(self, int number):
        cdef Demand* demand = self._demand(slab_check(&self.demands, number))
        for index in range(demand.n_claims):
            if demand.claims[index].shared != NOT_SHARED:
                self._forget(demand.claims[index].shared)
        for index in range(demand.keeps.size):
            self._forget(demand.keeps.at[index])
        free_demand(demand)
        slab_drop(&self.demands, number)

    def gave_up(self, int number):
        cdef Demand* demand = self._demand(slab_check(&self.demands, number))
        times, demand.gave_up = demand.gave_up, 0
        return times > 0

    # Allocations

    def add_allocation(self):
        cdef int number = slab_add(&self.allocations)
        self._at(number).references = 1
        return number

    def set_allocation(self, int number, devices):
        cdef Allocation* allocation = self._at(slab_check(&self.allocations, number))
        cdef Picks picks
        picks.count = picks.admin = 0
        for device in dict.fromkeys(devices):
            if picks.count == MAX_PICKS:
                raise ValueError(f"an allocation has at most {MAX_PICKS} devices")
            picks.devices[picks.count] = slab_check(&self.inventory.devices, device)
            picks.count += 1
        self._fill(allocation, &picks)
        allocation.pinned, allocation.searched = True, False
        self._settle(allocation)

    def drop_allocation(self, int number):
        cdef Allocation* allocation = self._at(slab_check(&self.allocations, number))
        allocation.pinned = False
        self._settle(allocation)
        self._forget(number)

    cdef void _fill(self, Allocation* allocation, const Picks* picks) noexcept nogil:
        """Replace the allocation's devices, or with NULL take them away."""
        self._count(allocation, -allocation.in_force, -1)
        if picks == NULL:
            allocation.picks.count = 0
        else:
            allocation.picks = picks[0]
        self._count(allocation, allocation.in_force, 1)

    cdef void _count(self, Allocation* allocation, int holders, int mentions) noexcept nogil:
        cdef int index
        for index in range(allocation.picks.count):
            if allocation.picks.devices[index] != NO_DEVICE:
                self.inventory.device(allocation.picks.devices[index]).mentions += mentions
            if occupies(&allocation.picks, index):
                self.inventory.device(allocation.picks.devices[index]).holders += holders

    cdef void _settle(self, Allocation* allocation) noexcept nogil:
        cdef bint in_force = allocation.users > 0 or (allocation.pinned and allocation.suspended == 0)
        if in_force != allocation.in_force:
            allocation.in_force = in_force
            self._count(allocation, 1 if in_force else -1, 0)
        if allocation.searched and allocation.users + allocation.suspended == 0:
            allocation.searched = False
            self._fill(allocation, NULL)

    cdef void _forget(self, int number) noexcept nogil:
        cdef Allocation* allocation = self._at(number)
        allocation.references -= 1
        if allocation.references == 0:
            self._fill(allocation, NULL)
            slab_drop(&self.allocations, number)

    # Tickets

    def join(self, allocations):
        cdef list checked = [slab_check(&self.allocations, allocation) for allocation in allocations]
        if not slab_reserve(&self.links, len(checked) + 1):
            raise MemoryError
        cdef int ticket = self._append(END, END), last = ticket
        for allocation in checked:
            last = self._append(last, allocation)
        return ticket

    def leave(self, int ticket):
        self.give_back(self._ticket(ticket))

    def picks(self, int ticket, int number):
        cdef Demand* demand = self._demand(slab_check(&self.demands, number))
        cdef int link = self._link(self._ticket(ticket)).next
        cdef list claims = []
        for claim in range(demand.n_claims):
            if link == END:
                raise ValueError("the ticket was not taken for this demand")
            claims.append(self._picks_of(self._at(self._link(link).allocation), demand, claim))
            link = self._link(link).next
        return claims

    cdef list _picks_of(self, Allocation* allocation, Demand* demand, int claim):
        cdef int first = first_option(demand, claim), device
        cdef OptionSpec* option
        cdef list picks = []
        for index in range(allocation.picks.count):
            if not (allocation.searched and 0 <= first + allocation.picks.options[index] < demand.n_options):
                raise ValueError("the ticket was not taken for this demand")
            option, device = &demand.options[first + allocation.picks.options[index]], allocation.picks.devices[index]
            picks.append(Pick(option.request, option.rank, None if device == NO_DEVICE else device))
        return picks

    cdef int _ticket(self, int number) except -1:
        if self._link(slab_check(&self.links, number)).allocation != END:
            raise KeyError(number)
        return number

    cdef int _append(self, int last, int allocation) noexcept nogil:
        cdef int number = slab_pop(&self.links)
        self._link(number).allocation, self._link(number).next = allocation, END
        if last != END:
            self._link(last).next = number
            self._at(allocation).references += 1
            self._at(allocation).users += 1
            self._settle(self._at(allocation))
        return number

    cdef void _move(self, int ticket, int users, int suspended) noexcept nogil:
        cdef int link = self._link(ticket).next
        cdef Allocation* allocation
        while link != END:
            allocation = self._at(self._link(link).allocation)
            allocation.users += users
            allocation.suspended += suspended
            self._settle(allocation)
            link = self._link(link).next

    # The layer

    cdef int room(self, int node, int number, int maximum, bint idle) noexcept nogil:
        cdef Demand* demand = self._demand(number)
        return self.allocator.at_most(demand, node, maximum, idle) if self._can_join(demand, node, idle) else 0

    cdef int take(self, int node, int number, int choice) noexcept nogil:
        cdef Demand* demand = self._demand(number)
        cdef int claim, index, allocation, ticket, last
        if not (
            slab_reserve(&self.links, demand.n_claims + demand.keeps.size + 1)
            and slab_reserve(&self.allocations, demand.n_claims)
            and self._can_join(demand, node, False)
        ):
            return NO_WAY
        # What the pod joins is held first, so that its other claims cannot be given the same devices.
        self._lean_on(demand, 1)
        cdef bint found = self.allocator.find(demand, node, choice, False) == FOUND
        self._lean_on(demand, -1)
        if not found:
            return NO_WAY
        ticket = last = self._append(END, END)
        for claim in range(demand.n_claims):
            allocation = demand.claims[claim].shared
            if allocation == NOT_SHARED:
                allocation = slab_pop(&self.allocations)
            if not self.allocator.served.at[claim]:
                self._record(self._at(allocation), demand, claim, node)
            last = self._append(last, allocation)
        for index in range(demand.keeps.size):
            last = self._append(last, demand.keeps.at[index])
        return ticket

    cdef void _lean_on(self, Demand* demand, int users) noexcept nogil:
        cdef int index
        for index in range(demand.keeps.size):
            self._at(demand.keeps.at[index]).users += users
            self._settle(self._at(demand.keeps.at[index]))
        for index in range(demand.n_claims):
            if self.allocator.served.at[index]:
                self._at(demand.claims[index].shared).users += users
                self._settle(self._at(demand.claims[index].shared))

    cdef void _record(self, Allocation* allocation, Demand* demand, int claim, int node) noexcept nogil:
        """Options are relative to the claim, whose pods may have different demands."""
        cdef int index
        self._fill(allocation, &self.allocator.picks[claim])
        for index in range(allocation.picks.count):
            allocation.picks.options[index] -= first_option(demand, claim)
        allocation.node, allocation.searched = node, True

    cdef bint _can_join(self, Demand* demand, int node, bint idle) noexcept nogil:
        """Whether a pod on the node can use what is chosen already. Marks those claims `served`."""
        cdef int index
        cdef Allocation* allocation
        for index in range(demand.keeps.size):
            if not (idle or self._intact(self._at(demand.keeps.at[index]))):
                return False
        for index in range(demand.n_claims):
            self.allocator.served.at[index] = False
            if demand.claims[index].shared != NOT_SHARED and not idle:
                allocation = self._at(demand.claims[index].shared)
                self.allocator.served.at[index] = allocation.searched
                if allocation.searched and not (
                    self._intact(allocation) and self._reaches(node, allocation, demand, index)
                ):
                    return False
        return True

    cdef bint _intact(self, Allocation* allocation) noexcept nogil:
        """False if the allocation's devices went to others while its pods were suspended."""
        cdef int index
        for index in range(0 if allocation.in_force else allocation.picks.count):
            if occupies(&allocation.picks, index) and self.inventory.device(allocation.picks.devices[index]).holders:
                return False
        return True

    cdef bint _reaches(self, int node, Allocation* allocation, Demand* demand, int claim) noexcept nogil:
        cdef int index, column
        for index in range(allocation.picks.count):
            if allocation.picks.devices[index] == NO_DEVICE:
                column = demand.options[first_option(demand, claim) + allocation.picks.options[index]].column
                if self.inventory.value(column, node) != self.inventory.value(column, allocation.node):
                    return False
            elif not self.inventory.reaches_device(node, allocation.picks.devices[index]):
                return False
        return True

    cdef void give_back(self, int ticket) noexcept nogil:
        cdef int link = ticket
        cdef Link gone
        if self._link(ticket).suspended:
            self._move(ticket, 0, -1)
        else:
            self._move(ticket, -1, 0)
        while link != END:
            gone = self._link(link)[0]
            slab_drop(&self.links, link)
            if gone.allocation != END:
                self._forget(gone.allocation)
            link = gone.next

    cdef void suspend(self, int ticket) noexcept nogil:
        if not self._link(ticket).suspended:
            self._link(ticket).suspended = True
            self._move(ticket, -1, 1)

    cdef void resume(self, int ticket) noexcept nogil:
        if self._link(ticket).suspended:
            self._link(ticket).suspended = False
            self._move(ticket, 1, -1)

    cdef bint reaches_out(self, int number) noexcept nogil:
        cdef Demand* demand = self._demand(number)
        cdef OptionSpec* option
        cdef int index
        for index in range(demand.n_claims):
            if demand.claims[index].shared != NOT_SHARED:
                return True
        for index in range(demand.keeps.size):
            if self._at(demand.keeps.at[index]).suspended:
                return True
        if demand.checked_at != self.inventory.revision:
            demand.checked_at, demand.selects_shared = self.inventory.revision, False
            for index in range(demand.n_options):
                option = &demand.options[index]
                if option.count != ON_SITE and not option.admin and self.inventory.selects_shared(option.column):
                    demand.selects_shared = True
        return demand.selects_shared


cdef inline int first_option(Demand* demand, int claim) noexcept nogil:
    return demand.first_option.at[demand.claims[claim].first_request]
