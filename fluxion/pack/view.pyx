"""Keeps each shape's view up with the journal. See view.pxd."""

from libc.stdint cimport int64_t
from libc.string cimport memcpy

from fluxion.memory cimport Ints, regrow, slab_has, zeroed
from fluxion.pack.appraiser cimport MAX_BROKEN, Appraiser, Harm, appraising_layer
from fluxion.pack.layer cimport Layer
from fluxion.pack.tables cimport (
    JOURNAL, KEPT_SUMS, MAX_LAYERS, MAX_ROOM, NONE, Pool, Index, NodeFilter, Shape, Sums, Tables, View, capacity_of,
    count_below, drop_view, free_of, score_of, verdict_of,
)

cdef enum:
    MAX_SCORE = 1 << 16
    MAX_SLACK = (1 << 14) - 1
    SLACK_PER_RESOURCE = 1024
    MAX_ROOM_IN_KEY = 31
    NARROW_SHARE = 4  # a view is narrow when it needs at most one node in so many
    # With an appraiser, the bits of slack and room hold the devices broken, and then a cost.
    COST_BITS = 17
    COST_PER_STRANDED_DEVICE = 1 << 14
    COST_PER_FREE_RESOURCE = 256


cdef int plain_room(Tables tables, const Shape* shape, int node, int as_idle, Cause* cause) noexcept nogil:
    cdef int place, fits, room = MAX_ROOM
    cdef int64_t spare, amount
    cdef Pool* pool
    cause.kind = NOTHING
    if not tables.nodes[node].present:
        return 0
    for place in range(shape.filters.size):
        if verdict_of(tables.filter(shape.filters.at[place]), node):
            cause[0] = Cause(BY_FILTER, place)
            return 0
    for place in range(shape.n_amounts):
        pool, amount = tables.pool(shape.amounts[place].pool), shape.amounts[place].amount
        spare = capacity_of(pool, node) if as_idle == -1 else free_of(pool, node)
        if spare < amount:
            cause[0] = Cause(BY_RESOURCE, shape.amounts[place].pool)
            return 0
        if spare // amount < room:
            room, cause[0] = spare // amount, Cause(BY_RESOURCE, shape.amounts[place].pool)
    for place in range(MAX_LAYERS if shape.layered else 0):
        if room and shape.demands[place] != NONE:
            fits = (<Layer>tables.layers[place]).room(node, shape.demands[place], room, as_idle >> place & 1)
            if fits < room:
                room, cause[0] = fits, Cause(BY_LAYER, place)
    return room


cdef int64_t _appraised(Tables tables, const Shape* shape, int node, int layer, double free_share) noexcept nogil:
    """Among nodes where the harm is about the same, the fullest still wins."""
    cdef Harm harm = (<Appraiser>tables.layers[layer]).harm(tables, shape, shape.demands[layer], node)
    cdef int64_t cost = <int64_t>(harm.stranded * COST_PER_STRANDED_DEVICE + free_share * COST_PER_FREE_RESOURCE)
    cost = min(max(cost + (1 << (COST_BITS - 1)), 0), (1 << COST_BITS) - 1)
    return min(harm.broken, MAX_BROKEN) << COST_BITS | cost


cdef int64_t _key(Tables tables, const Shape* shape, int node, int room, int appraiser) noexcept nogil:
    """Slack counts every resource of the node, so that a pod with no use for GPUs avoids free ones."""
    cdef int place
    cdef int64_t score = 0, slack
    cdef double free_share = 0
    cdef Pool* pool
    if room == 0:
        return 0
    for place in range(shape.filters.size):
        score += score_of(tables.filter(shape.filters.at[place]), node)
    for place in range(tables.offered.size):
        pool = tables.pool(tables.offered.at[place])
        if pool.capacity[node] > max(pool.used[node], 0):
            free_share += 1 - <double>pool.used[node] / pool.capacity[node]
    if appraiser != NONE:
        slack = _appraised(tables, shape, node, appraiser, free_share)
    else:
        slack = min(<int64_t>(free_share * SLACK_PER_RESOURCE), MAX_SLACK) << 5 | min(room, MAX_ROOM_IN_KEY)
    if not shape.spread:
        slack ^= MAX_SLACK << 5 | MAX_ROOM_IN_KEY
    score = min(max(score, 1 - MAX_SCORE), MAX_SCORE) + MAX_SCORE
    return score << SCORE_SHIFT | slack << NUMBER_BITS | (NUMBER_MASK - node)


cdef inline void _set_key(View* view, int node, int64_t key) noexcept nogil:
    cdef int place = view.width + place_of(view, node)
    while place and view.tree[place] != key:
        view.tree[place] = key
        key = max(key, view.tree[place ^ 1])
        place >>= 1


cdef inline bint _sums_hold(Tables tables, const Sums* sums) noexcept nogil:
    return (
        sums.edition != 0
        and slab_has(&tables.indexes, sums.index)
        and tables.index(sums.index).edition == sums.edition
    )


