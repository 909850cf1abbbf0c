"""Who holds which device.

An allocation is the devices of one claim. A ticket is one pod's use of some allocations: a chain of links. Pods
can share an allocation, and a pinned allocation outlasts its pods, as an allocated claim does. Devices are held while

    a pod uses their allocation, or the allocation is pinned and none of its pods is suspended.

So suspending all of a claim's pods frees its devices, which is what their end would lead to.
"""

from fluxion.memory cimport (
    Slab, ints_assign, slab_add, slab_at, slab_check, slab_clear, slab_drop, slab_has, slab_pop, slab_reserve,
)
from fluxion.devices.allocator cimport (
    FOUND, MAX_PICKS, NO_DEVICE, NOT_SHARED, ON_SITE, Demand, OptionSpec, Picks, Allocator, occupies,
)
from fluxion.devices.demands cimport free_demand, lay_out
from fluxion.devices.harms cimport Harms
from fluxion.devices.inventory cimport WHOLE, Inventory
from fluxion.devices.mix cimport Mix
from fluxion.pack.appraiser cimport Appraiser, Harm
from fluxion.pack.layer cimport NO_WAY
from fluxion.pack.tables cimport NONE, Shape, Tables

from fluxion.devices.model import Pick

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


cdef class DeviceBook(Appraiser):
    cdef readonly Inventory inventory
    cdef Allocator allocator
    cdef Mix mix
    cdef Harms harms
    cdef long serials
    cdef Slab demands, allocations, links

    def __cinit__(self, cause):
        self.cause = cause
        self.inventory = Inventory()
        self.mix = Mix(self.inventory)
        self.allocator = Allocator(self.inventory, self.mix)
        self.harms = Harms(self.allocator)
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
            lay_out(self.inventory, self._demand(number), list(claims))
            ints_assign(&self._demand(number).keeps, list(keeps))
        except BaseException:
            free_demand(self._demand(number))
            slab_drop(&self.demands, number)
            raise
        for allocation in allocations:
            self._at(allocation).references += 1
        self.serials += 1
        self._demand(number).serial = self.serials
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

    def set_mix(self, wants):
        cdef list listed = list(wants)
        for want in listed:
            slab_check(&self.inventory.columns, want.column)
        self.mix.replace(listed)

    # Allocations

    def add_allocation(self):
        cdef int number = slab_add(&self.allocations)
        self._at(number).references = 1
        return number

    def set_allocation(self, int number, devices, shares=()):
        cdef Allocation* allocation = self._at(slab_check(&self.allocations, number))
        cdef Picks picks
        picks.count = picks.admin = 0
        for device, share in [*[(each, WHOLE) for each in dict.fromkeys(devices)], *shares]:
            if picks.count == MAX_PICKS:
                raise ValueError(f"an allocation has at most {MAX_PICKS} devices")
            picks.devices[picks.count] = slab_check(&self.inventory.devices, device)
            picks.shares[picks.count] = slab_check(&self.inventory.shares, share)
            picks.count += 1
        self._fill(allocation, &picks)
        allocation.pinned, allocation.searched = True, False
        self._settle(allocation)

    def pin(self, int number):
        cdef Allocation* allocation = self._at(slab_check(&self.allocations, number))
        allocation.references += 1
        allocation.pinned = True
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
                self.inventory.share(allocation.picks.shares[index]).mentions += mentions
            if holders and occupies(&allocation.picks, index):
                self.inventory.hold(allocation.picks.devices[index], allocation.picks.shares[index], holders, False)

    cdef void _settle(self, Allocation* allocation) noexcept nogil:
        cdef bint in_force = allocation.users > 0 or (allocation.pinned and allocation.suspended == 0)
        if in_force != allocation.in_force:
            allocation.in_force = in_force
            self._count(allocation, 1 if in_force else -1, 0)
        if allocation.searched and not allocation.pinned and allocation.users + allocation.suspended == 0:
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

    def allocations_of(self, int ticket):
        cdef int link = self._link(self._ticket(ticket)).next
        cdef list allocations = []
        while link != END:
            allocations.append(self._link(link).allocation)
            link = self._link(link).next
        return allocations

    def picks(self, int ticket, int number):
        cdef Demand* demand = self._demand(slab_check(&self.demands, number))
        cdef list allocations = self.allocations_of(ticket)
        if len(allocations) < demand.n_claims:
            raise ValueError("the ticket was not taken for this demand")
        return [self._picks_of(self._at(allocations[claim]), demand, claim) for claim in range(demand.n_claims)]

    cdef list _picks_of(self, Allocation* allocation, Demand* demand, int claim):
        cdef int first = first_option(demand, claim), device
        cdef OptionSpec* option
        cdef list picks = []
        for index in range(allocation.picks.count):
            if not (allocation.searched and 0 <= first + allocation.picks.options[index] < demand.n_options):
                raise ValueError("the ticket was not taken for this demand")
            option, device = &demand.options[first + allocation.picks.options[index]], allocation.picks.devices[index]
            share = allocation.picks.shares[index]
            picks.append(Pick(option.request, option.rank, None if device == NO_DEVICE else device, share))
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
        cdef Picks* picks = &allocation.picks
        cdef int index, held = 0
        if allocation.in_force:
            return True
        while held < picks.count:
            if occupies(picks, held):
                if not self.inventory.times(picks.devices[held], picks.shares[held], 1, False):
                    break
                self.inventory.hold(picks.devices[held], picks.shares[held], 1, False)
            held += 1
        for index in range(held):
            if occupies(picks, index):
                self.inventory.hold(picks.devices[index], picks.shares[index], -1, False)
        return held == picks.count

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

    cdef bint appraises(self, int number) noexcept nogil:
        return self.inventory.cards.used and (number != NONE or self.mix.n_kinds)

    cdef Harm harm(self, Tables tables, const Shape* shape, int number, int node) noexcept nogil:
        return self.harms.of(tables, shape, NULL if number == NONE else self._demand(number), node)


cdef inline int first_option(Demand* demand, int claim) noexcept nogil:
    return demand.first_option.at[demand.claims[claim].first_request]
