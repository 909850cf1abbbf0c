"""`kubeflux queue`, `explain`, `whatif` and `snapshot`."""

import sys
from collections.abc import AsyncIterator, Iterable
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from kubeflux.cli.common import (
    NO,
    ConfigFile,
    Context,
    Format,
    Insecure,
    Kubeconfig,
    Output,
    TlsCa,
    TlsCert,
    TlsKey,
    TopologyPath,
    print_json,
    warn,
)
from kubeflux.cli.serve import Names
from kubeflux.cli.source import GraphCluster, Source
from kubeflux.text import printable

if TYPE_CHECKING:
    from kubeflux.cli.asking import Asker
    from kubeflux.shim.views import Status

commands = typer.Typer()

SnapshotFile = Annotated[
    str | None,
    typer.Option("--snapshot", metavar="FILE", help="Ask about this snapshot, not a live cluster."),
]
Namespace = Annotated[
    str | None,
    typer.Option("--namespace", "-n", help="Else the context's; for a snapshot or a sidecar, default."),
]
Sidecar = Annotated[
    str | None,
    typer.Option(metavar="ADDR", help="Ask the scheduler that listens here."),
]
_REFRESH = 2.0
_GPU = "nvidia.com/gpu"


class NumaPolicy(StrEnum):
    NONE = "none"
    BEST_EFFORT = "best-effort"
    RESTRICTED = "restricted"
    SINGLE_NUMA_NODE = "single-numa-node"


@commands.command()
def queue(
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Keep it up to date.")] = False,
    svg: Annotated[
        str | None, typer.Option(metavar="FILE", help="Also draw a timeline; - is standard output.")
    ] = None,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    snapshot: SnapshotFile = None,
    config: ConfigFile = None,
    scheduler_name: Names = None,
    topology: TopologyPath = None,
    sidecar: Sidecar = None,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
    tls_ca: TlsCa = None,
    insecure: Insecure = False,
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", help="Only its gangs; rights in it are enough.")
    ] = None,
) -> None:
    """List the gangs that wait and those that run, with causes and times.

    Example: kubeflux queue --svg timeline.svg
    """
    import asyncio

    from kubeflux.answers.printing import queue_lines, section
    from kubeflux.cli.asking import Asker
    from sidecar.rpc.access import Access

    def show(status: "Status", now: float, last: "Status | None") -> None:
        redraw = watch and output is Format.TEXT and sys.stdout.isatty()
        if svg is not None:
            from graphs.writer import write_file
            from kubeflux.answers.timeline import draw_timeline

            write_file(svg, [draw_timeline(status.waiting, status.running, now).encode()])
        if svg != "-" and (redraw or status != last):
            print("\x1b[H\x1b[2J" if redraw else "\n" * (last is not None), end="")
            lines = queue_lines(status.waiting, status.running, now)
            _print(status, [*lines, *section("Note", status.notes)], output)

    async def main() -> None:
        source = Source(kubeconfig, context, snapshot, config, scheduler_name, topology)
        async with Asker(source, sidecar, Access(tls_cert, tls_key, tls_ca, insecure)) as asker:
            last, now = await asker.status(namespace)
            show(last, now, None)
            if watch and snapshot is None:
                async for status, now in _refreshed(asker, namespace):
                    show(status, now, last)
                    last = status

    asyncio.run(main())


@commands.command()
def explain(
    name: Annotated[str, typer.Argument(help="A pod, Job or group; job/train says which.")],
    namespace: Namespace = None,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    snapshot: SnapshotFile = None,
    config: ConfigFile = None,
    scheduler_name: Names = None,
    topology: TopologyPath = None,
    sidecar: Sidecar = None,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
    tls_ca: TlsCa = None,
    insecure: Insecure = False,
) -> None:
    """Say why a gang waits, until when, and what would let it start.

    Example: kubeflux explain train -n research
    """
    import asyncio

    from kubeflux.answers.printing import explanation_lines
    from kubeflux.cli.asking import Asker
    from sidecar.rpc.access import Access

    async def main() -> None:
        source = Source(kubeconfig, context, snapshot, config, scheduler_name, topology)
        async with Asker(source, sidecar, Access(tls_cert, tls_key, tls_ca, insecure)) as asker:
            answer, now = await asker.explain(namespace, name)
        _print(answer, explanation_lines(answer, now), output)

    asyncio.run(main())


