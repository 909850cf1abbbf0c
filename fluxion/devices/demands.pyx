"""Lays a pod's claims out flat, for the allocator."""

from libc.stdlib cimport calloc, free

from fluxion.memory cimport ints_assign, ints_clear, slab_check
from fluxion.devices.allocator cimport ALL, MAX_PICKS, NOT_SHARED, ON_SITE, ClaimSpec, OptionSpec

from fluxion.devices.model import OnSite


cdef void free_demand(Demand* demand) noexcept nogil:
    free(demand.claims)
    free(demand.options)
    ints_clear(&demand.first_option)
    ints_clear(&demand.keeps)


cdef int lay_out(Inventory inventory, Demand* demand, list claims) except -1:
    cdef list requests = [request for claim in claims for request in claim.requests], starts = [0]
    cdef ClaimSpec* spec
    demand.claims = <ClaimSpec*>calloc(len(claims) + 1, sizeof(ClaimSpec))
    demand.options = <OptionSpec*>calloc(sum(map(len, requests)) + 1, sizeof(OptionSpec))
    if demand.claims == NULL or demand.options == NULL:
        raise MemoryError
    demand.checked_at = -1
    demand.plain, demand.single = len(requests) <= 1, True
    for claim in claims:
        if len(claim.constraints) > 32:
            raise ValueError("a claim has at most 32 constraints")
        spec = &demand.claims[demand.n_claims]
        demand.n_claims += 1
        spec.shared = NOT_SHARED if claim.shared is None else claim.shared
        spec.first_request = len(starts) - 1
        spec.end_request = spec.first_request + len(claim.requests)
        for index, constraint in enumerate(claim.constraints):
            spec.constraints[index].column = _column(inventory, constraint.column, False)
            spec.constraints[index].distinct = constraint.distinct
        for request, options in enumerate(claim.requests):
            for rank, option in enumerate(options):
                _add_option(inventory, demand, option, request, rank, len(claim.constraints))
            starts.append(demand.n_options)
    return ints_assign(&demand.first_option, starts)


cdef int _add_option(Inventory inventory, Demand* demand, option, int request, int rank, int constraints) except -1:
    cdef OptionSpec* spec = &demand.options[demand.n_options]
    demand.n_options += 1
    spec.request, spec.rank = request, rank
    if isinstance(option, OnSite):
        spec.column, spec.count = _column(inventory, option.column, True), ON_SITE
        return 0
    if option.count < 1 and option.count != ALL:
        raise ValueError(f"cannot ask for {option.count} devices")
    spec.column, spec.admin = _column(inventory, option.column, False), option.admin
    spec.count = min(option.count, MAX_PICKS + 1)
    for index in option.constraints:
        if not 0 <= index < constraints:
            raise ValueError(f"the claim has no constraint {index}")
        spec.constraints |= 1 << index
    if spec.constraints or not 0 < spec.count <= MAX_PICKS:
        demand.plain = False
    demand.single &= spec.count == 1
    return 0


cdef int _column(Inventory inventory, int number, bint of_sites) except -1:
    if inventory.column(slab_check(&inventory.columns, number)).of_sites != of_sites:
        raise ValueError(f"column {number} is of the wrong kind")
    return number
