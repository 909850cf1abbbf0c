"""The base of layers that weigh in on the choice of node. See appraiser.pxd."""

from cpython.object cimport PyObject, PyTypeObject

from fluxion.pack.tables cimport MAX_LAYERS, NONE


cdef extern from "Python.h":
    bint PyObject_TypeCheck(PyObject* instance, PyTypeObject* type) noexcept nogil


cdef class Appraiser(Layer):
    cdef bint appraises(self, int demand) noexcept nogil:
        return False

    cdef Harm harm(self, Tables tables, const Shape* shape, int demand, int node) noexcept nogil:
        return Harm(0, 0)


cdef PyTypeObject* APPRAISER = <PyTypeObject*>Appraiser


cdef inline bint _is_appraiser(Tables tables, int layer) noexcept nogil:
    return tables.layers[layer] != NULL and PyObject_TypeCheck(tables.layers[layer], APPRAISER)


cdef int appraising_layer(Tables tables, const Shape* shape) noexcept nogil:
    cdef int layer
    for layer in range(0 if shape.spread else MAX_LAYERS):
        if _is_appraiser(tables, layer) and (<Appraiser>tables.layers[layer]).appraises(shape.demands[layer]):
            return layer
    return NONE


cdef bint asks_for_devices(Tables tables, const Shape* shape) noexcept nogil:
    cdef int layer
    for layer in range(MAX_LAYERS if shape.layered else 0):
        if shape.demands[layer] != NONE and _is_appraiser(tables, layer):
            return True
    return False
