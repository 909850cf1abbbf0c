# A view answers three questions about one shape at the cost of the answer: which node is best, for how many
# pods a node has room, and how much room each domain has. Its room is an upper bound: rules between pods and
# reservations are left to the search.
#
# A key orders nodes and names one: score, then fullness, then how little room is left, then the lowest number.
# 0 stands for no room.
#
# A shape that a filter confines to a few nodes has a narrow view, which costs only as much as those nodes.

from libc.stdint cimport int64_t

from fluxion.pack.tables cimport NONE, Shape, Tables, View, place_among

cdef enum:
    NUMBER_BITS = 26
    NUMBER_MASK = (1 << NUMBER_BITS) - 1
    SCORE_SHIFT = 45

# A cause is a kind and a detail: the pool, layer, or place among the shape's rules or filters.
cdef enum Blame:
    NOTHING, BY_FILTER, BY_RESOURCE, BY_LAYER, BY_RULE, BY_RESERVATION

ctypedef struct Cause:
    Blame kind
    int detail


cdef inline int number_in(int64_t key) noexcept nogil:
    return NUMBER_MASK - <int>(key & NUMBER_MASK)


cdef inline int place_of(const View* view, int node) noexcept nogil:
    return place_among(&view.nodes, node) if view.narrow else node


cdef inline int places_in(const View* view) noexcept nogil:
    return view.nodes.size if view.narrow else view.width


cdef inline int node_at(const View* view, int place) noexcept nogil:
    return view.nodes.at[place] if view.narrow else place


cdef inline int room_on(const View* view, int node) noexcept nogil:
    cdef int place = place_of(view, node)
    return 0 if place == NONE else view.rooms[place]


cdef inline int64_t key_of(const View* view, int node) noexcept nogil:
    """Only for a node with room."""
    return view.tree[view.width + place_of(view, node)]


# The layers in `as_idle`, a bit for each, answer as if nothing were taken; with -1, so do the resources.
cdef int plain_room(Tables tables, const Shape* shape, int node, int as_idle, Cause* cause) noexcept nogil

cdef View* current(Tables tables, Shape* shape) noexcept nogil
cdef int64_t* room_by_domain(Tables tables, Shape* shape, int index) noexcept nogil

# Leave the node out of the tree until the view next catches up.
cdef void hide(Tables tables, View* view, int node) noexcept nogil

# The first node from this one on that has room, or NONE.
cdef int next_with_room(const View* view, int node) noexcept nogil
