from fluxion.devices.allocator cimport OptionSpec
from fluxion.devices.inventory cimport Inventory

# At most how often the node could serve the option, if nothing else were asked for. Exact for plain devices.
cdef int times_served(Inventory inventory, const OptionSpec* option, int node, int maximum, bint idle) noexcept nogil
