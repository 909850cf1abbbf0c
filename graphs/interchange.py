"""To and from networkx, and through it GraphML.

Attributes are flat, as GraphML needs: JGF's fields by their own names, then `path`, `path:SUBSYSTEM` and
`property:KEY`. Edges point from parent to child, and have a `subsystem`.
"""

import io
import re
import warnings
from collections.abc import Hashable
from typing import Any
from xml.etree.ElementTree import ParseError

import networkx as nx

from graphs.model import MAX_DEPTH, Graph, GraphError
from graphs.reader import parse_graph
from graphs.records import CONTAINMENT
from graphs.writer import to_jgf
from jobspec.schemas import brief
from jobspec.source import MIB, to_utf8

MAX_GRAPHML_BYTES = 256 * MIB

_FIELDS = ("type", "basename", "name", "id", "uniq_id", "rank", "size", "unit", "status")
_NOT_IN_XML = re.compile("[\x00-\x08\x0b-\x1f\ufffe\uffff]")


def to_networkx(graph: Graph) -> Any:
    """A DiGraph keyed by containment path; a MultiDiGraph if there are edges of other subsystems."""
    body = to_jgf(graph)["graph"]
    network = nx.MultiDiGraph() if graph.other_edges else nx.DiGraph()
    paths = {}
    for vertex in body["nodes"]:
        metadata = vertex["metadata"]
        path = paths[vertex["id"]] = metadata["paths"].pop(CONTAINMENT)
        attributes = {field: metadata.get(field, 0) for field in _FIELDS} | {"path": path}
        attributes |= {f"path:{key}": value for key, value in metadata["paths"].items()}
        attributes |= {f"property:{key}": value for key, value in metadata.get("properties", {}).items()}
        network.add_node(path, **attributes)
    for edge in body["edges"]:
        network.add_edge(paths[edge["source"]], paths[edge["target"]], **edge["metadata"])
    return network


def from_networkx(network: Any, name: str = "networkx graph") -> Graph:
    """A vertex needs only a `type`. A missing `path` is made of the names, which default to the keys."""
    if not network.is_directed():
        raise GraphError(f"{name}: must be directed, from parent to child")
    keys = {vertex: str(number) for number, vertex in enumerate(network)}
    links = list(network.edges(data="subsystem", default=CONTAINMENT))
    parents = {target: source for source, target, subsystem in reversed(links) if subsystem == CONTAINMENT}
    nodes = [
        {"id": key, "metadata": _metadata(network, parents, vertex, name)} for vertex, key in keys.items()
    ]
    edges = [{"source": keys[s], "target": keys[t], "metadata": {"subsystem": kind}} for s, t, kind in links]
    return parse_graph({"graph": {"nodes": nodes, "edges": edges}}, name)


def dump_graphml(graph: Graph) -> bytes:
    network = to_networkx(graph)
    for path, attributes in network.nodes(data=True):
        if _NOT_IN_XML.search("".join(map(str, [*attributes, *attributes.values()]))):
            raise GraphError(f"{brief(path)}: has a control character, which GraphML cannot hold")
    buffer = io.BytesIO()
    nx.write_graphml_xml(network, buffer)
    return buffer.getvalue()


def parse_graphml(data: str | bytes, name: str = "GraphML") -> Graph:
    text = to_utf8(data, name, MAX_GRAPHML_BYTES)
    if b"<!ENTITY" in text:
        raise GraphError(f"{name}: XML entity definitions are not accepted")
    try:
        with warnings.catch_warnings(action="ignore"):
            network = nx.parse_graphml(text.decode())
    except (nx.NetworkXError, ParseError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise GraphError(f"{name}: not GraphML: {error}") from None
    except RecursionError:
        raise GraphError(f"{name}: over the nesting limit of the GraphML reader") from None
    for _, attributes in network.nodes(data=True):
        attributes |= network.graph.get("node_default", {}) | attributes
    return from_networkx(network, name)


def _metadata(network: Any, parents: dict[Hashable, Hashable], vertex: Hashable, name: str) -> dict[str, Any]:
    attributes = network.nodes[vertex]
    metadata = {field: attributes[field] for field in _FIELDS if field in attributes}
    if "path" not in attributes:
        metadata.setdefault("name", str(vertex))
    metadata["paths"] = _prefixed(attributes, "path:") | {CONTAINMENT: _path(network, parents, vertex, name)}
    metadata["properties"] = _prefixed(attributes, "property:")
    return metadata


def _prefixed(attributes: dict[Any, Any], prefix: str) -> dict[str, str]:
    return {
        key.removeprefix(prefix): str(value)
        for key, value in attributes.items()
        if str(key).startswith(prefix)
    }


def _path(network: Any, parents: dict[Hashable, Hashable], start: Hashable, name: str) -> str:
    vertex, below = start, ""
    for _ in range(MAX_DEPTH):
        attributes = network.nodes[vertex]
        if "path" in attributes:
            return f"{attributes['path']}{below}"
        below = f"/{attributes.get('name', vertex)}{below}"
        if vertex not in parents:
            return below
        vertex = parents[vertex]
    raise GraphError(
        f"{name}: {brief(start)} is under a cycle, or over the nesting limit of {MAX_DEPTH} levels"
    )
