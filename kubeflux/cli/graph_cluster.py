"""`kubeflux graph export` and `graph publish`: the graph tools that reach a cluster."""

from enum import StrEnum
from typing import Annotated

import typer

from kubeflux.cli.common import (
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
)
from kubeflux.cli.graph import GraphFile, OutFile, group
from kubeflux.text import printable

commands = typer.Typer()
commands.add_typer(group, name="graph")


class ManagerPolicy(StrEnum):
    SINGLE_NUMA_NODE = "single-numa-node"
    RESTRICTED = "restricted"
    BEST_EFFORT = "best-effort"


class ManagerScope(StrEnum):
    CONTAINER = "container"
    POD = "pod"


@group.command()
def export(
    file: OutFile = "-",
    usage: Annotated[
        str | None, typer.Option(metavar="FILE", help="Also write how each node is used, for `graph draw`.")
    ] = None,
    sidecar: Annotated[
        str | None, typer.Option(metavar="ADDR", help="Ask this sidecar, not the cluster.")
    ] = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    config: ConfigFile = None,
    topology: TopologyPath = None,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
    tls_ca: TlsCa = None,
    insecure: Insecure = False,
) -> None:
    """Write a cluster's nodes, or a sidecar's graph, as JGF that Fluxion can load.

    Example: kubeflux graph export cluster.json --usage usage.json
    """
    import asyncio

    import msgspec

    from graphs.usage import NodeUse
    from graphs.writer import write_file, write_graph
    from kubeflux.cli.source import Source
    from sidecar.api.topology import load_topology
    from sidecar.engine import Engine
    from sidecar.proto.matcher_pb2 import GetGraphRequest
    from sidecar.public.export import cluster_graph, cluster_usage
    from sidecar.rpc.access import Access
    from sidecar.rpc.client import over_grpc

    if file == usage:
        raise ValueError(f"{file}: the graph and its usage need a file each")
    if sidecar is not None and (kubeconfig or context):
        raise ValueError("give one of --sidecar and --kubeconfig")
    if sidecar is not None and topology:
        raise ValueError("--topology does not go with --sidecar, which has its own")
    if sidecar is not None:
        call = over_grpc(sidecar, Access(tls_cert, tls_key, tls_ca, insecure))
        reply = call("GetGraph", GetGraphRequest(want_usage=usage is not None))
        write_file(file, [reply.jgf.encode()])
        used = {node: NodeUse(use.fraction, tuple(use.jobs)) for node, use in reply.usage.items()}
    else:
        network = None if topology is None else load_topology(topology)
        found = asyncio.run(Source(kubeconfig, context, config=config).read())
        engine = Engine(found.cache(), found.config.sidecar, topology=network)
        write_graph(cluster_graph(engine), file)
        used = {} if usage is None else cluster_usage(engine)
    if usage is not None:
        write_file(usage, [msgspec.json.encode(used, order="deterministic"), b"\n"])


@group.command()
def publish(
    graph: GraphFile,
    policy: Annotated[
        ManagerPolicy, typer.Option(help="kubelet's topology manager policy.")
    ] = ManagerPolicy.SINGLE_NUMA_NODE,
    scope: Annotated[ManagerScope, typer.Option(help="Its scope.")] = ManagerScope.CONTAINER,
    gpu_resource: Annotated[
        str, typer.Option(help="What the graph's GPUs are called in pods.")
    ] = "nvidia.com/gpu",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    output: Output = Format.TEXT,
) -> None:
    """Create NodeResourceTopology objects from a graph, for nodes that have no exporter.

    Example: kubeflux graph publish cluster.json
    """
    import asyncio

    from rich.console import Console
    from rich.progress import track

    from graphs import load_graph
    from kubeflux.answers.graph_nodes import publish, topologies
    from kuberuntime.client import Client
    from kuberuntime.credentials import load_credentials

    async def main() -> dict[str, str]:
        console = Console(stderr=True)
        async with Client(load_credentials(kubeconfig, context)) as client:
            await client.check()
            shown = track(
                objects, "Publishing", console=console, transient=True, disable=not console.is_terminal
            )
            return {each["metadata"]["name"]: await publish(client, each) for each in shown}

    if not (objects := topologies(load_graph(graph), policy, scope, gpu_resource)):
        raise ValueError(f"{graph}: no node has sockets or NUMA zones")
    done = asyncio.run(main())
    if output is Format.JSON:
        print_json(done)
    else:
        print("\n".join(printable(f"{node}: {outcome}") for node, outcome in done.items()))
