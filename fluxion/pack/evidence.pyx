"""Counts why the nodes refuse a shape. The wording is left to callers."""

from libc.stdint cimport int64_t
from libc.stdlib cimport free

from fluxion.memory cimport zeroed
from fluxion.pack.layer cimport Layer
from fluxion.pack.layout cimport Layout
from fluxion.pack.tables cimport (
    AT_MOST, NEEDS, NONE, SKEW, Counter, Index, Rule, Shape, Tables, View, free_of, includes, verdict_of,
)
from fluxion.pack.view cimport (
    BY_LAYER, BY_RESERVATION, BY_RESOURCE, BY_RULE, BY_FILTER, NOTHING, Cause, current, next_with_room,
    node_at, places_in, plain_room,
)
from fluxion.pack.work cimport Work, everywhere

from fluxion.pack.model import CLOSED, RESERVED, Shortfall


cdef object cause_name(Work work, int leaf, int node, Cause cause):
    cdef Tables tables = work.tables
    cdef int filter
    if cause.kind == BY_FILTER:
        filter = work.shape_of(leaf).filters.at[cause.detail]
        return tables.filter_causes[filter][0][verdict_of(tables.filter(filter), node)]
    if cause.kind == BY_RESOURCE:
        return tables.pool_names[cause.detail]
    if cause.kind == BY_LAYER:
        return (<Layer>tables.layers[cause.detail]).cause
    if cause.kind == BY_RULE:
        return tables.rule_causes[work.parts[leaf].shape][cause.detail]
    if cause.kind == BY_RESERVATION:
        return CLOSED if cause.detail else RESERVED
    return None


cdef bint _helped(Work work, int leaf, const Rule* rule) noexcept nogil:
    """Whether pods of another shape in the request can make the rule allow more."""
    cdef int part, shape
    for part in range(work.n_parts if rule.bound in (NEEDS, SKEW) else 0):
        shape = work.parts[part].shape
        if shape not in (NONE, work.parts[leaf].shape) and includes(&work.tables.shape(shape).marks, rule.counter):
            return True
    return False


cdef long _room_under(Work work, int leaf, const Rule* rule) noexcept nogil:
    """The sum of the nodes' limits, capped in each domain by what the rule lets these pods do to one another."""
    cdef View* view = current(work.tables, work.shape_of(leaf))
    cdef Counter* counter = work.tables.counter(rule.counter)
    cdef Index* index = work.tables.index(counter.index)
    cdef int64_t* rooms = <int64_t*>zeroed(index.domains + 1, sizeof(int64_t))  # the first is for no domain
    cdef int64_t top = 1 << 40, total
    cdef int domain, node = next_with_room(view, 0)
    cdef Cause cause
    while node != NONE:
        rooms[1 + index.domain_of[node]] += work.limit(leaf, node, &cause)
        node = next_with_room(view, node + 1)
    for domain in range(index.domains):
        if counter.counts[domain] != NONE:
            top = min(top, counter.counts[domain] + rule.own_mark * rooms[1 + domain])
    top = rule.limit + (1 if rule.bound == AT_MOST else top if counter.domains >= rule.min_domains else 0)
    total = rooms[0]
    for domain in range(index.domains):
        if rule.bound == NEEDS:
            total = total + rooms[1 + domain] if counter.total else max(total, rooms[1 + domain])
        elif rule.own_mark:
            total += min(rooms[1 + domain], max(top - counter.counts[domain], 0))
        elif rule.bound == AT_MOST or counter.counts[domain] <= top:
            total += rooms[1 + domain]
    free(rooms)
    return total


cdef long _tightest_rule(Work work, int leaf, int* blamed) noexcept nogil:
    cdef Shape* shape = work.shape_of(leaf)
    cdef View* view = current(work.tables, shape)
    cdef long under, room = 0
    cdef int place, node = next_with_room(view, 0)
    cdef Cause cause
    blamed[0] = NONE
    for place in range(shape.n_rules):
        if shape.rules[place].bound == NEEDS and _helped(work, leaf, &shape.rules[place]):
            return view.total
    while node != NONE:
        room += work.limit(leaf, node, &cause)
        node = next_with_room(view, node + 1)
    for place in range(shape.n_rules):
        if shape.rules[place].bound in (AT_MOST, NEEDS, SKEW) and not _helped(work, leaf, &shape.rules[place]):
            under = _room_under(work, leaf, &shape.rules[place])
            if under < room:
                room, blamed[0] = under, place
    return room


