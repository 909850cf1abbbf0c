"""The linear relaxation of packing (Gilmore and Gomory's), solved by generating columns. See relaxation.pxd.

A *need* says that some shapes together have at least so many pods. Weighing the needs against the choices so far is
a matrix game, which the simplex method solves; the weights that it gives yield the next choice.
"""

from libc.string cimport memset

from fluxion.pack.fillings cimport MAX_SHAPES, Fillings

cdef double TINY = 1e-9

cdef enum:
    MAX_PIVOTS = 1000
    MOST_ELASTIC_SHAPES = 5

ctypedef struct Game:
    int n_needs
    int masks[MAX_NEEDS]  # a bit for each shape
    int pods[MAX_NEEDS]
    double met[MAX_MIXES][MAX_NEEDS]  # by choice: the share of each need that it meets


cdef bint relax(Fillings fillings, Relaxation* found) noexcept nogil:
    cdef Game game
    cdef double prices[MAX_NEEDS]
    cdef double worth, asked
    cdef int need
    _list_needs(fillings, &game)
    found.size = 0
    for need in range(game.n_needs):
        memset(prices, 0, sizeof(prices))
        prices[need] = 1
        if _choose(fillings, &game, prices, found) < 1 - TINY:
            return False
    while True:
        asked = _solve(&game, found.size, prices, found.shares)
        found.shares[found.size] = 0
        worth = _choose(fillings, &game, prices, found)
        found.slack = worth - asked
        if found.slack < -TINY:
            return False
        if worth <= 1 + TINY or found.size == MAX_MIXES:
            return True


cdef void _list_needs(Fillings fillings, Game* game) noexcept nogil:
    """Each shape's minimum; and what each set of shapes must make up, when all the others are at their most."""
    cdef int mask, shape, own, rest, every = (1 << fillings.n_shapes) - 1
    cdef bint single
    game.n_needs = 0
    for mask in range(1, every + 1):
        own, rest, single = 0, fillings.total, mask & (mask - 1) == 0
        for shape in range(fillings.n_shapes):
            if mask >> shape & 1:
                own += fillings.least.pods[shape]
            else:
                rest -= fillings.most.pods[shape]
        if single and max(own, rest) > 0 or rest > own and (fillings.n_shapes <= MOST_ELASTIC_SHAPES or mask == every):
            game.masks[game.n_needs], game.pods[game.n_needs] = mask, max(own, rest)
            game.n_needs += 1


cdef double _choose(Fillings fillings, Game* game, const double* prices, Relaxation* found) noexcept nogil:
    """Add the best choice at these prices of the needs, and return its worth."""
    cdef double* weights = found.weights[found.size]
    cdef double* met = game.met[found.size]
    cdef double pods[MAX_SHAPES]
    cdef double worth = 0
    cdef int shape, need, place, best
    for shape in range(fillings.n_shapes):
        weights[shape] = pods[shape] = 0
        for need in range(game.n_needs):
            weights[shape] += (game.masks[need] >> shape & 1) * prices[need] / game.pods[need]
    for place in range(fillings.nodes.size):
        best = fillings.best(place, weights)
        for shape in range(fillings.n_shapes):
            pods[shape] += fillings.at[best].pods[shape]
    for need in range(game.n_needs):
        met[need] = 0
        for shape in range(fillings.n_shapes):
            met[need] += (game.masks[need] >> shape & 1) * pods[shape] / game.pods[need]
        worth += prices[need] * met[need]
    found.size += 1
    return worth


cdef double _solve(const Game* game, int choices, double* prices, double* shares) noexcept nogil:
    """The highest sum of prices at which no choice is worth more than 1, which it returns. Its dual is the blend.

    Variables below `needs` are prices, and the others the choices' slacks. Bland's rule keeps it from cycling.
    """
    cdef double table[MAX_MIXES + 1][MAX_NEEDS + 1]  # the last row is the objective, and the last column the bounds
    cdef int in_row[MAX_MIXES]
    cdef int in_column[MAX_NEEDS]
    cdef int row, column, entering, leaving, needs = game.n_needs
    cdef double ratio, least, total = 0
    for row in range(choices):
        in_row[row], table[row][needs] = needs + row, 1
        for column in range(needs):
            table[row][column] = game.met[row][column]
    for column in range(needs):
        in_column[column], table[choices][column] = column, -1
    table[choices][needs] = 0
    for _ in range(MAX_PIVOTS):
        entering = leaving = -1
        for column in range(needs):
            if table[choices][column] < -TINY and (entering < 0 or in_column[column] < in_column[entering]):
                entering = column
        for row in range(choices if entering >= 0 else 0):
            if table[row][entering] > TINY:
                ratio = table[row][needs] / table[row][entering]
                if leaving < 0 or ratio < least or ratio == least and in_row[row] < in_row[leaving]:
                    leaving, least = row, ratio
        if leaving < 0:
            break
        _pivot(table, choices, needs, leaving, entering)
        in_row[leaving], in_column[entering] = in_column[entering], in_row[leaving]
    memset(prices, 0, needs * sizeof(double))
    memset(shares, 0, choices * sizeof(double))
    for row in range(choices):
        if in_row[row] < needs:
            prices[in_row[row]] = max(table[row][needs], 0)
            total += prices[in_row[row]]
    for column in range(needs):
        if in_column[column] >= needs:
            shares[in_column[column] - needs] = table[choices][column] / table[choices][needs]
    return total


cdef void _pivot(
    double[][MAX_NEEDS + 1] table, int last_row, int last_column, int leaving, int entering
) noexcept nogil:
    cdef double pivot = table[leaving][entering], factor
    cdef int row, column
    for row in range(last_row + 1):
        if row != leaving:
            factor = table[row][entering] / pivot
            for column in range(last_column + 1):
                table[row][column] -= factor * table[leaving][column]
            table[row][entering] = -factor
    for column in range(last_column + 1):
        table[leaving][column] /= pivot
    table[leaving][entering] = 1 / pivot
