"""Writes JGF. Every field is spelled out, because Fluxion before v0.39 has no defaults."""

import gzip
import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from itertools import chain
from pathlib import Path
from typing import IO, Any

import msgspec

from graphs.model import Graph
from graphs.records import CONTAINMENT
from jobspec.source import StrPath

Share = Mapping[int, tuple[int, bool]]
"""Part of a graph, such as an allocation: the amount of each vertex, and whether it is held exclusively."""


def to_jgf(graph: Graph, only: Share | None = None) -> dict[str, Any]:
    """The JGF document of a graph, or of part of it. A part should include its ancestors."""
    keys = _keys(graph)
    return {"graph": {"nodes": list(_vertices(graph, keys, only)), "edges": list(_edges(graph, keys, only))}}


def dump_graph(graph: Graph, only: Share | None = None) -> bytes:
    """The same as text, with a vertex or edge on each line."""
    return b"".join(_lines(graph, only))


def write_graph(graph: Graph, path: StrPath) -> None:
    write_file(path, _lines(graph, None))


def write_file(path: StrPath, chunks: Iterable[bytes]) -> None:
    """Write all or nothing, gzipped if the name ends in .gz. "-" is standard output."""
    if os.fspath(path) == "-":
        sys.stdout.buffer.writelines(chunks)
        sys.stdout.buffer.flush()
        return
    path = Path(path)
    if path.exists() and not path.is_file():  # a pipe or a device is not ours to replace
        with path.open("wb") as file:
            file.writelines(chunks)
        return
    target = path.resolve()
    draft = target.with_name(f".kubeflux-{os.urandom(6).hex()}.tmp")
    try:
        with draft.open("xb") as file, _packed(file) if path.suffix == ".gz" else nullcontext(file) as stream:
            stream.writelines(chunks)
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def _packed(file: IO[bytes]) -> gzip.GzipFile:
    return gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0)


def _lines(graph: Graph, only: Share | None) -> Iterator[bytes]:
    keys = _keys(graph)
    yield b'{"graph":{"nodes":['
    yield from _listed(_vertices(graph, keys, only))
    yield b'\n],"edges":['
    yield from _listed(_edges(graph, keys, only))
    yield b"\n]}}\n"


def _listed(records: Iterable[dict[str, Any]]) -> Iterator[bytes]:
    separator = b"\n"
    for record in records:
        yield separator + msgspec.json.encode(record)
        separator = b",\n"


def _keys(graph: Graph) -> Sequence[int]:
    """The outer ids. Fluxion writes uniq_id there, but nothing makes a file's uniq_ids unique."""
    return graph.uniq_ids if len(set(graph.uniq_ids)) == len(graph) else range(len(graph))


def _vertices(graph: Graph, keys: Sequence[int], only: Share | None) -> Iterator[dict[str, Any]]:
    paths = enumerate(graph.paths()) if only is None else ((v, graph.path(v)) for v in sorted(only))
    for vertex, path in paths:
        size, exclusive = (graph.sizes[vertex], False) if only is None else only[vertex]
        metadata = {
            "type": graph.type_of(vertex),
            "basename": graph.basenames.get(vertex, graph.type_of(vertex)),
            "name": graph.names[vertex],
            "id": graph.ids[vertex],
            "uniq_id": graph.uniq_ids[vertex],
            "rank": graph.ranks[vertex],
            "exclusive": exclusive,
            "unit": graph.units[vertex],
            "size": size,
            "paths": {CONTAINMENT: path, **graph.other_paths.get(vertex, {})},
        }
        if graph.down[vertex]:
            metadata["status"] = 1
        if vertex in graph.properties:
            metadata["properties"] = dict(graph.properties[vertex])
        yield {"id": str(keys[vertex]), "metadata": metadata}


def _edges(graph: Graph, keys: Sequence[int], only: Share | None) -> Iterator[dict[str, Any]]:
    whole = only is None or graph.shared_children
    links = graph.edges() if whole else ((graph.parents[v], v) for v in sorted(only or ()))
    containment = ((parent, child, CONTAINMENT) for parent, child in links)
    for source, target, subsystem in chain(containment, graph.other_edges):
        if only is None or (source in only and target in only):
            yield {
                "source": str(keys[source]),
                "target": str(keys[target]),
                "metadata": {"subsystem": subsystem},
            }
