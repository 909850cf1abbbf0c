from fluxion.devices.allocator cimport Demand
from fluxion.devices.inventory cimport Inventory

cdef int lay_out(Inventory inventory, Demand* demand, list claims) except -1
cdef void free_demand(Demand* demand) noexcept nogil
