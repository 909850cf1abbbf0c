"""Loads JGF, and lists what is wrong with JGF that does not load.

msgspec decodes one vertex or edge at a time. Only when it refuses one does jsonschema look at it, to say
everything that is wrong there in the words of schema.json.
"""

import gc
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, NoReturn

import msgspec
from msgspec import Raw

from graphs import rlite, slurm
from graphs.assemble import Assembly, Report
from graphs.model import MAX_VERTICES, Graph, GraphError
from graphs.records import CONTAINMENT, Document, Edge, Metadata, Vertex
from jobspec.schemas import Schema, field_path, packaged_schema
from jobspec.source import MIB, DocumentError, StrPath, read_bytes, source_name, to_utf8

MAX_BYTES = 1024 * MIB
MAX_VALUES = 64_000_000
MAX_PROBLEMS = 1000

Source = str | bytes | dict[str, Any]
_UNDECODABLE = (msgspec.DecodeError, UnicodeError, RecursionError)


def load_graph(path: StrPath) -> Graph:
    """Read JGF, an R document or Slurm's topology.conf, plain or gzipped. "-" is standard input."""
    try:
        data = read_bytes(path, MAX_BYTES)
    except DocumentError as error:
        raise GraphError(str(error)) from None
    return parse_graph(data, source_name(path))


def parse_graph(source: Source, name: str = "JGF") -> Graph:
    """Read a graph from its text or its decoded document. Errors call it `name`."""

    def refuse(problem: str) -> NoReturn:
        raise GraphError(f"{name}: {problem}") from None

    with _collector_paused():
        assembly = _assemble(_text(source, name), refuse)
        assert assembly
        return assembly.graph()


def find_problems(source: Source, name: str = "JGF") -> list[str]:
    """Everything that is wrong with a graph, up to `MAX_PROBLEMS`."""
    problems: list[str] = []

    def note(problem: str) -> None:
        if len(problems) == MAX_PROBLEMS:
            problems.append(f"stopped after {MAX_PROBLEMS:,} problems")
            raise _Enough
        problems.append(problem)

    try:
        text = _text(source, name)
    except GraphError as error:
        return [str(error).removeprefix(f"{name}: ")]
    with _collector_paused(), suppress(_Enough):
        if assembly := _assemble(text, note):
            assembly.report_cycles()
    return problems


class _Enough(Exception):
    pass


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Loading makes no cycles, yet each collection would visit every record."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _text(source: Source, name: str) -> bytes:
    try:
        return to_utf8(
            source if isinstance(source, str | bytes) else msgspec.json.encode(source), name, MAX_BYTES
        )
    except DocumentError as error:
        raise GraphError(str(error)) from None
    except (TypeError, UnicodeError, RecursionError) as error:
        raise GraphError(f"{name}: not a JSON document: {error}") from None


def _assemble(text: bytes, report: Report) -> Assembly | None:
    if slurm.is_topology_conf(text):
        return _assemble_topology_conf(text, report)
    if not (document := _document(text, report)):
        return None
    body, at = document.graph, "graph"
    if not body and document.scheduling:
        body, at = document.scheduling.graph, "scheduling.graph"
    if not body:
        return _assemble_plain_r(document.execution, report)
    if len(body.nodes) > MAX_VERTICES:
        report(f"{at}.nodes: over the limit of {MAX_VERTICES:,} vertices")
        return None
    assembly = Assembly(len(body.nodes), report, at)
    assembly.add_vertices(_vertices(body.nodes, at, report))
    assembly.add_edges(_edges(body.edges, at, report))
    del document, body  # let go of the undecoded records before the walk allocates
    assembly.arrange()
    return assembly


def _document(text: bytes, report: Report) -> Document | None:
    if len(text) > 2 * MAX_VALUES and text.count(b",") > MAX_VALUES:
        report(f"over the limit of {MAX_VALUES:,} values")
        return None
    try:
        return msgspec.json.decode(text, type=Document)
    except _UNDECODABLE as error:
        report(_reword(error, text))
        return None


