from fluxion.pack.fillings cimport MAX_SHAPES, Fillings

cdef enum:
    MAX_NEEDS = 32
    MAX_MIXES = 64

# Give each shape a weight, and each node its weightiest filling. If that does not weigh as much as the gang, nothing
# does. If no weights show so, some blend of those choices has enough of every shape.
ctypedef struct Relaxation:
    int size
    double weights[MAX_MIXES][MAX_SHAPES]  # of each choice; the last are the tightest
    double shares[MAX_MIXES]  # of each choice in the blend
    double slack  # by how much the last choice outweighs the gang


# False if the gang cannot fit, even if nodes could be split between fillings.
cdef bint relax(Fillings fillings, Relaxation* found) noexcept nogil
