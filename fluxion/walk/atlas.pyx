"""The tree as the walk reads it: scores, visiting orders, and each vertex's timeline. See atlas.pxd."""

from libc.limits cimport INT_MAX
from libc.stdint cimport int64_t
from libc.stdlib cimport free, llabs, qsort

from fluxion.memory cimport zeroed
from fluxion.store cimport CORE, NODE, Store, Vertex

from array import array

from graphs.model import NODE_TYPES

cdef enum:
    WORST_CLASS = 9999
    MOST_PATHS = 8
    NODE_STRIDE = 10000  # lets a node's id outweigh the ids beneath it
    LARGEST_ID = 1 << 23  # up to this, no sum of merits leaves 64 bits


cdef int _compare(const void* left, const void* right) noexcept nogil:
    cdef const Ranked* a = <const Ranked*>left
    cdef const Ranked* b = <const Ranked*>right
    return (a.merit > b.merit) - (a.merit < b.merit) or (a.tie > b.tie) - (a.tie < b.tie)


cdef void sort_ranked(void* entries, int count, size_t width) noexcept nogil:
    """Each entry begins as a Ranked does. They mostly come sorted."""
    cdef int place
    for place in range(1, count):
        if _compare(<char*>entries + (place - 1) * width, <char*>entries + place * width) > 0:
            qsort(entries, count, width, _compare)
            return


cdef class Atlas:
    def __cinit__(self, Store store not None, policy):
        cdef int number, child, filled = 1
        cdef Vertex* vertex
        cdef Spot* spot
        cdef set node_types = {store.type_numbers.get(name) for name in NODE_TYPES}
        cdef bytes is_node = bytes([number in node_types for number in range(len(store.type_names))])
        self.store, self.policy, self.has_twins = store, policy, bool(store.all_children)
        self.size = _count_spots(store) if self.has_twins else len(store)
        self.high, self.whole_nodes, self.cuts_worst_first = policy.high, policy.whole_nodes, policy.variation
        self.spots = <Spot*>zeroed(self.size, sizeof(Spot))
        self.order = <int*>zeroed(self.size, sizeof(int))
        self.places = <int*>zeroed(self.size, sizeof(int))
        self.spots[0].parent = NONE
        for number in range(self.size):
            spot = &self.spots[number]
            vertex = &store.vertices[spot.vertex]
            spot.size, spot.type, spot.up, spot.first_child = vertex.size, vertex.type, vertex.up, filled
            spot.is_node, child = is_node[vertex.type], vertex.first_child
            spot.home = number
            if self.has_twins and spot.vertex in store.all_children:
                for child in store.all_children[spot.vertex]:
                    self.spots[filled].vertex, self.spots[filled].parent = child, number
                    filled += 1
                child = NONE
            while child != NONE:
                self.spots[filled].vertex, self.spots[filled].parent = child, number
                filled, child = filled + 1, store.vertices[child].next
            spot.children = filled - spot.first_child
        if self.has_twins:
            _find_homes(self)
        if policy.stops_early:
            _weigh(self)
        self.score()

    def __dealloc__(self):
        free(self.spots)
        free(self.order)
        free(self.places)
        free(self.weights)

    cdef int score(self) except -1:
        """Work out every merit, and the visiting orders."""
        cdef dict smaller = _smaller_ids(self)
        cdef int64_t* bonus = <int64_t*>zeroed(self.size, sizeof(int64_t))  # for what lies under the spot
        cdef int64_t id
        cdef bint node_centric = self.policy.node_centric
        cdef Vertex* vertex
        cdef Spot* spot
        cdef int number
        self.rankings = {}
        for number in range(self.size):
            spot, vertex = &self.spots[number], &self.store.vertices[self.spots[number].vertex]
            bonus[number] = bonus[spot.parent] if number else 0
            id = smaller[vertex.id] if smaller else vertex.id
            spot.merit = id + 2 + bonus[number]
            if node_centric and spot.type == NODE:
                bonus[number] = (id + 2) * NODE_STRIDE + llabs(vertex.uniq_id % NODE_STRIDE - 1)
            if self.cuts_worst_first:
                spot.merit = 1 + _perf_class(self.store.labels[spot.vertex])
            spot.merit *= -1 if self.high else 1
        free(bonus)
        _order_children(self)
        return 0

    cdef const int[:] ranking(self, int type):
        cdef Ranked* entries
        cdef int[:] spots
        cdef int number, count = 0
        if type not in self.rankings:
            entries = <Ranked*>zeroed(self.size, sizeof(Ranked))
            for number in range(self.size):
                if self.spots[number].type == type:
                    tie = 2 * <int64_t>self.spots[number].vertex + (self.spots[number].home != number)
                    entries[count] = Ranked(self.spots[number].merit, tie, number)
                    count += 1
            sort_ranked(entries, count, sizeof(Ranked))
            spots = self.rankings[type] = array("i", bytes(count * sizeof(int)))
            for number in range(count):
                spots[number], self.places[entries[number].item] = entries[number].item, number
            free(entries)
        return self.rankings[type]

    cdef int spot_of(self, int vertex) except -1:
        cdef int parent = self.store.at(vertex).parent
        cdef int spot = 0 if parent == NONE else self.spots[self.spot_of(parent)].first_child
        while self.spots[spot].vertex != vertex:
            spot += 1
        return spot

    cdef void book(self, Span* spans, int count, bint running) noexcept nogil:
        cdef Span* span
        cdef Spot* home
        cdef int place
        for place in range(count):
            span = &spans[place]
            home = &self.spots[self.spots[span.spot].home]
            span.back = &home.holds if span.held else &home.touches
            span.next, span.back[0] = span.back[0], span
            if span.next != NULL:
                span.next.back = &span.next
            if running and span.held:
                _count(self, span.spot, 1)
        for place in range(0 if self.weights == NULL else count):
            if spans[place].spot and self.spots[spans[place].spot].children:
                _reweigh(self, spans[place].spot)

    cdef void unbook(self, Span* spans, int count, bint running) noexcept nogil:
        """Weights stay as they are, as in Fluxion: recorded placements depend on it."""
        cdef Span* span
        cdef int place
        for place in range(count):
            span = &spans[place]
            span.back[0] = span.next
            if span.next != NULL:
                span.next.back = span.back
            if running and span.held:
                _count(self, span.spot, -1)


