"""`kubeflux ui`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from kubeflux.cli.answers import SnapshotFile
from kubeflux.cli.common import ConfigFile, Context, Kubeconfig, TopologyPath
from kubeflux.cli.serve import Names
from kubeflux.cli.source import Source

if TYPE_CHECKING:
    from kubeflux.web.outlook import Outlook

_NICENESS = 10  # on a machine that it shares with a scheduler or an API server, binds come first

commands = typer.Typer()


@commands.command()
def ui(
    listen: Annotated[str, typer.Option(metavar="HOST:PORT", help="A loopback address.")] = "127.0.0.1:4280",
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", help="Read only this namespace's pods.")
    ] = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    snapshot: SnapshotFile = None,
    config: ConfigFile = None,
    scheduler_name: Names = None,
    topology: TopologyPath = None,
) -> None:
    """Serve a read-only page of the queue, timeline, cluster and teams.

    Example: kubeflux ui --snapshot monday.json.gz
    """
    import uvloop

    _check_address(listen)
    source = Source(kubeconfig, context, snapshot, config, scheduler_name, topology)
    if namespace is not None and source.supposes:
        raise ValueError(
            "-n shows what the scheduler has written on a namespace's pods, so it does not go with "
            "--snapshot, --config, --topology or --scheduler-name"
        )
    uvloop.run(_serve(listen, source, namespace))


def _check_address(address: str) -> None:
    from sidecar.rpc.access import is_local, split_address

    try:
        usable = is_local(address) and split_address(address)[1]
    except ValueError:
        usable = False
    if not usable:
        raise ValueError(
            f"--listen {address}: expected a loopback address and a port, such as 127.0.0.1:4280. "
            "The page has your rights and no login; reach it from elsewhere with ssh -L"
        )


async def _serve(address: str, source: Source, namespace: str | None) -> None:
    import asyncio
    import gc
    import os

    from kubeflux import logs
    from kubeflux.web.health import serve_http
    from kubeflux.web.outlook import Outlook
    from kubeflux.web.page import application

    def announce() -> None:
        print(f"The page is at http://{address}/ until you press Ctrl-C.", flush=True)
        os.nice(_NICENESS)

    logs.configure(quiet=True)
    gc.set_threshold(200_000, 20, 100)
    outlook = Outlook()
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(serve_http(application(outlook), address, None), name="page")
        if source.snapshot is None:
            await _follow(outlook, source, namespace, announce)
        else:
            await outlook.show_snapshot(await source.read())
            announce()


async def _follow(
    outlook: "Outlook", source: Source, namespace: str | None, on_ready: Callable[[], None]
) -> None:
    from kubeflux.config import load_config
    from kubeflux.web.following import Follower
    from kuberuntime.client import Client
    from sidecar.api.topology import load_topology

    config = load_config(source.config) if source.config else None
    topology = load_topology(source.topology) if source.topology is not None else None
    async with Client(source.credentials) as client:
        await client.check()
        follower = Follower(client, outlook, on_ready)
        if namespace:
            await follower.follow_namespace(namespace)
        else:
            await follower.follow_cluster(config, topology, source.names)