def _assemble_plain_r(execution: Raw, report: Report) -> Assembly | None:
    if not execution:
        report("graph: is missing (an R document has `execution` instead)")
        return None
    try:
        builder = rlite.build(msgspec.json.decode(execution, type=rlite.Execution))
    except _UNDECODABLE as error:
        problem = _reword(error, bytes(execution), "execution")
    except ValueError as error:
        problem = str(error)
    else:
        return builder.assemble(report)
    report(problem)
    return None


def _assemble_topology_conf(text: bytes, report: Report) -> Assembly | None:
    try:
        builder = slurm.build(text)
    except ValueError as error:
        report(str(error))
        return None
    return builder.assemble(report)


def _vertices(records: list[Raw] | dict[str, Raw], at: str, report: Report) -> Iterator[Vertex]:
    decode = msgspec.json.Decoder(Vertex).decode
    for number, record in enumerate(_listed(records) if isinstance(records, dict) else records):
        try:
            yield decode(record)
        except _UNDECODABLE as error:
            yield _stand_in(_explain(record, error, [at, "nodes", number], report), number)


def _listed(records: dict[str, Raw]) -> Iterator[Raw]:
    """JGF version 2 keeps vertices in a map, and a vertex's id is its key there."""
    decode = msgspec.json.Decoder(dict[str, Raw]).decode
    for key, record in records.items():
        with suppress(*_UNDECODABLE):  # the caller says what is wrong with it
            record = Raw(msgspec.json.encode(decode(record) | {"id": key}))
        yield record


def _edges(records: list[Raw], at: str, report: Report) -> Iterator[Edge | None]:
    decode = msgspec.json.Decoder(Edge).decode
    for number, record in enumerate(records):
        try:
            yield decode(record)
        except _UNDECODABLE as error:
            value = _explain(record, error, [at, "edges", number], report)
            source, target = _dig(value, "source"), _dig(value, "target")
            yield Edge(source, target) if source and target else None


def _explain(record: Raw, error: Exception, at: list[Any], report: Report) -> Any:
    """Report what is wrong with a record that did not decode, and return it as a plain value."""
    value, problems = None, []
    with suppress(*_UNDECODABLE):
        value = msgspec.json.decode(record)
        problems = list(_schema(at[1]).problems(value, at))
    for problem in problems or [_reword(error, bytes(record), field_path(at))]:
        report(problem)
    return value


def _stand_in(value: Any, number: int) -> Vertex:
    """What can be saved of a bad vertex, so that its edges and children are not blamed as well."""
    path = _dig(value, "metadata", "paths", CONTAINMENT) or f"/?/{number}"
    return Vertex(_dig(value, "id") or f"?{number}", Metadata(type="?", uniq_id=0, paths={CONTAINMENT: path}))


def _dig(value: Any, *keys: str) -> str | None:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return str(value) if isinstance(value, str | int) else None


def _reword(error: Exception, text: bytes, at: str = "") -> str:
    """msgspec's complaint, in the form "where: what"."""
    if isinstance(error, msgspec.ValidationError):
        complaint, _, place = str(error).partition(" - at `$")
        return f"{(at + place.rstrip('`')).lstrip('.') or 'top level'}: {complaint}"
    if isinstance(error, RecursionError):
        complaint = "over the nesting limit of the JSON reader"
    elif isinstance(error, UnicodeError):
        complaint = "not UTF-8 text"
    elif not text.strip():
        complaint = "is empty"
    elif text.lstrip().startswith(b"<"):
        complaint = "is XML, not JGF; `kubeflux graph convert` reads GraphML"
    elif offset := re.search(r"\(byte (\d+)\)", str(error)):
        line = text.count(b"\n", 0, int(offset[1])) + 1
        complaint = f"line {line}: {error}"
    else:
        complaint = f"the JSON ends too soon: {error}"
    return f"{at}: {complaint}" if at else complaint


@cache
def _schema(records: str) -> Schema:
    definitions = packaged_schema("graphs")["$defs"]
    return Schema({"$defs": definitions, **definitions["graph"]["properties"][records]["items"]})
