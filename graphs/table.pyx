"""The steps of loading that run once per vertex or edge.

Each record is taken apart as soon as it is decoded, and only its path outlives it. Keeping all the records
and making one column at a time takes twice the memory and, for cache misses, three times as long.
"""

from cpython cimport array
from cpython.unicode cimport PyUnicode_FindChar, PyUnicode_Tailmatch

import array

cdef enum:
    MAX_DIGITS = 18  # any such number fits in 63 bits
    COMMON_IDS = 256  # the ids of cores, GPUs and the like, which every node repeats

cdef struct Slot:
    int vertex
    int tag  # part of the path's hash, so that a collision seldom has to fetch the path

cdef str CONTAINMENT = "containment"


cdef class Table:
    """Vertices in the order of the file, with Fluxion's defaults filled in."""

    cdef readonly array.array types, ids, uniq_ids, sizes, ranks, down
    cdef readonly list names, units, paths, roots, other_edges
    cdef readonly dict type_codes, properties, basenames, other_paths, children
    cdef array.array _by_number  # outer ids are nearly always small numbers, which need no hashing
    cdef dict _by_key, _texts
    cdef list _default_names  # by id, then basename
    cdef array.array _by_path  # `Slot`s, at most half full; a set of paths took a tenth of the time

    def __init__(self, Py_ssize_t capacity):
        self.types = array.array("i", [0]) * capacity
        self.ids, self.uniq_ids, self.sizes, self.ranks = [array.array("q", [0]) * capacity for _ in range(4)]
        self.down = array.array("B", [0]) * capacity
        self.names, self.units, self.paths, self.roots, self.other_edges = [], [], [], [], []
        self.type_codes, self.properties, self.basenames, self.other_paths = {}, {}, {}, {}
        self.children = {}
        self._by_number = array.array("i", [-1]) * (2 * capacity)
        self._by_key, self._texts = {}, {}
        self._default_names = [{} for _ in range(COMMON_IDS)]
        self._by_path = array.array("i", [-1, 0]) * (2 * capacity)

    cpdef Py_ssize_t find(self, str key) except -2:
        """The first vertex with this outer id, or -1."""
        cdef long long number = _plain_number(key)
        if 0 <= number < len(self._by_number):
            return self._by_number.data.as_ints[number]
        return self._by_key.get(key, -1)

    def add(self, record):
        """Append a vertex, even a faulty one. Return its faults, each a field and a complaint."""
        cdef Py_ssize_t vertex = len(self.paths)
        cdef list faults = []
        if vertex >= len(self.types):
            raise IndexError("the table is full")
        metadata = record.metadata
        self._index(vertex, record.id, metadata.uniq_id, faults)
        self._place(vertex, metadata.paths, faults)
        self._name(vertex, metadata)
        self.sizes.data.as_longlongs[vertex] = metadata.size
        self.ranks.data.as_longlongs[vertex] = metadata.rank
        self.down.data.as_uchars[vertex] = metadata.status
        self.units.append(self._shared(metadata.unit))
        if properties := metadata.properties:
            self.properties[vertex] = {self._shared(k): self._shared(v) for k, v in properties.items()}
        return faults

    def link(self, edge):
        """Note an edge. Return False if it dangles."""
        cdef Py_ssize_t source = self.find(edge.source), target = self.find(edge.target)
        if source < 0 or target < 0:
            return False
        if (metadata := edge.metadata) is not None:
            subsystem, relations = metadata.subsystem, metadata.name
            named = relations and isinstance(relations, dict)
            if subsystem is None:
                subsystem = next(iter(relations)) if named and CONTAINMENT not in relations else CONTAINMENT
            if subsystem != CONTAINMENT:
                self.other_edges.append((source, target, subsystem))
                return True
            if named and relations.get(CONTAINMENT) == "in":  # a reverse twin
                return True
        self.children.setdefault(source, []).append(target)
        return True

    def odd_paths(self, list parents):
        """The paths that are not the parent's path, a slash and the name."""
        cdef dict odd = {}
        cdef str path, name, above
        cdef Py_ssize_t vertex, parent
        for vertex, (path, name, parent) in enumerate(zip(self.paths, self.names, parents)):
            above = self.paths[parent] if 0 <= parent < len(self.paths) else ""
            if not (
                len(path) == len(above) + 1 + len(name)
                and path[len(above)] == "/"
                and PyUnicode_Tailmatch(path, above, 0, len(path), -1)
                and PyUnicode_Tailmatch(path, name, 0, len(path), 1)
                and not _has_slash(name, 0)
            ):
                odd[vertex] = path
        return odd

    cdef int _index(self, Py_ssize_t vertex, str key, uniq_id, list faults) except -1:
        cdef long long number = _plain_number(key)
        cdef Py_ssize_t first = self.find(key)
        if first >= 0:
            faults.append(("id", f"duplicate id: nodes[{first}] has {key[:80]!r} too"))
        elif 0 <= number < len(self._by_number):
            self._by_number.data.as_ints[number] = vertex
        else:
            self._by_key[key] = vertex
        if uniq_id is not None:
            number = uniq_id
        elif number < 0:
            if 0 < len(key.removeprefix("-")) == _trailing_digits(key):
                number = int(key)
            else:
                faults.append(("id", f"must be a whole number, not {key[:80]!r}, as there is no uniq_id"))
        self.uniq_ids.data.as_longlongs[vertex] = number
        return 0

    cdef int _place(self, Py_ssize_t vertex, dict paths, list faults) except -1:
        cdef str path = paths.get(CONTAINMENT, "")
        cdef Py_ssize_t first
        self.paths.append(path)
        if not path or path[0] != "/":
            complaint = f"must start with '/', not {path[:80]!r}" if CONTAINMENT in paths else "is missing"
            faults.append(("metadata.paths.containment", complaint))
        elif (first := self._claim(path, vertex)) != vertex:
            complaint = f"duplicate path: nodes[{first}] has {path[:200]!r} too"
            faults.append(("metadata.paths.containment", complaint))
        elif not _has_slash(path, 1):
            self.roots.append(vertex)
        if len(paths) > 1:
            self.other_paths[vertex] = {key: value for key, value in paths.items() if key != CONTAINMENT}
        return 0

    cdef Py_ssize_t _claim(self, str path, Py_ssize_t vertex) except -1:
        """The first vertex to have this path."""
        cdef Slot* slots = <Slot*>self._by_path.data.as_voidptr
        cdef size_t code = <size_t>hash(path), size = len(self._by_path) // 2, slot = code % size
        while slots[slot].vertex >= 0:
            if slots[slot].tag == <int>code and <str>self.paths[slots[slot].vertex] == path:
                return slots[slot].vertex
            slot = (slot + 1) % size
        slots[slot] = Slot(vertex, <int>code)
        return vertex

    cdef int _name(self, Py_ssize_t vertex, metadata) except -1:
        cdef str kind = metadata.type, basename = metadata.basename, name = metadata.name
        cdef long long number = self.uniq_ids.data.as_longlongs[vertex]
        cdef Py_ssize_t digits
        if (given := metadata.id) is not None:
            number = given
        elif name and kind == "node" and (digits := _trailing_digits(name)):
            number = int(name[len(name) - digits:])
        if basename is None:
            basename = kind
        elif basename != kind:
            self.basenames[vertex] = self._shared(basename)
        self.types.data.as_ints[vertex] = self.type_codes.setdefault(kind, len(self.type_codes))
        self.ids.data.as_longlongs[vertex] = number
        self.names.append(self._shared(name) if name else self._default_name(basename, number))
        return 0

    cdef str _default_name(self, str basename, long long number):
        if not 0 <= number < COMMON_IDS:
            return self._shared(f"{basename}{number}")
        cdef dict names = self._default_names[number]
        if (name := names.get(basename)) is None:
            name = names[basename] = self._shared(f"{basename}{number}")
        return name

    cdef str _shared(self, str text):
        """Equal texts as one object: a cluster has a hundred thousand cores, but few names for them."""
        return self._texts.setdefault(text, text)


cdef long long _plain_number(str key) noexcept:
    """The number that prints as exactly this key, or -1."""
    cdef long long number = 0
    cdef Py_UCS4 digit
    if key is None or not 0 < len(key) <= MAX_DIGITS or (len(key) > 1 and key[0] == "0"):
        return -1
    for digit in key:
        if not "0" <= digit <= "9":
            return -1
        number = number * 10 + (<int>digit - ord("0"))
    return number


cdef Py_ssize_t _trailing_digits(str text) noexcept:
    cdef Py_ssize_t count = 0
    cdef Py_UCS4 digit
    for digit in reversed(text):
        if count == MAX_DIGITS or not "0" <= digit <= "9":
            break
        count += 1
    return count


cdef bint _has_slash(str text, Py_ssize_t start) except -1:
    return PyUnicode_FindChar(text, "/", start, len(text), 1) >= 0
