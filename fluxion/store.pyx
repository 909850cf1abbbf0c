"""The graph store: one tree of integer vertices in flat arrays, changed in place."""

from cpython.mem cimport PyMem_Free, PyMem_Realloc
from libc.stdint cimport INT32_MAX, int32_t, int64_t

from types import MappingProxyType

MAX_VERTICES = 1 << 26
MAX_SIZE = 1 << 53

cdef object NO_PROPERTIES = MappingProxyType({})

cdef extern from "Python.h":
    void PyObject_GC_UnTrack(void* container)


cdef class Store:
    """A cluster's containment tree. Record 0 is its root; the numbers of removed vertices are reused."""

    def __init__(self, graph=None):
        self.first_unused = NONE
        self.type_names, self.type_numbers = [], {}
        self.intern("node")
        self.intern("core")
        if graph is not None:
            self.load(graph)
            return
        self.make_room(1)
        self.vertices[ROOT] = new_vertex(self.intern("cluster"), 1, 0, 0, -1)
        self.span = self.alive = self.next_uniq_id = 1
        self.paths, self.names, self.labels = ["/cluster0"], ["cluster0"], [None]

    def __dealloc__(self):
        PyMem_Free(self.vertices)

    def __len__(self):
        return self.alive

    def __contains__(self, int64_t vertex):
        return 0 <= vertex < self.span and self.vertices[vertex].type != NONE

    # Changing

    def add_vertex(self, int64_t parent, str type not None, str name not None, size=1, properties=None):
        cdef int32_t vertex, number
        cdef dict by_path = self.path_index()
        if self.at(parent).depth >= MAX_DEPTH:
            raise ValueError(f"cannot add {name!r}: a graph is at most {MAX_DEPTH} levels deep")
        if not 0 <= size <= MAX_SIZE:
            raise ValueError(f"the size of {name!r} must be from 0 to {MAX_SIZE}, not {size}")
        cdef int64_t amount = size
        path = f"{self.paths[parent]}/{name}"
        if path in by_path:
            raise ValueError(f"the graph already has a vertex at {path!r}")
        number = self.intern(type)

        if self.first_unused == NONE:
            self.make_room(self.span + 1)
            for column in (self.paths, self.labels, self.names):
                column.append(None)
            vertex = self.span
            self.span += 1
        else:
            vertex = self.first_unused
            self.first_unused = self.vertices[vertex].next

        self.vertices[vertex] = new_vertex(number, amount, self.next_uniq_id, self.next_uniq_id, -1)
        self.link(vertex, parent)
        self.next_uniq_id += 1
        self.alive += 1
        self.paths[vertex], self.names[vertex], self.labels[vertex] = path, name, properties
        by_path[path] = vertex
        return vertex

    def remove_vertex(self, int64_t vertex):
        if self.at(vertex).parent == NONE:
            raise ValueError("the root of a graph cannot be removed")
        doomed = self.subtree(vertex)
        self.unlink(vertex)
        cdef int32_t each
        for each in doomed:
            if self.by_path is not None:
                self.by_path.pop(self.paths[each], None)
            self.paths[each] = self.names[each] = self.labels[each] = None
            self.vertices[each].type = NONE
            self.vertices[each].next = self.first_unused
            self.first_unused = each
        self.alive -= len(doomed)

    def set_properties(self, int64_t vertex, properties):
        self.at(vertex)
        self.labels[vertex] = properties

    def set_up(self, int64_t vertex, bint up):
        self.at(vertex).up = up

    # Reading

    def name(self, int64_t vertex):
        self.at(vertex)
        return self.names[vertex]

    def type(self, int64_t vertex):
        return self.type_names[self.at(vertex).type]

    def path(self, int64_t vertex):
        self.at(vertex)
        return self.paths[vertex]

    def size(self, int64_t vertex):
        return self.at(vertex).size

    def rank(self, int64_t vertex):
        return self.at(vertex).rank

    def is_up(self, int64_t vertex):
        return self.at(vertex).up != 0

    def properties(self, int64_t vertex):
        self.at(vertex)
        properties = self.labels[vertex]
        return NO_PROPERTIES if properties is None else properties

    def parent(self, int64_t vertex):
        cdef int32_t parent = self.at(vertex).parent
        return None if parent == NONE else parent

    def children(self, int64_t vertex):
        cdef int32_t child = self.at(vertex).first_child
        children = []
        while child != NONE:
            children.append(child)
            child = self.vertices[child].next
        return children

    def subtree(self, int64_t vertex=ROOT):
        self.at(vertex)
        cdef int32_t each = vertex
        found = []
        while True:
            found.append(each)
            if self.vertices[each].first_child != NONE:
                each = self.vertices[each].first_child
                continue
            while each != vertex and self.vertices[each].next == NONE:
                each = self.vertices[each].parent
            if each == vertex:
                return found
            each = self.vertices[each].next

    def of_type(self, str type):
        cdef int32_t vertex, number = self.type_numbers.get(type, INT32_MAX)
        return [vertex for vertex in range(self.span) if self.vertices[vertex].type == number]

    def find(self, str path):
        return self.path_index().get(path)

    # Insides

    cdef Record* at(self, int64_t vertex) except NULL:
        if not 0 <= vertex < self.span or self.vertices[vertex].type == NONE:
            raise KeyError(f"the graph has no vertex {vertex}")
        return &self.vertices[vertex]

    cdef int32_t intern(self, str type) except -1:
        number = self.type_numbers.get(type)
        if number is None:
            number = self.type_numbers[type] = len(self.type_names)
            self.type_names.append(type)
        return number

    cdef dict path_index(self):
        if self.by_path is None:
            self.by_path = {path: vertex for vertex, path in enumerate(self.paths) if path is not None}
        return self.by_path

    cdef int make_room(self, int64_t count) except -1:
        if count <= self.capacity:
            return 0
        if count > MAX_VERTICES:
            raise ValueError(f"a graph has at most {MAX_VERTICES} vertices")
        cdef int64_t capacity = max(count, 2 * self.capacity)
        cdef void* grown = PyMem_Realloc(self.vertices, capacity * sizeof(Record))
        if grown == NULL:
            raise MemoryError()
        self.vertices, self.capacity = <Record*>grown, capacity
        return 0

    cdef void link(self, int32_t vertex, int32_t parent) noexcept:
        cdef Record* above = &self.vertices[parent]
        self.vertices[vertex].parent = parent
        self.vertices[vertex].depth = above.depth + 1
        self.vertices[vertex].previous = above.last_child
        if above.last_child == NONE:
            above.first_child = vertex
        else:
            self.vertices[above.last_child].next = vertex
        above.last_child = vertex

    cdef void unlink(self, int32_t vertex) noexcept:
        cdef Record* entry = &self.vertices[vertex]
        if entry.previous == NONE:
            self.vertices[entry.parent].first_child = entry.next
        else:
            self.vertices[entry.previous].next = entry.next
        if entry.next == NONE:
            self.vertices[entry.parent].last_child = entry.previous
        else:
            self.vertices[entry.next].previous = entry.previous

    cdef int load(self, graph) except -1:
        """Its vertices keep their numbers."""
        cdef const int[:] parents = graph.parents, types = graph.types
        cdef const long long[:] ids = graph.ids, uniq_ids = graph.uniq_ids, sizes = graph.sizes, ranks = graph.ranks
        cdef const unsigned char[:] down = graph.down
        cdef int32_t vertex, count = len(graph)
        cdef list numbers = [self.intern(name) for name in graph.type_names]
        self.make_room(count)
        self.names, self.labels, self.paths = list(graph.names), [None] * count, [None] * count
        # They can be in no cycle, and each visit of the collector would cost as much as a hundred matches.
        for column in (self.names, self.labels, self.paths):
            PyObject_GC_UnTrack(<void*>column)
        odd_paths = graph.odd_paths
        for vertex in range(count):
            self.vertices[vertex] = new_vertex(
                numbers[types[vertex]], sizes[vertex], ids[vertex], uniq_ids[vertex], ranks[vertex]
            )
            self.vertices[vertex].up = not down[vertex]
            self.next_uniq_id = max(self.next_uniq_id, uniq_ids[vertex] + 1)
            if vertex:
                self.link(vertex, parents[vertex])
            if odd_paths and vertex in odd_paths:
                self.paths[vertex] = odd_paths[vertex]
            else:
                self.paths[vertex] = f"{self.paths[parents[vertex]] if vertex else ''}/{self.names[vertex]}"
            hash(self.paths[vertex])  # a string keeps its hash, so no result pays for it
        for vertex, properties in graph.properties.items():
            self.labels[vertex] = properties
        self.span = self.alive = count
        if graph.shared_children:
            _keep_first_parents(self, graph)
        return 0


