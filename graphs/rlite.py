"""The `execution` part of an R document (RFC 20), as the graph that Fluxion makes of it.

That is a cluster, a node for each rank, and each node's cores and GPUs directly beneath it.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

from msgspec import Meta, Struct, field

from graphs.builder import GraphBuilder
from graphs.generate import MAX_GENERATED
from graphs.records import Name
from jobspec.ranges import MAX_HOSTS, expand_hostlist, parse_idset
from jobspec.schemas import brief


class _Ranks(Struct):
    rank: str
    children: dict[Name, str]


class Execution(Struct):
    r_lite: Annotated[list[_Ranks], Meta(min_length=1)] = field(name="R_lite")
    nodelist: list[str] | None = None
    properties: dict[str, str] | None = None


def build(execution: Execution) -> GraphBuilder:
    """A ValueError names the field."""
    contents = _contents(execution.r_lite)
    ranks = sorted(contents)
    with _field("nodelist"):
        hosts = _hosts(execution.nodelist, ranks)
    properties: dict[int, dict[str, str]] = {rank: {} for rank in ranks}
    room = MAX_GENERATED
    for key, idset in (execution.properties or {}).items():
        with _field(f"properties.{key}"):
            room -= len(marked := _ids(idset, room))
        for rank in properties.keys() & marked:
            properties[rank][key] = ""
    builder = GraphBuilder()
    root = builder.add(None, "cluster")
    for rank, host in zip(ranks, hosts, strict=True):
        number = host[len(host.rstrip("0123456789")) :][-18:]
        node = builder.add(root, "node", int(number or -1), name=host, rank=rank, properties=properties[rank])
        for kind, ids in contents[rank].items():
            for each in ids:
                builder.add(node, kind, each, rank=rank)
    return builder


def _contents(entries: list[_Ranks]) -> dict[int, dict[str, list[int]]]:
    """By rank, the ids of each type."""
    contents: dict[int, dict[str, list[int]]] = {}
    room = MAX_GENERATED
    for number, entry in enumerate(entries):
        with _field(f"R_lite[{number}].rank"):
            if not (ranks := _ids(entry.rank, room)):
                raise ValueError("is empty")
            if twice := contents.keys() & ranks:
                raise ValueError(f"rank {min(twice)} is in an earlier entry too")
        room -= len(ranks)
        children = {}
        for kind, idset in sorted(entry.children.items()):
            with _field(f"R_lite[{number}].children.{kind}"):
                children[kind] = _ids(idset, room // len(ranks))
            room -= len(ranks) * len(children[kind])
        contents |= dict.fromkeys(ranks, children)
    return contents


def _hosts(nodelist: list[str] | None, ranks: list[int]) -> list[str]:
    """The names go with the ranks in rising order."""
    if nodelist is None:
        return [f"node{rank}" for rank in ranks]
    hosts: list[str] = []
    for hostlist in nodelist:
        hosts += expand_hostlist(hostlist, room=MAX_HOSTS - len(hosts))
    if len(hosts) != len(ranks):
        raise ValueError(f"names {len(hosts):,} hosts, but R_lite has {len(ranks):,} ranks")
    if odd := next((host for host in hosts if "/" in host), None):
        raise ValueError(f"{brief(odd)} is not a host's name")
    # Several ranks may share a host, as in a test instance, but each vertex needs a path of its own.
    uses = Counter(hosts)
    return [
        host if uses[host] == 1 else f"{host}-rank{rank}" for host, rank in zip(hosts, ranks, strict=True)
    ]


def _ids(idset: str, room: int) -> list[int]:
    runs = parse_idset(idset)
    if sum(last - first + 1 for first, last in runs) > room:
        raise ValueError(f"over the limit of {MAX_GENERATED:,} ids in an R document")
    return sorted({each for first, last in runs for each in range(first, last + 1)})


@contextmanager
def _field(at: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"execution.{at}: {error}") from None
