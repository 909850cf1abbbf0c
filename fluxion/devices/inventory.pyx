"""Devices, their slices, and what is known about them. See inventory.pxd."""

from libc.stdint cimport uint64_t

from fluxion.memory cimport (
    Ints, ints_assign, ints_clear, ints_get, ints_put, slab_add, slab_at, slab_check, slab_clear, slab_drop,
    slab_has,
)


cdef inline uint64_t feature(int column, int value) noexcept nogil:
    return scramble((<uint64_t>column << 32) | <unsigned int>value) if value else 0


cdef class Inventory:
    def __cinit__(self):
        self.devices.width = sizeof(Device)
        self.slices.width = sizeof(Slice)
        self.columns.width = sizeof(Column)
        self.reaches.width = sizeof(Ints)

    def __dealloc__(self):
        for number in range(self.slices.links.size):
            if slab_has(&self.slices, number):
                ints_clear(&self.slice(number).devices)
        for number in range(self.columns.links.size):
            if slab_has(&self.columns, number):
                ints_clear(&self.column(number).values)
        for number in range(self.reaches.used):
            ints_clear(<Ints*>slab_at(&self.reaches, number))
        slab_clear(&self.devices)
        slab_clear(&self.slices)
        slab_clear(&self.columns)
        slab_clear(&self.reaches)
        ints_clear(&self.reach_of)

    def add_device(self):
        cdef int number = slab_add(&self.devices)
        self.device(number).slice = NOWHERE
        return number

    def discard_device(self, int number):
        cdef Device* device = self.device(slab_check(&self.devices, number))
        if device.mentions or device.slice != NOWHERE:
            return False
        for column in range(self.columns.links.size):
            if slab_has(&self.columns, column) and not self.column(column).of_sites:
                self._write(column, number, 0)
        slab_drop(&self.devices, number)
        return True

    def add_slice(self):
        return slab_add(&self.slices)

    def fill_slice(self, int number, devices, bint partial=False):
        cdef Slice* slice = self.slice(slab_check(&self.slices, number))
        cdef list listed = list(dict.fromkeys(devices))
        for device in listed:
            if self.device(slab_check(&self.devices, device)).slice not in (NOWHERE, number):
                raise ValueError(f"device {device} is in another slice")
        for index in range(slice.devices.size):
            self.device(slice.devices.at[index]).slice = NOWHERE
        ints_assign(&slice.devices, listed)
        for device in listed:
            self.device(device).slice = number
        slice.partial = partial
        self.revision += 1

    def drop_slice(self, int number):
        if self.slice(slab_check(&self.slices, number)).reached_by:
            raise ValueError(f"nodes still reach slice {number}")
        self.fill_slice(number, ())
        ints_clear(&self.slice(number).devices)
        slab_drop(&self.slices, number)

    def set_reach(self, int node, slices):
        cdef list listed = [slab_check(&self.slices, slice) for slice in dict.fromkeys(slices)]
        if node < 0:
            raise KeyError(node)
        if not ints_get(&self.reach_of, node):
            ints_put(&self.reach_of, node, 1 + slab_add(&self.reaches))
        cdef Ints* reach = self.reach(node)
        for index in range(reach.size):
            self.slice(reach.at[index]).reached_by -= 1
        ints_assign(reach, listed)
        for index in range(reach.size):
            self.slice(reach.at[index]).reached_by += 1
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
        return <Ints*>slab_at(&self.reaches, entry - 1) if entry else &self.no_slices

    cdef bint reaches_device(self, int node, int device) noexcept nogil:
        cdef Ints* reach = self.reach(node)
        cdef int index
        for index in range(reach.size):
            if reach.at[index] == self.device(device).slice:
                return True
        return False

    cdef bint selects_shared(self, int column) noexcept nogil:
        """Whether several nodes reach one of the column's devices."""
        cdef Ints* values = &self.column(column).values
        cdef int device, slice
        for device in range(values.size):
            if values.at[device]:
                slice = self.device(device).slice
                if slice != NOWHERE and self.slice(slice).reached_by > 1:
                    return True
        return False
