# Small containers. All are valid when zeroed.

from libc.stdint cimport int64_t
from libc.stdlib cimport free, realloc
from libc.string cimport memset


cdef extern from "Python.h":
    void Py_FatalError(const char* message) noexcept nogil


cdef inline void* regrow(void* block, size_t old, size_t new) noexcept nogil:
    """The block at a new size in bytes, with zeros added. A search cannot unwind, so failure is fatal."""
    block = realloc(block, new + 1)
    if block == NULL:
        Py_FatalError("out of memory")
    if new > old:
        memset(<char*>block + old, 0, new - old)
    return block


cdef inline void* zeroed(size_t count, size_t width) noexcept nogil:
    return regrow(NULL, 0, count * width)


# Integers by index, with 0 beyond the end.
ctypedef struct Ints:
    int* at
    int size


cdef inline int ints_get(const Ints* ints, int index) noexcept nogil:
    return ints.at[index] if index < ints.size else 0


cdef inline bint ints_resize(Ints* ints, int size) noexcept nogil:
    cdef int* moved = <int*>realloc(ints.at, (<size_t>size + 1) * sizeof(int))
    if moved == NULL:
        return False
    if size > ints.size:
        memset(moved + ints.size, 0, (size - ints.size) * sizeof(int))
    ints.at, ints.size = moved, size
    return True


cdef inline bint ints_cover(Ints* ints, int index) noexcept nogil:
    return index < ints.size or ints_resize(ints, index + index // 2 + 8)


cdef inline int ints_put(Ints* ints, int index, int value) except -1:
    if index < 0:
        raise KeyError(index)
    if not ints_cover(ints, index):
        raise MemoryError
    ints.at[index] = value
    return 0


cdef inline int ints_assign(Ints* ints, list values) except -1:
    if not ints_resize(ints, len(values)):
        raise MemoryError
    for index in range(ints.size):
        ints.at[index] = values[index]
    return 0


cdef inline void ints_clear(Ints* ints) noexcept nogil:
    free(ints.at)
    ints.at, ints.size = NULL, 0


# Records of one width, known by number. Numbers are reused, and `slab_reserve` may move the records.
cdef enum:
    IN_USE = -1

ctypedef struct Slab:
    char* records
    size_t width
    Ints links  # IN_USE, or the next vacant record
    int vacant  # the first vacant record; links.size when there is none
    int used


cdef inline void* slab_at(const Slab* slab, int number) noexcept nogil:
    return slab.records + number * slab.width


cdef inline bint slab_has(const Slab* slab, int number) noexcept nogil:
    return 0 <= number < slab.links.size and slab.links.at[number] == IN_USE


cdef inline bint slab_reserve(Slab* slab, int more) noexcept nogil:
    cdef int old = slab.links.size, size = 2 * old + more, number
    if slab.used + more <= old:
        return True
    cdef char* moved = <char*>realloc(slab.records, size * slab.width)
    if moved == NULL:
        return False
    slab.records = moved
    if not ints_resize(&slab.links, size):
        return False
    for number in range(old, size):
        slab.links.at[number] = number + 1
    return True


cdef inline int slab_pop(Slab* slab) noexcept nogil:
    """A zeroed record, out of those reserved."""
    cdef int number = slab.vacant
    slab.vacant = slab.links.at[number]
    slab.links.at[number] = IN_USE
    slab.used += 1
    memset(slab_at(slab, number), 0, slab.width)
    return number


cdef inline int slab_add(Slab* slab) except -1:
    if not slab_reserve(slab, 1):
        raise MemoryError
    return slab_pop(slab)


cdef inline int slab_check(const Slab* slab, int number) except -1:
    if not slab_has(slab, number):
        raise KeyError(number)
    return number


cdef inline void slab_drop(Slab* slab, int number) noexcept nogil:
    slab.links.at[number] = slab.vacant
    slab.vacant = number
    slab.used -= 1


cdef inline void slab_clear(Slab* slab) noexcept nogil:
    free(slab.records)
    ints_clear(&slab.links)


# A list of int64 that grows at its end. It also serves as a heap, with the largest on top.
ctypedef struct Stack:
    int64_t* at
    int size, room


cdef inline Stack new_stack() noexcept nogil:
    return Stack(NULL, 0, 0)


cdef inline void stack_push(Stack* stack, int64_t value) noexcept nogil:
    if stack.size == stack.room:
        stack.room = 2 * stack.room + 16
        stack.at = <int64_t*>regrow(stack.at, stack.room * sizeof(int64_t), stack.room * sizeof(int64_t))
    stack.at[stack.size] = value
    stack.size += 1


cdef inline void stack_clear(Stack* stack) noexcept nogil:
    free(stack.at)
    stack[0] = new_stack()


cdef inline void heap_sink(Stack* heap, int place) noexcept nogil:
    cdef int64_t value = heap.at[place]
    cdef int child = 2 * place + 1
    while child < heap.size:
        child += child + 1 < heap.size and heap.at[child + 1] > heap.at[child]
        if heap.at[child] <= value:
            break
        heap.at[place] = heap.at[child]
        place, child = child, 2 * child + 1
    heap.at[place] = value


cdef inline void heapify(Stack* heap) noexcept nogil:
    cdef int place
    for place in range(heap.size // 2 - 1, -1, -1):
        heap_sink(heap, place)


cdef inline int64_t heap_pop(Stack* heap) noexcept nogil:
    cdef int64_t top = heap.at[0]
    heap.size -= 1
    heap.at[0] = heap.at[heap.size]
    heap_sink(heap, 0)
    return top
