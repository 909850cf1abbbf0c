"""Devices, the shelves that they lie on, and what is known about them. See stock.pxd."""

from libc.stdint cimport uint64_t

from fluxion.memory cimport (
    Ints, ints_assign, ints_clear, ints_get, ints_put, slab_add, slab_at, slab_check, slab_clear, slab_drop,
    slab_has,
)


cdef inline uint64_t feature(int column, int value) noexcept nogil:
    return scramble((<uint64_t>column << 32) | <unsigned int>value) if value else 0


cdef class Stock:
    def __cinit__(self):
        self.devices.width = sizeof(Device)
        self.shelves.width = sizeof(Shelf)
        self.columns.width = sizeof(Column)
        self.reaches.width = sizeof(Ints)

    def __dealloc__(self):
        for number in range(self.shelves.links.size):
            if slab_has(&self.shelves, number):
                ints_clear(&self.shelf(number).devices)
        for number in range(self.columns.links.size):
            if slab_has(&self.columns, number):
                ints_clear(&self.column(number).values)
        for number in range(self.reaches.used):
            ints_clear(<Ints*>slab_at(&self.reaches, number))
        slab_clear(&self.devices)
        slab_clear(&self.shelves)
        slab_clear(&self.columns)
        slab_clear(&self.reaches)
        ints_clear(&self.reach_of)

    def add_device(self):
        cdef int number = slab_add(&self.devices)
        self.device(number).shelf = NOWHERE
        return number

    def discard_device(self, int number):
        cdef Device* device = self.device(slab_check(&self.devices, number))
        if device.mentions or device.shelf != NOWHERE:
            return False
        for column in range(self.columns.links.size):
            if slab_has(&self.columns, column) and not self.column(column).of_sites:
                self._write(column, number, 0)
        slab_drop(&self.devices, number)
        return True

    def add_shelf(self):
        return slab_add(&self.shelves)

    def fill_shelf(self, int number, devices, bint partial=False):
        cdef Shelf* shelf = self.shelf(slab_check(&self.shelves, number))
        cdef list listed = list(dict.fromkeys(devices))
        for device in listed:
            if self.device(slab_check(&self.devices, device)).shelf not in (NOWHERE, number):
                raise ValueError(f"device {device} lies on another shelf")
        for index in range(shelf.devices.size):
            self.device(shelf.devices.at[index]).shelf = NOWHERE
        ints_assign(&shelf.devices, listed)
        for device in listed:
            self.device(device).shelf = number
        shelf.partial = partial
        self.revision += 1

    def drop_shelf(self, int number):
        if self.shelf(slab_check(&self.shelves, number)).reached_by:
            raise ValueError(f"nodes still reach shelf {number}")
        self.fill_shelf(number, ())
        ints_clear(&self.shelf(number).devices)
        slab_drop(&self.shelves, number)

    def set_reach(self, int node, shelves):
        cdef list listed = [slab_check(&self.shelves, shelf) for shelf in dict.fromkeys(shelves)]
        if node < 0:
            raise KeyError(node)
        if not ints_get(&self.reach_of, node):
            ints_put(&self.reach_of, node, 1 + slab_add(&self.reaches))
        cdef Ints* reach = self.reach(node)
        for index in range(reach.size):
            self.shelf(reach.at[index]).reached_by -= 1
        ints_assign(reach, listed)
        for index in range(reach.size):
            self.shelf(reach.at[index]).reached_by += 1
        self.revision += 1

    def add_column(self, bint of_sites=False):
        cdef int number = slab_add(&self.columns)
        self.column(number).of_sites = of_sites
        return number

    def set_value(self, int column, int index, int value):
        if not self.column(slab_check(&self.columns, column)).of_sites:
            slab_check(&self.devices, index)
        elif index < 0:
            raise KeyError(index)
        self._write(column, index, value)

    def drop_column(self, int number):
        cdef Column* column = self.column(slab_check(&self.columns, number))
        for index in range(column.values.size):
            self._write(number, index, 0)
        ints_clear(&column.values)
        slab_drop(&self.columns, number)

    cdef int _write(self, int column, int index, int value) except -1:
        cdef int old = self.value(column, index)
        if value != old:
            ints_put(&self.column(column).values, index, value)
            if not self.column(column).of_sites:
                self.device(index).looks ^= feature(column, old) ^ feature(column, value)
            self.revision += 1
        return 0

    cdef Ints* reach(self, int node) noexcept nogil:
        cdef int entry = ints_get(&self.reach_of, node)
        return <Ints*>slab_at(&self.reaches, entry - 1) if entry else &self.no_shelves

    cdef bint reaches_device(self, int node, int device) noexcept nogil:
        cdef Ints* reach = self.reach(node)
        cdef int index
        for index in range(reach.size):
            if reach.at[index] == self.device(device).shelf:
                return True
        return False

    cdef bint selects_shared(self, int column) noexcept nogil:
        """Whether several nodes reach one of the column's devices."""
        cdef Ints* values = &self.column(column).values
        cdef int device, shelf
        for device in range(values.size):
            if values.at[device]:
                shelf = self.device(device).shelf
                if shelf != NOWHERE and self.shelf(shelf).reached_by > 1:
                    return True
        return False
