"""Reads Slurm's topology.conf: switches, blocks or rings, and the names of the nodes in them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from graphs.builder import GraphBuilder
from jobspec.ranges import MAX_HOSTS, expand_hostlist
from jobspec.schemas import brief
from jobspec.source import MIB

MAX_BYTES = 8 * MIB
MAX_GROUPS = 20_000
MAX_LEVELS = 16
_MAX_NAME = 253

_KEYS = {  # the one that starts a line, and those that may follow it
    "SwitchName": ("Nodes", "Switches", "LinkSpeed"),
    "BlockName": ("Nodes",),
    "RingName": ("Nodes",),
    "BlockSizes": (),
}
_SPELLINGS = {key.lower(): key for first, rest in _KEYS.items() for key in (first, *rest)}
_START = re.compile(rb"(?:\s++|#[^\r\n]*+)*+(?:[a-z]++\s*+=|include\s)", re.IGNORECASE)
_PAIR = re.compile(r'(\w++)\s*+=\s*+(?:"([^"]*+)"|([^\s"=]*+))(?:\s++|\Z)')
_ENTRY = re.compile(r"((?:[^\[\],\s]++|\[[^\[\]]*+\])++)(?:[,\s]++|\Z)")


@dataclass(eq=False)
class _Group:
    """A switch, a block or a ring."""

    name: str
    line: int = 0
    nodes: list[str] = field(default_factory=list)
    switches: list[str] = field(default_factory=list)
    properties: dict[str, str] = field(default_factory=dict)
    level: int = 1
    children: list["_Group"] = field(default_factory=list)


def is_topology_conf(text: bytes) -> bool:
    return bool(_START.match(text))


def build(text: bytes) -> GraphBuilder:
    """Raises ValueError, which names the line."""
    if len(text) > MAX_BYTES:
        raise ValueError(f"over the limit of {MAX_BYTES // MIB} MiB for a topology.conf")
    file = _File()
    for number, line in _lines(text):
        try:
            file.read(number, line.decode().strip())
        except ValueError as error:
            raise ValueError(f"line {number}: {error}") from None
    groups = list(file.groups.values())
    homed: set[str] = set()
    if file.kind == "switch":
        roots = _switch_roots(file.groups)
    else:
        roots = _block_roots(groups, file.spans) if file.kind == "block" else groups
    for group in groups:
        group.nodes = [name for name in dict.fromkeys(group.nodes) if name not in homed]
        homed.update(group.nodes)
    if not homed:
        raise ValueError("no line names a node")
    return _graph(file.kind, roots)


def _lines(text: bytes) -> Iterator[tuple[int, bytes]]:
    """Without comments, and with continuations joined. Each has the number of its first line."""
    pieces: list[bytes] = []
    for number, line in enumerate([*text.splitlines(), b""], 1):
        piece = line.partition(b"#")[0].rstrip()
        pieces.append(piece.removesuffix(b"\\"))
        if not piece.endswith(b"\\"):
            if whole := b"".join(pieces).strip():
                yield number - len(pieces) + 1, whole
            pieces = []


class _File:
    def __init__(self) -> None:
        self.kind = ""
        self.groups: dict[str, _Group] = {}
        self.spans: list[int] | None = None  # how many base blocks each larger block has
        self._room = MAX_HOSTS

    def read(self, number: int, line: str) -> None:
        values = _values(line)
        first = next(iter(values))
        kind = first.removesuffix("Name").removesuffix("Sizes").lower()
        if self.kind not in ("", kind):
            raise ValueError(f"{first} does not go with the {self.kind} lines before it")
        self.kind = kind
        if first == "BlockSizes":
            self.spans = _spans(values[first])
            return
        name = _checked(values[first])
        if name in self.groups:
            raise ValueError(f"{kind} {name} is already on line {self.groups[name].line}")
        if len(self.groups) == MAX_GROUPS:
            raise ValueError(f"over the limit of {MAX_GROUPS:,} switches, blocks or rings")
        nodes, switches = (self._expand(values.get(key, "")) for key in ("Nodes", "Switches"))
        if kind == "switch" and bool(nodes) == bool(switches):
            raise ValueError(f"switch {name} must have either Nodes or Switches")
        speed = {"link-speed": values["LinkSpeed"]} if "LinkSpeed" in values else {}
        self.groups[name] = _Group(name, number, nodes, switches, speed)

    def _expand(self, hostlist: str) -> list[str]:
        """Unlike Flux's hostlists, a name may have several brackets, and each range has its own padding."""
        names: list[str] = []
        position = 0
        while position < len(hostlist):
            if not (entry := _ENTRY.match(hostlist, position)):
                raise ValueError(f"{brief(hostlist)} is not a hostlist such as 'gpu[0-3,8],login'")
            stems, position = [""], entry.end()
            for index, piece in enumerate(re.split(r"[\[\]]", entry[1])):
                endings = [] if index % 2 else [piece]
                for span in piece.split(",") if index % 2 else ():
                    endings += expand_hostlist(f"[{span}]", self._room // len(stems) - len(endings))
                if piece:
                    _checked(stems[-1] + endings[-1])
                    stems = [stem + ending for stem in stems for ending in endings]
            self._room -= len(stems)
            if self._room < 0:
                raise ValueError(f"over the hostlist limit of {MAX_HOSTS:,} names")
            names += stems
        return names


def _values(line: str) -> dict[str, str]:
    if line.lower().split()[:1] == ["include"]:
        raise ValueError("Include is not followed; put the other file's lines here")
    values: dict[str, str] = {}
    position = 0
    while position < len(line) or not values:
        if not (pair := _PAIR.match(line, position)):
            raise ValueError(f"expected KEY=VALUE, not {brief(line[position:])}")
        key, allowed = (
            _SPELLINGS.get(pair[1].lower(), pair[1]),
            _KEYS[next(iter(values))] if values else _KEYS,
        )
        if key not in allowed:
            raise ValueError(f"expected {' or '.join(allowed) or 'nothing more'}, not {brief(pair[1])}")
        if key in values:
            raise ValueError(f"{key} is given twice")
        values[key], position = (pair[2] or pair[3] or "").strip(), pair.end()
    return values


def _checked(name: str) -> str:
    if not 0 < len(name) <= _MAX_NAME or re.search("[/= ]", name) or not name.isprintable():
        raise ValueError(
            f"{brief(name)} is not a name of 1 to {_MAX_NAME} characters with no '/', '=' or space"
        )
    return name


def _spans(text: str) -> list[int]:
    sizes = [int(each) if re.fullmatch(r"[0-9]{1,9}", each.strip()) else 0 for each in text.split(",")]
    doubling = all(sizes) and all(
        large > small and large % small == 0 and (large // small).bit_count() == 1
        for small, large in pairwise(sizes)
    )
    if not doubling or len(sizes) > MAX_LEVELS:
        raise ValueError(
            f"BlockSizes {brief(text)}: expected up to {MAX_LEVELS} sizes, each the last times 2, 4, 8 or so on"
        )
    return [size // sizes[0] for size in sizes[1:]]


def _block_roots(blocks: list[_Group], spans: list[int] | None) -> list[_Group]:
    """Neighbours in the file make up the larger blocks. With no BlockSizes, each level doubles the last."""
    roots, last = blocks, 1
    for span in [2**power for power in range(1, MAX_LEVELS)] if spans is None else spans:
        if spans is None and last >= len(blocks):
            break
        step, larger = span // last, []
        for number, start in enumerate(range(0, len(blocks), span)):
            name = f"{blocks[start].name}..{blocks[min(start + span, len(blocks)) - 1].name}"
            inside = roots[number * step : (number + 1) * step]
            larger.append(_Group(name, level=inside[0].level + 1, children=inside))
        roots, last = larger, span
    return roots


def _switch_roots(switches: dict[str, _Group]) -> list[_Group]:
    """Makes a tree of the fabric. Switches over the same children, as a fat tree's spines are, become the first
    of them. A child that still has several parents goes to the lowest, and of those to the first."""
    _set_levels(switches)
    twins: dict[tuple[int, frozenset[str]], _Group] = {}
    kept: dict[str, _Group] = {}
    roots: dict[str, _Group] = {}
    for switch in sorted(switches.values(), key=lambda each: each.level):
        below = dict.fromkeys(kept[name].name for name in switch.switches)
        kept[switch.name] = twins.setdefault((switch.level, frozenset(below or switch.nodes)), switch)
        if kept[switch.name] is switch:
            switch.children = [roots.pop(name) for name in below if name in roots]
            roots[switch.name] = switch
    return sorted(roots.values(), key=lambda each: each.line)


def _set_levels(switches: dict[str, _Group]) -> None:
    for switch in switches.values():
        if unknown := [name for name in switch.switches if name not in switches]:
            raise ValueError(f"line {switch.line}: no line defines the switch {unknown[0]}")
    try:
        order = list(TopologicalSorter({name: s.switches for name, s in switches.items()}).static_order())
    except CycleError as error:
        switch = switches[error.args[1][0]]
        raise ValueError(f"line {switch.line}: switch {switch.name} is beneath itself") from None
    for switch in map(switches.__getitem__, order):
        switch.level = 1 + max((switches[name].level for name in switch.switches), default=0)
        if switch.level > MAX_LEVELS:
            raise ValueError(f"line {switch.line}: over the limit of {MAX_LEVELS} levels of switches")


def _graph(kind: str, roots: list[_Group]) -> GraphBuilder:
    """A short branch is filled up with a vertex for each level that it skips, so that a level means the same
    for every node. Groups that are left with no node are dropped."""
    builder, ids, ranks = GraphBuilder(), iter(range(2**62)), iter(range(2**62))

    def has_nodes(group: _Group) -> bool:
        return bool(group.nodes) or any(map(has_nodes, group.children))

    def add(parent: int, group: _Group, level: int) -> None:
        for skipped in range(level, group.level, -1):
            parent = builder.add(parent, kind, next(ids), name=f"{group.name}@{skipped}")
        vertex = builder.add(parent, kind, next(ids), name=group.name, properties=group.properties)
        for child in filter(has_nodes, group.children):
            add(vertex, child, group.level - 1)
        for name, rank in zip(group.nodes, ranks, strict=False):
            builder.add(vertex, "node", rank, name=name, rank=rank)

    roots, cluster = list(filter(has_nodes, roots)), builder.add(None, "cluster")
    height = max(root.level for root in roots)
    for root in roots:
        add(cluster, root, height)
    return builder
