from fluxion.numa.admission cimport Admission

# Give the container at hand one resource: from these zones as far as they go, and then from the others.
cdef void draw_row(Admission* state, int row, unsigned int zones, bint passing) noexcept nogil

# Whether the container at hand passes the checks of full-pcpus-only.
cdef bint has_whole_cores(const Admission* state) noexcept nogil