cdef void _refresh(Tables tables, Shape* shape, int node, int appraiser) noexcept nogil:
    cdef View* view = &shape.view
    cdef Cause cause
    cdef int domain, place = place_of(view, node)
    if place == NONE:
        return
    cdef int room = plain_room(tables, shape, node, view.remote, &cause)
    cdef int more = room - view.rooms[place]
    view.rooms[place] = room
    view.total += more
    _set_key(view, node, _key(tables, shape, node, room, appraiser))
    for place in range(KEPT_SUMS if more else 0):
        if _sums_hold(tables, &view.sums[place]):
            domain = tables.index(view.sums[place].index).domain_of[node]
            if domain != NONE:
                view.sums[place].by_domain[domain] += more


cdef inline bint _has_its_places(Tables tables, const View* view) noexcept nogil:
    return view.edition == tables.filter(view.filter).edition if view.narrow else view.width == tables.span


cdef void _make_places(Tables tables, Shape* shape) noexcept nogil:
    cdef View* view = &shape.view
    cdef NodeFilter* filter
    cdef int place, size = tables.span // NARROW_SHARE
    drop_view(view)
    for place in range(shape.filters.size):
        filter = tables.filter(shape.filters.at[place])
        if filter.fallback and filter.listed.size <= size:
            size = filter.listed.size
            view.narrow, view.filter, view.edition = True, shape.filters.at[place], filter.edition
    view.width = 1 if view.narrow else tables.span
    if view.narrow and size:
        view.nodes = Ints(<int*>zeroed(size, sizeof(int)), size)
        memcpy(view.nodes.at, tables.filter(view.filter).listed.at, size * sizeof(int))
    while view.width < view.nodes.size:
        view.width *= 2
    view.rooms = <int*>zeroed(view.width, sizeof(int))
    view.tree = <int64_t*>zeroed(2 * view.width, sizeof(int64_t))


cdef void _rebuild(Tables tables, Shape* shape, int remote, int appraiser) noexcept nogil:
    cdef View* view = &shape.view
    cdef Cause cause
    cdef int place
    if not _has_its_places(tables, view):
        _make_places(tables, shape)
    view.total, view.remote = 0, remote
    for place in range(KEPT_SUMS):
        view.sums[place].edition = 0
    for place in range(places_in(view)):
        view.rooms[place] = plain_room(tables, shape, node_at(view, place), remote, &cause)
        view.total += view.rooms[place]
        view.tree[view.width + place] = _key(tables, shape, node_at(view, place), view.rooms[place], appraiser)
    for place in range(view.width - 1, 0, -1):
        view.tree[place] = max(view.tree[2 * place], view.tree[2 * place + 1])


cdef View* current(Tables tables, Shape* shape) noexcept nogil:
    cdef View* view = &shape.view
    cdef int layer, node, last = NONE, remote = 0, appraiser = appraising_layer(tables, shape)
    cdef int64_t entry
    # The journal names only the node where a pod went, so room that depends on other nodes cannot be kept.
    for layer in range(MAX_LAYERS if shape.layered else 0):
        if shape.demands[layer] != NONE:
            remote |= (<Layer>tables.layers[layer]).reaches_out(shape.demands[layer]) << layer
    if (
        not _has_its_places(tables, view)
        or view.remote != remote
        or tables.changes - view.seen > min(JOURNAL, view.width)
    ):
        _rebuild(tables, shape, remote, appraiser)
    else:
        for entry in range(view.seen, tables.changes):
            node = tables.journal[entry & (JOURNAL - 1)]
            if node != last:
                _refresh(tables, shape, node, appraiser)
            last = node
    view.seen = tables.changes
    return view


cdef int64_t* room_by_domain(Tables tables, Shape* shape, int number) noexcept nogil:
    cdef View* view = current(tables, shape)
    cdef Index* index = tables.index(number)
    cdef int place
    for place in range(KEPT_SUMS):
        if view.sums[place].edition == index.edition:
            return view.sums[place].by_domain
    cdef Sums* sums = &view.sums[view.next_sums]
    view.next_sums = (view.next_sums + 1) % KEPT_SUMS
    sums.index, sums.edition = number, index.edition
    sums.by_domain = <int64_t*>regrow(sums.by_domain, 0, index.domains * sizeof(int64_t))
    for place in range(places_in(view)):
        if index.domain_of[node_at(view, place)] != NONE:
            sums.by_domain[index.domain_of[node_at(view, place)]] += view.rooms[place]
    return sums.by_domain


cdef void hide(Tables tables, View* view, int node) noexcept nogil:
    _set_key(view, node, 0)
    tables.note(node)


cdef int next_with_room(const View* view, int node) noexcept nogil:
    cdef int place = count_below(&view.nodes, node) if view.narrow else node
    if place >= view.width:
        return NONE
    place += view.width
    while not view.tree[place]:
        while place & 1:
            place >>= 1
        if place == 0:
            return NONE
        place += 1
    while place < view.width:
        place = 2 * place + (view.tree[2 * place] == 0)
    return node_at(view, place - view.width)
