"""The tree as the walk reads it: scores, visiting orders, and each vertex's timeline. See graph.pxd."""

from libc.limits cimport INT_MAX
from libc.stdint cimport int64_t
from libc.stdlib cimport free, llabs, qsort

from fluxion.memory cimport zeroed
from fluxion.store cimport CORE, NODE, Store, Record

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
    """Each entry begins as a Ranked does. Entries mostly come sorted."""
    cdef int place
    for place in range(1, count):
        if _compare(<char*>entries + (place - 1) * width, <char*>entries + place * width) > 0:
            qsort(entries, count, width, _compare)
            return


cdef class ResourceGraph:
    def __cinit__(self, Store store not None, policy):
        cdef int number, child, filled = 1
        cdef Record* stored
        cdef Vertex* vertex
        cdef set node_types = {store.type_numbers.get(name) for name in NODE_TYPES}
        cdef bytes is_node = bytes([number in node_types for number in range(len(store.type_names))])
        self.store, self.policy, self.has_twins = store, policy, bool(store.all_children)
        self.size = _count_vertices(store) if self.has_twins else len(store)
        self.high, self.whole_nodes, self.cuts_worst_first = policy.high, policy.whole_nodes, policy.variation
        self.vertices = <Vertex*>zeroed(self.size, sizeof(Vertex))
        self.order = <int*>zeroed(self.size, sizeof(int))
        self.places = <int*>zeroed(self.size, sizeof(int))
        self.vertices[0].parent = NONE
        for number in range(self.size):
            vertex = &self.vertices[number]
            stored = &store.vertices[vertex.stored]
            vertex.size, vertex.type, vertex.up, vertex.first_child = stored.size, stored.type, stored.up, filled
            vertex.is_node, child = is_node[stored.type], stored.first_child
            vertex.home = number
            if self.has_twins and vertex.stored in store.all_children:
                for child in store.all_children[vertex.stored]:
                    self.vertices[filled].stored, self.vertices[filled].parent = child, number
                    filled += 1
                child = NONE
            while child != NONE:
                self.vertices[filled].stored, self.vertices[filled].parent = child, number
                filled, child = filled + 1, store.vertices[child].next
            vertex.children = filled - vertex.first_child
        if self.has_twins:
            _find_homes(self)
        if policy.stops_early:
            _weigh(self)
        self.score()

    def __dealloc__(self):
        free(self.vertices)
        free(self.order)
        free(self.places)
        free(self.weights)

    cdef int score(self) except -1:
        """Work out every merit, and the visiting orders."""
        cdef dict smaller = _smaller_ids(self)
        cdef int64_t* bonus = <int64_t*>zeroed(self.size, sizeof(int64_t))  # for what lies under the vertex
        cdef int64_t id
        cdef bint node_centric = self.policy.node_centric
        cdef Record* stored
        cdef Vertex* vertex
        cdef int number
        self.rankings = {}
        for number in range(self.size):
            vertex, stored = &self.vertices[number], &self.store.vertices[self.vertices[number].stored]
            bonus[number] = bonus[vertex.parent] if number else 0
            id = smaller[stored.id] if smaller else stored.id
            vertex.merit = id + 2 + bonus[number]
            if node_centric and vertex.type == NODE:
                bonus[number] = (id + 2) * NODE_STRIDE + llabs(stored.uniq_id % NODE_STRIDE - 1)
            if self.cuts_worst_first:
                vertex.merit = 1 + _perf_class(self.store.labels[vertex.stored])
            vertex.merit *= -1 if self.high else 1
        free(bonus)
        _order_children(self)
        return 0

    cdef const int[:] ranking(self, int type):
        cdef Ranked* entries
        cdef int[:] vertices
        cdef int number, count = 0
        if type not in self.rankings:
            entries = <Ranked*>zeroed(self.size, sizeof(Ranked))
            for number in range(self.size):
                if self.vertices[number].type == type:
                    tie = 2 * <int64_t>self.vertices[number].stored + (self.vertices[number].home != number)
                    entries[count] = Ranked(self.vertices[number].merit, tie, number)
                    count += 1
            sort_ranked(entries, count, sizeof(Ranked))
            vertices = self.rankings[type] = array("i", bytes(count * sizeof(int)))
            for number in range(count):
                vertices[number], self.places[entries[number].item] = entries[number].item, number
            free(entries)
        return self.rankings[type]

    cdef int vertex_of(self, int stored) except -1:
        cdef int parent = self.store.at(stored).parent
        cdef int vertex = 0 if parent == NONE else self.vertices[self.vertex_of(parent)].first_child
        while self.vertices[vertex].stored != stored:
            vertex += 1
        return vertex

    cdef void book(self, Span* spans, int count, bint running) noexcept nogil:
        cdef Span* span
        cdef Vertex* home
        cdef int place
        for place in range(count):
            span = &spans[place]
            home = &self.vertices[self.vertices[span.vertex].home]
            span.back = &home.holds if span.held else &home.touches
            span.next, span.back[0] = span.back[0], span
            if span.next != NULL:
                span.next.back = &span.next
            if running and span.held:
                _count(self, span.vertex, 1)
        for place in range(0 if self.weights == NULL else count):
            if spans[place].vertex and self.vertices[spans[place].vertex].children:
                _reweigh(self, spans[place].vertex)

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
                _count(self, span.vertex, -1)