@commands.command()
def whatif(
    filename: Annotated[
        list[str] | None, typer.Option("--filename", "-f", help="Suppose that these manifests were applied.")
    ] = None,
    drain: Annotated[
        list[str] | None, typer.Option(metavar="NODE", help="Suppose that it were drained.")
    ] = None,
    add_nodes: Annotated[
        list[str] | None, typer.Option(metavar="NODE=COUNT", help="Suppose so many more nodes like this one.")
    ] = None,
    graph: Annotated[
        str | None, typer.Option(metavar="FILE", help="Ask about the empty cluster that this JGF describes.")
    ] = None,
    gpu_resource: Annotated[str, typer.Option(help="With --graph: what pods call its GPUs.")] = _GPU,
    numa_policy: Annotated[
        NumaPolicy, typer.Option(help="With --graph: kubelet's policy over its sockets.")
    ] = NumaPolicy.NONE,
    namespace: Namespace = None,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    snapshot: SnapshotFile = None,
    config: ConfigFile = None,
    scheduler_name: Names = None,
    topology: TopologyPath = None,
) -> None:
    """Show placement, start, victims and who is delayed, and change nothing.

    Exits with 1 if a gang of the manifests has no start in sight.

    Example: kubeflux whatif -f job.yaml --add-nodes gpu-17=2
    """
    import asyncio

    from jobspec.documents import load_documents
    from jobspec.source import source_name
    from kubeflux.answers.printing import whatif_lines
    from kubeflux.answers.whatif import what_if

    async def main() -> bool:
        planned = GraphCluster(graph, gpu_resource, numa_policy.value) if graph is not None else None
        found = await Source(kubeconfig, context, snapshot, config, scheduler_name, topology, planned).read()
        answer = await what_if(found, manifests, namespace or found.namespace, drain or (), added)
        _print(answer, whatif_lines(answer, found.taken), output)
        return all(gang.start for gang in answer.gangs)

    if not (filename or drain or add_nodes):
        raise ValueError("whatif needs something to suppose: -f, --drain or --add-nodes")
    if graph is None and (gpu_resource, numa_policy) != (_GPU, NumaPolicy.NONE):
        raise ValueError("--gpu-resource and --numa-policy describe the nodes of --graph, so they need it")
    if [*(filename or ()), graph, snapshot, topology].count("-") > 1:
        raise ValueError("only one file can come from standard input")
    manifests = [(source_name(path), load_documents(path, warn=warn)) for path in filename or ()]
    if empty := [name for name, documents in manifests if not documents]:
        raise ValueError(f"{empty[0]} holds no manifest")
    added = [_addition(text) for text in add_nodes or ()]
    if not asyncio.run(main()):
        raise typer.Exit(NO)


@commands.command()
def snapshot(
    file: Annotated[
        str, typer.Argument(help="Where to write, gzipped if it ends in .gz; - is standard output.")
    ] = "-",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    config: ConfigFile = None,
    scheduler_name: Names = None,
    topology: TopologyPath = None,
) -> None:
    """Save what scheduling reads of a cluster, to ask about it offline.

    Example: kubeflux snapshot monday.json.gz
    """
    import asyncio

    from graphs.writer import write_file

    source = Source(kubeconfig, context, None, config, scheduler_name, topology)
    write_file(file, [asyncio.run(source.read()).dump()])


async def _refreshed(asker: "Asker", namespace: str | None = None) -> AsyncIterator[tuple["Status", float]]:
    """A failure is reported, once while it lasts, and it tries again."""
    import asyncio

    problem = None
    while True:
        await asyncio.sleep(_REFRESH)
        try:
            found = await asker.status(namespace)
        except (OSError, ValueError) as error:
            known, problem = problem, str(error) or "the API server did not answer in time"
            if problem != known:
                print(f"kubeflux: {printable(problem)}; trying again", file=sys.stderr)
            continue
        if problem is not None:
            print("kubeflux: the cluster answers again", file=sys.stderr)
        problem = None
        yield found


def _addition(text: str) -> tuple[str, int]:
    from kubeflux.answers.changes import MAX_ADDED

    name, _, count = text.partition("=")
    if not (count.isascii() and count.isdigit() and len(count) < 9 and 0 < int(count) <= MAX_ADDED):
        raise ValueError(f"--add-nodes {text}: expected NODE=COUNT, with a count from 1 to {MAX_ADDED}")
    return name, int(count)


def _print(answer: object, lines: Iterable[str], output: Format) -> None:
    if output is Format.JSON:
        print_json(answer)
    else:
        print("\n".join(lines))
    sys.stdout.flush()
