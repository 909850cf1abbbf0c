"""`kubeflux graph`: tools for resource graphs."""

from collections.abc import Iterator
from contextlib import nullcontext
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from kubeflux.cli.common import BAD_INPUT, NO, Format, Output, print_json, working
from kubeflux.text import printable

if TYPE_CHECKING:
    from graphs import Graph
    from graphs.diff import Difference
    from graphs.stats import Stats
    from graphs.usage import NodeUse

group = typer.Typer(
    help="Check, make, compare, draw and convert resource graphs (JGF).", no_args_is_help=True
)

GraphFile = Annotated[
    str, typer.Argument(help="JGF, an R document or topology.conf, plain or gzipped; - is standard input.")
]
OutFile = Annotated[
    str, typer.Argument(help="Where to write, gzipped if it ends in .gz; - is standard output.")
]


class GraphFormat(StrEnum):
    JGF = "jgf"
    GRAPHML = "graphml"


@group.command()
def validate(graph: GraphFile, output: Output = Format.TEXT) -> None:
    """List everything that is wrong with a graph.

    Exits with 0 if nothing is, and 2 otherwise.

    Example: kubeflux graph validate cluster.json
    """
    from graphs.reader import MAX_BYTES, find_problems
    from jobspec.source import read_bytes, source_name

    name = source_name(graph)
    with working(f"Checking {name}"):
        problems = find_problems(read_bytes(graph, MAX_BYTES), name)
    if output is Format.JSON:
        print_json({"file": name, "valid": not problems, "problems": problems})
    else:
        verdict = f"{len(problems):,} problem{'s' * (len(problems) > 1)}" if problems else "valid"
        for line in (*problems, verdict):
            print(printable(f"{name}: {line}"))
    if problems:
        raise typer.Exit(BAD_INPUT)


@group.command()
def stats(graph: GraphFile, output: Output = Format.TEXT) -> None:
    """Count what a graph holds, by type.

    Example: kubeflux graph stats cluster.json -o json
    """
    from graphs.stats import measure

    found = measure(_load(graph))
    if output is Format.JSON:
        print_json(found)
    else:
        print("\n".join(_stats_lines(found)))


@group.command()
def generate(
    out: OutFile = "-",
    racks: Annotated[int, typer.Option(min=0, help="0 puts the nodes straight under the cluster.")] = 2,
    nodes: Annotated[int, typer.Option(min=1, help="In each rack.")] = 8,
    sockets: Annotated[int, typer.Option(min=0, help="In each node; 0 leaves that level out.")] = 2,
    cores: Annotated[int, typer.Option(min=0, help="In each node.")] = 32,
    gpus: Annotated[int, typer.Option(min=0, help="In each node.")] = 8,
    memory: Annotated[int, typer.Option(min=0, help="GB in each node.")] = 512,
    memory_pool: Annotated[
        int, typer.Option(min=1, help="GB in each memory vertex, which jobs take whole.")
    ] = 64,
    name: Annotated[str, typer.Option(help="The name of the root.")] = "cluster0",
) -> None:
    """Write the graph of a uniform cluster.

    Example: kubeflux graph generate --racks 4 --nodes 16 --gpus 8 cluster.json
    """
    from graphs.generate import generate

    with working("Generating"):
        graph = generate(
            racks=racks,
            nodes=nodes,
            sockets=sockets,
            cores=cores,
            gpus=gpus,
            memory=memory,
            memory_pool=memory_pool,
            name=name,
        )
    _write(graph, out)


@group.command()
def diff(before: GraphFile, after: GraphFile, output: Output = Format.TEXT) -> None:
    """Show the vertices that were removed, added or changed.

    Exits with 0 if there are none, and 1 otherwise.

    Example: kubeflux graph diff monday.json tuesday.json
    """
    from graphs.diff import diff

    if before == after == "-":
        raise ValueError("only one of the two graphs can come from standard input")
    difference = diff(_load(before), _load(after))
    if output is Format.JSON:
        print_json(difference)
    else:
        for line in _difference_lines(difference):
            print(printable(line))
    if difference:
        raise typer.Exit(NO)


