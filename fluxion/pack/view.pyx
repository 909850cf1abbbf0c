"""Keeps each shape's view up with the journal. See view.pxd."""

from libc.stdint cimport int64_t

from fluxion.memory cimport ints_get, regrow, slab_has, zeroed
from fluxion.pack.layer cimport Layer
from fluxion.pack.tables cimport (
    JOURNAL, KEPT_SUMS, MAX_LAYERS, MAX_ROOM, NONE, Pool, Index, Shape, Sums, Tables, View, capacity_of,
    drop_view, free_of, verdict_of,
)

cdef enum:
    MAX_SCORE = 1 << 16
    MAX_SLACK = (1 << 14) - 1
    SLACK_PER_RESOURCE = 1024
    MAX_ROOM_IN_KEY = 31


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


cdef int64_t _key(Tables tables, const Shape* shape, int node, int room) noexcept nogil:
    """Slack counts every resource of the node, so that a pod with no use for GPUs avoids free ones."""
    cdef int place
    cdef int64_t score = 0, slack
    cdef double free_share = 0
    cdef Pool* pool
    if room == 0:
        return 0
    for place in range(shape.filters.size):
        score += ints_get(&tables.filter(shape.filters.at[place]).scores, node)
    for place in range(tables.offered.size):
        pool = tables.pool(tables.offered.at[place])
        if pool.capacity[node] > max(pool.used[node], 0):
            free_share += 1 - <double>pool.used[node] / pool.capacity[node]
    slack = min(<int64_t>(free_share * SLACK_PER_RESOURCE), MAX_SLACK) << 5 | min(room, MAX_ROOM_IN_KEY)
    if not shape.spread:
        slack ^= MAX_SLACK << 5 | MAX_ROOM_IN_KEY
    score = min(max(score, 1 - MAX_SCORE), MAX_SCORE) + MAX_SCORE
    return score << SCORE_SHIFT | slack << NUMBER_BITS | (NUMBER_MASK - node)


cdef inline void _set_key(View* view, int node, int64_t key) noexcept nogil:
    cdef int place = view.width + node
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


cdef void _refresh(Tables tables, Shape* shape, int node) noexcept nogil:
    cdef View* view = &shape.view
    cdef Cause cause
    cdef int place, domain, room = plain_room(tables, shape, node, view.remote, &cause)
    cdef int more = room - view.room[node]
    view.room[node] = room
    view.total += more
    _set_key(view, node, _key(tables, shape, node, room))
    for place in range(KEPT_SUMS if more else 0):
        if _sums_hold(tables, &view.sums[place]):
            domain = tables.index(view.sums[place].index).domain_of[node]
            if domain != NONE:
                view.sums[place].by_domain[domain] += more


cdef void _rebuild(Tables tables, Shape* shape, int remote) noexcept nogil:
    cdef View* view = &shape.view
    cdef Cause cause
    cdef int place
    if view.width != tables.span:
        drop_view(view)
        view.width = tables.span
        view.room = <int*>zeroed(view.width, sizeof(int))
        view.tree = <int64_t*>zeroed(2 * view.width, sizeof(int64_t))
    view.total, view.remote = 0, remote
    for place in range(KEPT_SUMS):
        view.sums[place].edition = 0
    for place in range(view.width):
        view.room[place] = plain_room(tables, shape, place, remote, &cause)
        view.total += view.room[place]
        view.tree[view.width + place] = _key(tables, shape, place, view.room[place])
    for place in range(view.width - 1, 0, -1):
        view.tree[place] = max(view.tree[2 * place], view.tree[2 * place + 1])


cdef View* current(Tables tables, Shape* shape) noexcept nogil:
    cdef View* view = &shape.view
    cdef int layer, node, last = NONE, remote = 0
    cdef int64_t entry
    # The journal names only the node where a pod went, so room that depends on other nodes cannot be kept.
    for layer in range(MAX_LAYERS if shape.layered else 0):
        if shape.demands[layer] != NONE:
            remote |= (<Layer>tables.layers[layer]).reaches_out(shape.demands[layer]) << layer
    if (
        view.width != tables.span
        or view.remote != remote
        or tables.changes - view.seen > min(JOURNAL, view.width)
    ):
        _rebuild(tables, shape, remote)
    else:
        for entry in range(view.seen, tables.changes):
            node = tables.journal[entry & (JOURNAL - 1)]
            if node != last:
                _refresh(tables, shape, node)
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
    for place in range(view.width):
        if index.domain_of[place] != NONE:
            sums.by_domain[index.domain_of[place]] += view.room[place]
    return sums.by_domain


cdef void hide(Tables tables, View* view, int node) noexcept nogil:
    _set_key(view, node, 0)
    tables.note(node)


cdef int next_with_room(const View* view, int node) noexcept nogil:
    if node >= view.width:
        return NONE
    cdef int place = view.width + node
    while not view.tree[place]:
        while place & 1:
            place >>= 1
        if place == 0:
            return NONE
        place += 1
    while place < view.width:
        place = 2 * place + (view.tree[2 * place] == 0)
    return place - view.width
