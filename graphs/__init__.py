"""Resource graphs, and JGF, the format that Fluxion keeps them in."""

from graphs.builder import GraphBuilder
from graphs.model import Graph, GraphError
from graphs.reader import load_graph, parse_graph

__all__ = ["Graph", "GraphBuilder", "GraphError", "load_graph", "parse_graph"]
