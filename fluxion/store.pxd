from libc.stdint cimport int32_t, int64_t, uint8_t

cdef enum:
    NONE = -1  # no vertex
    ROOT = 0
    # Every store interns these two types first, so kernels know their numbers.
    NODE = 0
    CORE = 1
    MAX_DEPTH = 64  # bounds every recursion over the tree


cdef struct Record:
    int64_t size
    int64_t id  # the number in its name; policies score by it
    int64_t uniq_id
    int64_t rank
    int32_t type  # an index into `type_names`; NONE while the entry is unused
    int32_t parent
    int32_t first_child  # children form a doubly linked list, in the order they were added
    int32_t last_child
    int32_t previous
    int32_t next  # also links the unused entries
    uint8_t depth
    uint8_t up


cdef class Store:
    cdef Record* vertices  # moves when it grows: keep no pointer across `add_vertex`
    cdef readonly int32_t span  # every vertex is below this number
    cdef int32_t capacity
    cdef int32_t alive
    cdef int32_t first_unused
    cdef int64_t next_uniq_id

    cdef list type_names
    cdef dict type_numbers
    cdef list paths  # by vertex
    cdef dict all_children  # of a vertex that is some child's second parent; None if there is none
    cdef list labels  # by vertex: its properties, or None
    cdef list names  # by vertex
    cdef dict by_path  # None until first needed

    cdef Record* at(self, int64_t vertex) except NULL
    cdef int32_t intern(self, str type) except -1
    cdef int make_room(self, int64_t count) except -1
    cdef void link(self, int32_t vertex, int32_t parent) noexcept
    cdef void unlink(self, int32_t vertex) noexcept
    cdef int load(self, graph) except -1
    cdef dict path_index(self)