cdef int _count_vertices(Store store) except -1:
    cdef list pending = [0]
    cdef int count = 0
    while pending:
        stored = pending.pop()
        pending += store.all_children.get(stored) or store.children(stored)
        count += 1
        if count > MOST_PATHS * len(store):
            raise ValueError(f"the graph has over {MOST_PATHS} paths for each vertex, through second parents")
    return count


cdef void _find_homes(ResourceGraph graph) noexcept:
    """A vertex's home is the twin under the home of its parent in the store."""
    cdef Record* records = graph.store.vertices
    cdef int* homes = <int*>zeroed(len(graph.store), sizeof(int))  # by number in the store
    cdef Vertex* vertex
    cdef int number, parent
    for number in range(1, graph.size):
        vertex = &graph.vertices[number]
        parent = records[vertex.stored].parent
        if graph.vertices[vertex.parent].stored == parent and homes[parent] == vertex.parent:
            homes[vertex.stored] = number
    for number in range(graph.size):
        vertex = &graph.vertices[number]
        vertex.home = homes[vertex.stored]
        if vertex.home != number:
            vertex.has_twin = graph.vertices[vertex.home].has_twin = True
    free(homes)


cdef dict _smaller_ids(ResourceGraph graph):
    """If some id is too large to score with, a stand-in for each, in the same order."""
    cdef Record* records = graph.store.vertices
    cdef int number
    for number in range(graph.size):
        if llabs(records[graph.vertices[number].stored].id) > LARGEST_ID:
            ids = sorted({records[graph.vertices[each].stored].id for each in range(graph.size)})
            return {id: place for place, id in enumerate(ids)}
    return {}


cdef int _perf_class(properties) except -1:
    text = properties.get("perf_class", "") if properties else ""
    return int(text) if text.isascii() and text.isdigit() and len(text) <= 4 else WORST_CLASS


cdef void _order_children(ResourceGraph graph) noexcept nogil:
    cdef Ranked* entries = <Ranked*>zeroed(graph.size, sizeof(Ranked))
    cdef int number, child
    cdef Vertex* vertex
    for number in range(graph.size):
        vertex = &graph.vertices[number]
        for child in range(vertex.first_child, vertex.first_child + vertex.children):
            if graph.weights == NULL:
                entries[child] = Ranked(graph.vertices[child].merit, child, child)
            else:  # backwards, since ids mostly rise
                entries[2 * vertex.first_child + vertex.children - 1 - child] = Ranked(
                    -graph.weights[child].weight, -graph.weights[child].uniq_id, child
                )
        sort_ranked(entries + vertex.first_child, vertex.children, sizeof(Ranked))
    for number in range(1, graph.size):
        graph.order[number] = entries[number].item
    free(entries)


# Policies that stop early visit the heaviest child first. An untouched vertex outweighs every other.


cdef void _weigh(ResourceGraph graph) noexcept nogil:
    cdef int number
    graph.weights = <Weight*>zeroed(graph.size, sizeof(Weight))
    for number in range(graph.size):
        graph.weights[number] = Weight(graph.store.vertices[graph.vertices[number].stored].uniq_id, INT_MAX, 0, 0)
    for number in range(graph.size):
        _count(graph, number, 1)
    for number in range(graph.size):
        graph.weights[number].countable, graph.weights[number].counted = graph.weights[number].counted, 0


cdef inline void _count(ResourceGraph graph, int vertex, int step) noexcept nogil:
    cdef int type = graph.vertices[vertex].type, above = graph.vertices[vertex].parent
    if graph.weights != NULL and type in (CORE, NODE):
        step *= min(graph.vertices[vertex].size, 1 << 16) if type == CORE else 1
        while above != NONE:
            if (graph.vertices[above].type == NODE) == (type == CORE):
                graph.weights[above].counted += step
            above = graph.vertices[above].parent


cdef inline bint _outweighs(ResourceGraph graph, int vertex, const Weight* other) noexcept nogil:
    cdef Weight* own = &graph.weights[vertex]
    return own.weight > other.weight or (own.weight == other.weight and own.uniq_id > other.uniq_id)


cdef bint _is_used_below(ResourceGraph graph, const Vertex* vertex) noexcept nogil:
    cdef int child
    for child in range(vertex.first_child, vertex.first_child + vertex.children):
        if graph.vertices[child].holds != NULL or graph.vertices[child].touches != NULL:
            return True
    return False


cdef void _reweigh(ResourceGraph graph, int vertex) noexcept nogil:
    cdef Weight* own = &graph.weights[vertex]
    cdef Vertex* parent = &graph.vertices[graph.vertices[vertex].parent]
    cdef int* order = graph.order + parent.first_child
    cdef int place = 0, weight = own.countable - own.counted
    if weight == own.weight or not (own.countable or _is_used_below(graph, &graph.vertices[vertex])):
        return
    own.weight = weight
    while order[place] != vertex:
        place += 1
    while place + 1 < parent.children and _outweighs(graph, order[place + 1], own):
        order[place], place = order[place + 1], place + 1
    while place and not _outweighs(graph, order[place - 1], own):
        order[place], place = order[place - 1], place - 1
    order[place] = vertex