@group.command()
def draw(
    graph: GraphFile,
    out: OutFile = "-",
    usage: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", help="From `graph export`; or YAML, as in node3: {fraction: 0.5, jobs: [a]}"
        ),
    ] = None,
    group_by: Annotated[
        str | None, typer.Option(metavar="KEY", help="Group nodes by this property instead of by parent.")
    ] = None,
) -> None:
    """Draw racks and nodes as an SVG, coloured by use and job.

    Example: kubeflux graph draw cluster.json cluster.svg --usage usage.yaml
    """
    from graphs.draw import draw
    from graphs.writer import write_file

    if graph == usage == "-":
        raise ValueError("only one of the graph and its usage can come from standard input")
    _protect(graph, out, "the graph")
    _protect(usage or "-", out, "the usage file")
    loaded = _load(graph)
    write_file(out, [draw(loaded, _read_usage(usage, loaded) if usage else None, group_by).encode(), b"\n"])


@group.command()
def convert(
    graph: Annotated[
        str, typer.Argument(help="JGF in any dialect, GraphML or Slurm's topology.conf; - is standard input.")
    ],
    out: OutFile = "-",
    to: Annotated[
        GraphFormat | None, typer.Option(help="Else GraphML if OUT ends in .graphml, or JGF.")
    ] = None,
) -> None:
    """Rewrite a graph as GraphML, or as JGF that Fluxion loads.

    Example: kubeflux graph convert cluster.json cluster.graphml
    """
    from graphs import interchange
    from graphs.reader import MAX_BYTES, parse_graph
    from graphs.writer import write_file
    from jobspec.source import read_bytes, source_name, to_utf8

    name = source_name(graph)
    text = to_utf8(read_bytes(graph, MAX_BYTES), name, MAX_BYTES)
    with working(f"Reading {name}"):
        loaded = (interchange.parse_graphml if text.lstrip().startswith(b"<") else parse_graph)(text, name)
    if to is GraphFormat.GRAPHML or (to is None and out.lower().removesuffix(".gz").endswith(".graphml")):
        write_file(out, [interchange.dump_graphml(loaded)])
    else:
        _write(loaded, out)


def _load(path: str) -> "Graph":
    from graphs import load_graph
    from jobspec.source import source_name

    with working(f"Reading {source_name(path)}"):
        return load_graph(path)


def _write(graph: "Graph", path: str) -> None:
    from graphs.writer import write_graph

    with nullcontext() if path == "-" else working(f"Writing {path}"):
        write_graph(graph, path)


def _protect(source: str, out: str, what: str) -> None:
    from pathlib import Path

    if "-" not in (source, out) and Path(out).exists() and Path(out).samefile(source):
        raise ValueError(f"{out}: the drawing would replace {what}; name another file")


def _read_usage(path: str, graph: "Graph") -> dict[str, "NodeUse"]:
    import msgspec

    from graphs.usage import NodeUse
    from jobspec.documents import load_document

    entries = load_document(path) or {}
    if not isinstance(entries, dict):
        raise ValueError(f"{path}: must map node names or paths to their use")
    names, usage = {*graph.names, *graph.paths()}, {}
    for node, entry in entries.items():
        if node not in names:
            raise ValueError(f"{path}: {node}: the graph has no such node")
        try:
            usage[node] = msgspec.convert(entry, NodeUse)
        except msgspec.ValidationError as error:
            raise ValueError(f"{path}: {node}: {error}") from None
    return usage


def _stats_lines(stats: "Stats") -> Iterator[str]:
    yield printable(f"{stats.root}: {stats.vertices:,} vertices, {stats.edges:,} edges, {stats.depth} levels")
    rows = [("TYPE", "VERTICES", "AMOUNT", "DOWN", "UNIT")] + [
        (printable(t.type), f"{t.vertices:,}", f"{t.amount:,}", f"{t.amount_down:,}", printable(t.unit))
        for t in stats.types
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for kind, *numbers, unit in rows:
        yield "  ".join([kind.ljust(widths[0]), *map(str.rjust, numbers, widths[1:]), unit]).rstrip()
    if stats.properties:
        yield printable("Properties: " + ", ".join(f"{key} ({n:,})" for key, n in stats.properties.items()))


def _difference_lines(difference: "Difference") -> Iterator[str]:
    for sign, subtrees in (("-", difference.removed), ("+", difference.added)):
        for subtree in subtrees:
            below = f", and {subtree.vertices - 1:,} below it" if subtree.vertices > 1 else ""
            yield f"{sign} {subtree.path} ({subtree.type}{below})"
    for change in difference.changed:
        before, after = (
            "(none)" if value is None else repr(value) for value in (change.before, change.after)
        )
        yield f"~ {change.path} {change.field}: {before} -> {after}"