cdef int _keep_first_parents(Store store, graph) except -1:
    """A vertex with two parents goes under the one from which a depth-first walk comes to it first."""
    cdef list pending = [(ROOT, NONE)]
    cdef bytearray seen = bytearray(store.span)
    cdef dict listed = {}
    while pending:
        vertex, parent = pending.pop()
        if not seen[vertex]:
            seen[vertex] = True
            store.vertices[vertex].first_child = store.vertices[vertex].last_child = NONE
            store.vertices[vertex].next = NONE
            if parent != NONE:
                if store.vertices[parent].depth >= MAX_DEPTH:
                    raise ValueError(f"{store.paths[vertex]}: a graph is at most {MAX_DEPTH} levels deep")
                store.link(vertex, parent)
            children = graph.shared_children.get(vertex) or list(graph.children(vertex))
            pending += [(child, vertex) for child in reversed(children)]
            listed[vertex] = children
    store.all_children = {
        vertex: children for vertex, children in listed.items() if list(children) != store.children(vertex)
    }
    return 0


cdef Record new_vertex(int32_t type, int64_t size, int64_t id, int64_t uniq_id, int64_t rank) noexcept:
    return Record(
        size=size, id=id, uniq_id=uniq_id, rank=rank, type=type,
        parent=NONE, first_child=NONE, last_child=NONE, previous=NONE, next=NONE, depth=0, up=True,
    )
