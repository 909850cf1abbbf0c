"""Loads JGF, and lists what is wrong with JGF that does not load."""

import gc
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import msgspec

from graphs.assemble import Assembly
from graphs.model import Graph, GraphError
from graphs.records import Document
from jobspec.source import MIB, DocumentError, StrPath, read_bytes, source_name, to_utf8

MAX_BYTES = 1024 * MIB

Source = str | bytes | dict[str, Any]


def load_graph(path: StrPath) -> Graph:
    """Read JGF, or an R document that holds it, plain or gzipped. "-" is standard input."""
    name = source_name(path)
    with _bulk_work():
        document = _decode(read_bytes(path, MAX_BYTES), name)  # the text is freed before the columns are made
        return _assemble(document, name)


def parse_graph(source: Source, name: str = "graph") -> Graph:
    """Read a graph from its text or its decoded document. Errors call it `name`."""
    with _bulk_work():
        return _assemble(_decode(source, name), name)


@contextmanager
def _bulk_work() -> Iterator[None]:
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    except DocumentError as error:
        raise GraphError(str(error)) from None
    finally:
        if collecting:
            gc.enable()


def _decode(source: Source, name: str) -> Document:
    try:
        if isinstance(source, str | bytes):
            return msgspec.json.decode(to_utf8(source, name, MAX_BYTES), type=Document)
        return msgspec.convert(source, Document)
    except msgspec.DecodeError as error:
        raise GraphError(f"{name}: {error}") from None


def _assemble(document: Document, name: str) -> Graph:
    body = document.graph or (document.scheduling and document.scheduling.graph)
    if not body:
        raise GraphError(f"{name}: graph: is missing")
    assembly = Assembly(body.nodes, body.edges)
    if assembly.problems:
        raise GraphError(f"{name}: {assembly.problems[0]}")
    return assembly.graph()
