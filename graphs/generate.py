"""Makes the graph of a uniform cluster."""

from graphs.builder import GraphBuilder
from graphs.model import MAX_NAME, Graph, GraphError

MAX_GENERATED = 3_000_000  # written out, that is close to the largest file that loads


def generate(
    *,
    racks: int = 2,
    nodes: int = 8,
    sockets: int = 2,
    cores: int = 32,
    gpus: int = 8,
    memory: int = 512,
    memory_pool: int = 64,
    name: str = "cluster0",
) -> Graph:
    """`nodes` is per rack. Cores, GPUs and memory (GB) are per node, and are dealt evenly to its sockets.

    No racks, or no sockets, leaves that level out.
    """
    counts = {"racks": racks, "sockets": sockets, "cores": cores, "gpus": gpus, "memory": memory}
    for what, count in (counts | {"nodes": nodes, "memory_pool": memory_pool}).items():
        if count < (least := 0 if what in counts else 1):
            raise GraphError(f"{what}: must be at least {least}, not {count}")
    if not name or "/" in name:
        raise GraphError(f"name: must be one step of a path, not {name!r}")
    if len(name) > MAX_NAME:
        raise GraphError(f"name: over the limit of {MAX_NAME:,} characters")
    per_node = 1 + sockets + cores + gpus + -(-memory // memory_pool)
    if (total := 1 + racks + max(racks, 1) * nodes * per_node) > MAX_GENERATED:
        raise GraphError(f"{total:,} vertices are over the limit of {MAX_GENERATED:,} for a generated graph")

    contents = _contents(max(sockets, 1), cores, gpus, memory, memory_pool)
    builder = GraphBuilder()
    root = builder.add(None, "cluster", name=name)
    for rack_id in range(max(racks, 1)):
        rack = builder.add(root, "rack", rack_id) if racks else root
        for rank in range(rack_id * nodes, (rack_id + 1) * nodes):
            node = builder.add(rack, "node", rank, rank=rank)
            for socket_id, parts in enumerate(contents):
                socket = builder.add(node, "socket", socket_id, rank=rank) if sockets else node
                for kind, number, size in parts:
                    builder.add(
                        socket, kind, number, size=size, unit="GB" if kind == "memory" else "", rank=rank
                    )
    return builder.build()


def _contents(
    sockets: int, cores: int, gpus: int, memory: int, pool: int
) -> list[list[tuple[str, int, int]]]:
    """The type, id and size of what each socket holds. Ids run on from one socket to the next."""
    contents: list[list[tuple[str, int, int]]] = [[] for _ in range(sockets)]
    for kind, total, piece in (("core", cores, 1), ("gpu", gpus, 1), ("memory", memory, pool)):
        number = 0
        for socket, parts in enumerate(contents):
            share = total // sockets + (socket < total % sockets)
            for taken in range(0, share, piece):
                parts.append((kind, number, min(piece, share - taken)))
                number += 1
    return contents
