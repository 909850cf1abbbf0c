"""Who holds which device.

A grant is the devices of one claim. A ticket is one pod's use of some grants: a chain of links. Several pods
can use one grant, and a pinned grant outlasts its pods, as an allocated claim does. Its devices are held while

    a pod uses it, or it is pinned and none of its pods is suspended.

So suspending all of a claim's pods frees its devices, which is what their end would lead to.
"""

from libc.stdlib cimport calloc, free

from fluxion.memory cimport (
    Slab, ints_assign, ints_clear, slab_add, slab_at, slab_check, slab_clear, slab_drop, slab_has, slab_pop,
    slab_reserve,
)
from fluxion.devices.stock cimport Stock
from fluxion.devices.ways cimport (
    ALL, FOUND, MAX_PICKS, NO_DEVICE, NOT_SHARED, ON_SITE, ClaimSpec, Demand, OptionSpec, Picks, Ways,
)
from fluxion.pack.layer cimport NO_WAY, Layer

from fluxion.devices.model import OnSite, Pick

cdef enum:
    END = -1

ctypedef struct Grant:
    Picks picks
    int node  # where the search filled it
    bint searched  # the search filled it, so it is emptied when its last ticket goes
    bint pinned, in_force
    int users, suspended  # tickets
    int references  # tickets, demands, and the caller of `add_grant`

