# Two small containers. Both are valid when zeroed.

from libc.stdlib cimport free, realloc
from libc.string cimport memset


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