cdef long room_alone(Work work, int leaf) noexcept nogil:
    cdef int blamed
    return _tightest_rule(work, leaf, &blamed)


cdef long idle_room(Work work, int leaf) noexcept nogil:
    cdef long room = 0
    cdef View* view = current(work.tables, work.shape_of(leaf))
    cdef int place
    cdef Cause cause
    for place in range(places_in(view)):
        room += plain_room(work.tables, work.shape_of(leaf), node_at(view, place), -1, &cause)
    return room


cdef object shortfall(Work work, int leaf, int wanted):
    cdef Tables tables = work.tables
    cdef Shape* shape = work.shape_of(leaf)
    cdef dict rejected = {}, exhausted = {}, most_free = {}, tally
    cdef Cause cause
    cdef int node, room, blamed, nearest = NONE
    cdef double lack, least_lack = 0
    cdef long room_for = _tightest_rule(work, leaf, &blamed)
    # Most nodes of a full cluster lack a resource, so those are counted in C, by pool.
    cdef int pool, pools = len(tables.pool_names)
    cdef int64_t* lacking = <int64_t*>zeroed(2 * pools, sizeof(int64_t))
    cdef int64_t* freest = lacking + pools
    cdef View* view = current(tables, shape)
    cdef int place, unseen = tables.index(tables.index_of(None)).domains if view.narrow else 0
    for place in range(places_in(view)):
        node = node_at(view, place)
        unseen -= tables.nodes[node].present
        room = work.limit(leaf, node, &cause)
        if room and blamed != NONE:
            cause, room = Cause(BY_RULE, blamed), room if room_for else 0
        if cause.kind == NOTHING:
            continue
        if cause.kind == BY_RESOURCE and not room:
            lacking[cause.detail] += 1
            freest[cause.detail] = max(freest[cause.detail], free_of(tables.pool(cause.detail), node))
        else:
            name, tally = cause_name(work, leaf, node, cause), exhausted if room else rejected
            tally[name] = tally.get(name, 0) + 1
        if cause.kind != BY_FILTER:
            lack = _lack(tables, shape, node, room + 1)
            if nearest == NONE or lack < least_lack:
                nearest, least_lack = node, lack
    for pool in range(pools):
        if lacking[pool]:
            name = tables.pool_names[pool]
            rejected[name], most_free[name] = lacking[pool], freest[pool]
    free(lacking)
    if unseen > 0:
        name = tables.filter_causes[view.filter][0][tables.filter(view.filter).fallback]
        rejected[name] = rejected.get(name, 0) + unseen
    return Shortfall(
        work.parts[leaf].slot, wanted, room_for, rejected, exhausted, most_free, None if nearest == NONE else nearest
    )


cdef double _lack(Tables tables, const Shape* shape, int node, int pods) noexcept nogil:
    """In pods' worth, summed over the resources."""
    cdef double lack = 0
    cdef int place
    for place in range(shape.n_amounts):
        lack += max(
            pods - <double>free_of(tables.pool(shape.amounts[place].pool), node) / shape.amounts[place].amount, 0
        )
    return lack


cdef tuple blame_topology(Layout layout):
    """The first required key with no roomy enough domain, else the last key; and its roomiest domain, if any."""
    cdef Work work = layout.work
    cdef int64_t* rows
    cdef int part, domain, index
    key = best = None
    for part in range(work.n_parts):
        index = work.parts[part].required
        if index == NONE:
            continue
        rows = work.room_of(part, everywhere(), index, False)
        key, best = layout.keys[part], None
        for domain in range(work.tables.index(index).domains):
            if work.allows(part, domain) and (best is None or rows[domain] > best[1]):
                best = work.tables.index_values[index][domain], rows[domain]
        free(rows)
        if best is None or best[1] < work.parts[part].minimum:
            break
    return key, best
