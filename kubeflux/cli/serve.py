"""`kubeflux run`, `sidecar` and `shim`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kubeflux.cli.common import (
    DEFAULT_ADDRESS,
    ConfigFile,
    Context,
    Http,
    Insecure,
    Kubeconfig,
    TlsCa,
    TlsCert,
    TlsKey,
    TopologyPath,
)

if TYPE_CHECKING:
    from kubeflux.config import Config
    from kubeflux.daemon.process import Daemon

commands = typer.Typer()

Listen = Annotated[str, typer.Option(metavar="ADDR", help="Serve gRPC at host:port or unix:PATH.")]
Port = Annotated[int | None, typer.Option(min=1, max=65535, help="Short for --listen 127.0.0.1:PORT.")]
Label = Annotated[str, typer.Option(metavar="KEY", help="Leave out the nodes that have this label.")]
Policy = Annotated[
    str | None,
    typer.Option(
        help="Which vertices a jobspec takes under `sidecar --graph`. No effect on a cluster. [default: lonode]"
    ),
]
Names = Annotated[
    list[str] | None,
    typer.Option(
        "--scheduler-name", metavar="NAME", help="Answer to this name; may be repeated. [default: kubeflux]"
    ),
]
LeaderElect = Annotated[bool, typer.Option("--leader-elect", help="Work only while holding a Lease.")]
Extender = Annotated[
    str | None, typer.Option(metavar="HOST:PORT", help="Also serve a stock kube-scheduler here.")
]


@commands.command()
def run(
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    listen: Listen = DEFAULT_ADDRESS,
    port: Port = None,
    label: Label = "",
    topology: TopologyPath = None,
    policy: Policy = None,
    scheduler_name: Names = None,
    leader_elect: LeaderElect = False,
    extender: Extender = None,
    config: ConfigFile = None,
    http: Http = None,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
    tls_ca: TlsCa = None,
    insecure: Insecure = False,
) -> None:
    """Schedule a cluster: the sidecar and the shim, in one process.

    Example: kubeflux run --kubeconfig ~/.kube/config
    """
    from kubeflux.daemon.process import Options, run_daemon
    from kubeflux.daemon.shim import add_shim
    from kubeflux.daemon.sidecar import add_cluster_sidecar
    from kubeflux.daemon.topology import TopologyFile
    from sidecar.rpc.access import Access

    async def assemble(daemon: "Daemon") -> None:
        _warn_of_policy(policy)
        client, cache = await daemon.connect(settings.lease if leader_elect else None)
        add_shim(daemon, client, cache, add_cluster_sidecar(daemon, client, cache, address, file), extender)

    access, address = Access(tls_cert, tls_key, tls_ca, insecure), _address(listen, port)
    access.uses_tls(address)
    file = None if topology is None else TopologyFile(topology)
    settings = _sidecar_config(config, label, policy).named(scheduler_name)
    run_daemon(Options(settings, access, http, kubeconfig, context), assemble)


@commands.command()
def sidecar(
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    graph: Annotated[
        str | None, typer.Option(metavar="FILE", help="Match on this JGF file, not a cluster.")
    ] = None,
    listen: Listen = DEFAULT_ADDRESS,
    port: Port = None,
    label: Label = "",
    topology: TopologyPath = None,
    policy: Policy = None,
    external_service: Annotated[bool, typer.Option("--external-service", hidden=True)] = False,
    config: ConfigFile = None,
    http: Http = None,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
    tls_ca: TlsCa = None,
    insecure: Insecure = False,
) -> None:
    """Serve the matcher over gRPC, on a live cluster or a JGF file.

    Example: kubeflux sidecar --graph cluster.json --listen 127.0.0.1:4242
    """
    from kubeflux.daemon.process import Options, run_daemon
    from kubeflux.daemon.sidecar import add_cluster_sidecar, add_graph_sidecar
    from kubeflux.daemon.topology import TopologyFile
    from sidecar.rpc.access import Access

    async def assemble(daemon: "Daemon") -> None:
        if graph is None:
            _warn_of_policy(policy)
            add_cluster_sidecar(daemon, *await daemon.connect(), address, file)
        else:
            add_graph_sidecar(daemon, graph, policy or "lonode", address)

    if graph is not None and (kubeconfig or label or topology):
        raise ValueError("--graph goes with none of --kubeconfig, --label and --topology")
    access, address = Access(tls_cert, tls_key, tls_ca, insecure), _address(listen, port)
    access.uses_tls(address)
    file = None if topology is None else TopologyFile(topology)
    run_daemon(Options(_sidecar_config(config, label, policy), access, http, kubeconfig, context), assemble)


@commands.command()
def shim(
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    sidecar: Annotated[
        str, typer.Option(metavar="ADDR", help="Where the sidecar listens.")
    ] = DEFAULT_ADDRESS,
    plain_sidecar: Annotated[
        bool,
        typer.Option("--plain-sidecar", help="The sidecar has no TLS; --tls-* is for our own listeners."),
    ] = False,
    scheduler_name: Names = None,
    leader_elect: LeaderElect = False,
    extender: Extender = None,
    config: ConfigFile = None,
    http: Http = None,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
    tls_ca: TlsCa = None,
    insecure: Insecure = False,
) -> None:
    """Schedule a cluster through a sidecar, waiting for it if need be.

    Example: kubeflux shim --sidecar 127.0.0.1:4242 --leader-elect
    """
    from kubeflux.config import load_config
    from kubeflux.daemon.process import Options, run_daemon
    from kubeflux.daemon.shim import add_shim
    from sidecar.rpc.access import Access
    from sidecar.rpc.channels import connect_async
    from sidecar.rpc.private import RemoteAllocator

    async def assemble(daemon: "Daemon") -> None:
        to_sidecar = Access(insecure=insecure) if plain_sidecar else access
        channel = await daemon.stack.enter_async_context(connect_async(sidecar, to_sidecar))
        client, cache = await daemon.connect(settings.lease if leader_elect else None)
        add_shim(daemon, client, cache, RemoteAllocator(channel, sidecar), extender)

    access, settings = Access(tls_cert, tls_key, tls_ca, insecure), load_config(config).named(scheduler_name)
    run_daemon(Options(settings, access, http, kubeconfig, context), assemble)


def _address(listen: str, port: int | None) -> str:
    if port and listen != DEFAULT_ADDRESS:
        raise ValueError("give --listen or --port, not both")
    return f"127.0.0.1:{port}" if port else listen


def _warn_of_policy(policy: str | None) -> None:
    """Fluence's manifests pass the flag, so it cannot be an error."""
    import structlog

    if policy is not None:
        structlog.get_logger().warning(
            "--policy has no effect on a cluster; a profile's `strategy` in --config chooses among nodes",
            policy=policy,
        )


def _sidecar_config(path: Path | None, label: str, policy: str | None) -> "Config":
    from msgspec.structs import replace

    from fluxion.policy import parse_policy
    from kubeflux.config import load_config

    if policy is not None:
        parse_policy(policy)
    config = load_config(path)
    return replace(config, sidecar=replace(config.sidecar, excluded_label=label)) if label else config
