from fluxion.pack.fillings cimport Fillings
from fluxion.pack.relaxation cimport Relaxation

cdef enum Answer:
    FITS, CANNOT_FIT, UNDECIDED

# If it fits, `chosen` has a filling for each place in `fillings.nodes`.
cdef Answer choose_fillings(Fillings fillings, const Relaxation* blend, int* chosen) except *