ctypedef struct Link:
    int grant  # END in a ticket's first link, which only heads the chain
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
    cdef readonly Stock stock
    cdef Ways ways
    cdef Slab demands, grants, links

    def __cinit__(self, str cause):
        self.cause = cause
        self.stock = Stock()
        self.ways = Ways(self.stock)
        self.demands.width = sizeof(Demand)
        self.grants.width = sizeof(Grant)
        self.links.width = sizeof(Link)

    def __dealloc__(self):
        for number in range(self.demands.links.size):
            if slab_has(&self.demands, number):
                free_demand(self._demand(number))
        slab_clear(&self.demands)
        slab_clear(&self.grants)
        slab_clear(&self.links)

    cdef inline Demand* _demand(self, int number) noexcept nogil:
        return <Demand*>slab_at(&self.demands, number)

    cdef inline Grant* _grant(self, int number) noexcept nogil:
        return <Grant*>slab_at(&self.grants, number)

    cdef inline Link* _link(self, int number) noexcept nogil:
        return <Link*>slab_at(&self.links, number)

    # Demands

    def add_demand(self, claims, keeps=()):
        cdef list shared = [claim.shared for claim in claims if claim.shared is not None]
        cdef list grants = [slab_check(&self.grants, grant) for grant in (*shared, *keeps)]
        self.ways.make_room(len(claims))
        cdef int number = slab_add(&self.demands)
        try:
            self._lay_out(self._demand(number), list(claims))
            ints_assign(&self._demand(number).keeps, list(keeps))
        except BaseException:
            free_demand(self._demand(number))
            slab_drop(&self.demands, number)
            raise
        for grant in grants:
            self._grant(grant).references += 1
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
        if self.stock.column(slab_check(&self.stock.columns, number)).of_sites != of_sites:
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

    # Grants

    def add_grant(self):
        cdef int number = slab_add(&self.grants)
        self._grant(number).references = 1
        return number

    def set_grant(self, int number, devices):
        cdef Grant* grant = self._grant(slab_check(&self.grants, number))
        cdef Picks picks
        picks.count = picks.admin = 0
        for device in dict.fromkeys(devices):
            if picks.count == MAX_PICKS:
                raise ValueError(f"a grant has at most {MAX_PICKS} devices")
            picks.devices[picks.count] = slab_check(&self.stock.devices, device)
            picks.count += 1
        self._fill(grant, &picks)
        grant.pinned, grant.searched = True, False
        self._settle(grant)

    def drop_grant(self, int number):
        cdef Grant* grant = self._grant(slab_check(&self.grants, number))
        grant.pinned = False
        self._settle(grant)
        self._forget(number)

    cdef void _fill(self, Grant* grant, const Picks* picks) noexcept nogil:
        """Replace its devices, or with NULL take them away."""
        self._count(grant, -grant.in_force, -1)
        if picks == NULL:
            grant.picks.count = 0
        else:
            grant.picks = picks[0]
        self._count(grant, grant.in_force, 1)

    cdef void _count(self, Grant* grant, int holders, int mentions) noexcept nogil:
        cdef int index
        for index in range(grant.picks.count):
            if grant.picks.devices[index] != NO_DEVICE:
                self.stock.device(grant.picks.devices[index]).mentions += mentions
            if occupies(&grant.picks, index):
                self.stock.device(grant.picks.devices[index]).holders += holders

    cdef void _settle(self, Grant* grant) noexcept nogil:
        cdef bint in_force = grant.users > 0 or (grant.pinned and grant.suspended == 0)
        if in_force != grant.in_force:
            grant.in_force = in_force
            self._count(grant, 1 if in_force else -1, 0)
        if grant.searched and grant.users + grant.suspended == 0:
            grant.searched = False
            self._fill(grant, NULL)

    cdef void _forget(self, int number) noexcept nogil:
        cdef Grant* grant = self._grant(number)
        grant.references -= 1
        if grant.references == 0:
            self._fill(grant, NULL)
            slab_drop(&self.grants, number)

    # Tickets

    def join(self, grants):
        cdef list checked = [slab_check(&self.grants, grant) for grant in grants]
        if not slab_reserve(&self.links, len(checked) + 1):
            raise MemoryError
        cdef int ticket = self._append(END, END), last = ticket
        for grant in checked:
            last = self._append(last, grant)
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
            claims.append(self._picks_of(self._grant(self._link(link).grant), demand, claim))
            link = self._link(link).next
        return claims

    cdef list _picks_of(self, Grant* grant, Demand* demand, int claim):
        cdef int first = first_option(demand, claim), device
        cdef OptionSpec* option
        cdef list picks = []
        for index in range(grant.picks.count):
            if not (grant.searched and 0 <= first + grant.picks.options[index] < demand.n_options):
                raise ValueError("the ticket was not taken for this demand")
            option, device = &demand.options[first + grant.picks.options[index]], grant.picks.devices[index]
            picks.append(Pick(option.request, option.rank, None if device == NO_DEVICE else device))
        return picks

    cdef int _ticket(self, int number) except -1:
        if self._link(slab_check(&self.links, number)).grant != END:
            raise KeyError(number)
        return number

    cdef int _append(self, int last, int grant) noexcept nogil:
        cdef int number = slab_pop(&self.links)
        self._link(number).grant, self._link(number).next = grant, END
        if last != END:
            self._link(last).next = number
            self._grant(grant).references += 1
            self._grant(grant).users += 1
            self._settle(self._grant(grant))
        return number

    cdef void _move(self, int ticket, int users, int suspended) noexcept nogil:
        cdef int link = self._link(ticket).next
        cdef Grant* grant
        while link != END:
            grant = self._grant(self._link(link).grant)
            grant.users += users
            grant.suspended += suspended
            self._settle(grant)
            link = self._link(link).next

    # The layer

    cdef int room(self, int node, int number, int most, bint idle) noexcept nogil:
        cdef Demand* demand = self._demand(number)
        return self.ways.at_most(demand, node, most, idle) if self._can_join(demand, node, idle) else 0

    cdef int take(self, int node, int number, int choice) noexcept nogil:
        cdef Demand* demand = self._demand(number)
        cdef int claim, index, grant, ticket, last
        if not (
            slab_reserve(&self.links, demand.n_claims + demand.keeps.size + 1)
            and slab_reserve(&self.grants, demand.n_claims)
            and self._can_join(demand, node, False)
        ):
            return NO_WAY
        # What the pod joins is held first, so that its other claims cannot be given the same devices.
        self._lean_on(demand, 1)
        cdef bint found = self.ways.find(demand, node, choice, False) == FOUND
        self._lean_on(demand, -1)
        if not found:
            return NO_WAY
        ticket = last = self._append(END, END)
        for claim in range(demand.n_claims):
            grant = demand.claims[claim].shared
            if grant == NOT_SHARED:
                grant = slab_pop(&self.grants)
            if not self.ways.served.at[claim]:
                self._record(self._grant(grant), demand, claim, node)
            last = self._append(last, grant)
        for index in range(demand.keeps.size):
            last = self._append(last, demand.keeps.at[index])
        return ticket

    cdef void _lean_on(self, Demand* demand, int users) noexcept nogil:
        cdef int index
        for index in range(demand.keeps.size):
            self._grant(demand.keeps.at[index]).users += users
            self._settle(self._grant(demand.keeps.at[index]))
        for index in range(demand.n_claims):
            if self.ways.served.at[index]:
                self._grant(demand.claims[index].shared).users += users
                self._settle(self._grant(demand.claims[index].shared))

    cdef void _record(self, Grant* grant, Demand* demand, int claim, int node) noexcept nogil:
        """Options are kept relative to the claim, since the pods that share it may have other demands."""
        cdef int index
        self._fill(grant, &self.ways.picks[claim])
        for index in range(grant.picks.count):
            grant.picks.options[index] -= first_option(demand, claim)
        grant.node, grant.searched = node, True

    cdef bint _can_join(self, Demand* demand, int node, bint idle) noexcept nogil:
        """Whether a pod on the node can use what is chosen already. Tells `ways` which claims those are."""
        cdef int index
        cdef Grant* grant
        for index in range(demand.keeps.size):
            if not (idle or self._intact(self._grant(demand.keeps.at[index]))):
                return False
        for index in range(demand.n_claims):
            self.ways.served.at[index] = False
            if demand.claims[index].shared != NOT_SHARED and not idle:
                grant = self._grant(demand.claims[index].shared)
                self.ways.served.at[index] = grant.searched
                if grant.searched and not (self._intact(grant) and self._reaches(node, grant, demand, index)):
                    return False
        return True

    cdef bint _intact(self, Grant* grant) noexcept nogil:
        """False if its devices went to others while its pods were suspended."""
        cdef int index
        for index in range(0 if grant.in_force else grant.picks.count):
            if occupies(&grant.picks, index) and self.stock.device(grant.picks.devices[index]).holders:
                return False
        return True

    cdef bint _reaches(self, int node, Grant* grant, Demand* demand, int claim) noexcept nogil:
        cdef int index, column
        for index in range(grant.picks.count):
            if grant.picks.devices[index] == NO_DEVICE:
                column = demand.options[first_option(demand, claim) + grant.picks.options[index]].column
                if self.stock.value(column, node) != self.stock.value(column, grant.node):
                    return False
            elif not self.stock.reaches_device(node, grant.picks.devices[index]):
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
            if gone.grant != END:
                self._forget(gone.grant)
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
            if self._grant(demand.keeps.at[index]).suspended:
                return True
        if demand.checked_at != self.stock.revision:
            demand.checked_at, demand.selects_shared = self.stock.revision, False
            for index in range(demand.n_options):
                option = &demand.options[index]
                if option.count != ON_SITE and not option.admin and self.stock.selects_shared(option.column):
                    demand.selects_shared = True
        return demand.selects_shared


cdef inline int first_option(Demand* demand, int claim) noexcept nogil:
    return demand.first_option.at[demand.claims[claim].first_request]