cdef int _count_spots(Store store) except -1:
    cdef list pending = [0]
    cdef int count = 0
    while pending:
        vertex = pending.pop()
        pending += store.all_children.get(vertex) or store.children(vertex)
        count += 1
        if count > MOST_PATHS * len(store):
            raise ValueError(f"the graph has over {MOST_PATHS} paths for each vertex, through second parents")
    return count


cdef void _find_homes(Atlas atlas) noexcept:
    """A vertex's home is the spot under the home of its own parent."""
    cdef Vertex* vertices = atlas.store.vertices
    cdef int* homes = <int*>zeroed(len(atlas.store), sizeof(int))  # by vertex
    cdef Spot* spot
    cdef int number, parent
    for number in range(1, atlas.size):
        spot = &atlas.spots[number]
        parent = vertices[spot.vertex].parent
        if atlas.spots[spot.parent].vertex == parent and homes[parent] == spot.parent:
            homes[spot.vertex] = number
    for number in range(atlas.size):
        spot = &atlas.spots[number]
        spot.home = homes[spot.vertex]
        if spot.home != number:
            spot.has_twin = atlas.spots[spot.home].has_twin = True
    free(homes)


cdef dict _smaller_ids(Atlas atlas):
    """If some id is too large to score with, a stand-in for each, in the same order."""
    cdef Vertex* vertices = atlas.store.vertices
    cdef int number
    for number in range(atlas.size):
        if llabs(vertices[atlas.spots[number].vertex].id) > LARGEST_ID:
            ids = sorted({vertices[atlas.spots[each].vertex].id for each in range(atlas.size)})
            return {id: place for place, id in enumerate(ids)}
    return {}


cdef int _perf_class(properties) except -1:
    text = properties.get("perf_class", "") if properties else ""
    return int(text) if text.isascii() and text.isdigit() and len(text) <= 4 else WORST_CLASS


cdef void _order_children(Atlas atlas) noexcept nogil:
    cdef Ranked* entries = <Ranked*>zeroed(atlas.size, sizeof(Ranked))
    cdef int number, child
    cdef Spot* spot
    for number in range(atlas.size):
        spot = &atlas.spots[number]
        for child in range(spot.first_child, spot.first_child + spot.children):
            if atlas.weights == NULL:
                entries[child] = Ranked(atlas.spots[child].merit, child, child)
            else:  # backwards, since ids mostly rise
                entries[2 * spot.first_child + spot.children - 1 - child] = Ranked(
                    -atlas.weights[child].weight, -atlas.weights[child].uniq_id, child
                )
        sort_ranked(entries + spot.first_child, spot.children, sizeof(Ranked))
    for number in range(1, atlas.size):
        atlas.order[number] = entries[number].item
    free(entries)


# Policies that stop early visit the heaviest child first. An untouched vertex outweighs every other.


cdef void _weigh(Atlas atlas) noexcept nogil:
    cdef int number
    atlas.weights = <Weight*>zeroed(atlas.size, sizeof(Weight))
    for number in range(atlas.size):
        atlas.weights[number] = Weight(atlas.store.vertices[atlas.spots[number].vertex].uniq_id, INT_MAX, 0, 0)
    for number in range(atlas.size):
        _count(atlas, number, 1)
    for number in range(atlas.size):
        atlas.weights[number].countable, atlas.weights[number].counted = atlas.weights[number].counted, 0


cdef inline void _count(Atlas atlas, int spot, int step) noexcept nogil:
    cdef int type = atlas.spots[spot].type, above = atlas.spots[spot].parent
    if atlas.weights != NULL and type in (CORE, NODE):
        while above != NONE:
            if (atlas.spots[above].type == NODE) == (type == CORE):
                atlas.weights[above].counted += step * (min(atlas.spots[spot].size, 1 << 16) if type == CORE else 1)
            above = atlas.spots[above].parent


cdef inline bint _outweighs(Atlas atlas, int spot, const Weight* other) noexcept nogil:
    cdef Weight* own = &atlas.weights[spot]
    return own.weight > other.weight or (own.weight == other.weight and own.uniq_id > other.uniq_id)


cdef bint _is_used_below(Atlas atlas, const Spot* spot) noexcept nogil:
    cdef int child
    for child in range(spot.first_child, spot.first_child + spot.children):
        if atlas.spots[child].holds != NULL or atlas.spots[child].touches != NULL:
            return True
    return False


cdef void _reweigh(Atlas atlas, int spot) noexcept nogil:
    cdef Weight* own = &atlas.weights[spot]
    cdef Spot* parent = &atlas.spots[atlas.spots[spot].parent]
    cdef int* order = atlas.order + parent.first_child
    cdef int place = 0, weight = own.countable - own.counted
    if weight == own.weight or not (own.countable or _is_used_below(atlas, &atlas.spots[spot])):
        return
    own.weight = weight
    while order[place] != spot:
        place += 1
    while place + 1 < parent.children and _outweighs(atlas, order[place + 1], own):
        order[place], place = order[place + 1], place + 1
    while place and not _outweighs(atlas, order[place - 1], own):
        order[place], place = order[place - 1], place - 1
    order[place] = spot
