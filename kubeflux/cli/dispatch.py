"""`kubeflux dispatch`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kubeflux.cli.common import ConfigFile, Context, Http, Insecure, Kubeconfig, TlsCa, TlsCert, TlsKey
from kubeflux.cli.serve import LeaderElect

if TYPE_CHECKING:
    from kubeflux.daemon.process import Daemon

commands = typer.Typer()


@commands.command()
def dispatch(
    worker: Annotated[
        list[str], typer.Option(metavar="NAME=KUBECONFIG", help="A worker cluster; may be repeated.")
    ],
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    worker_lost_timeout: Annotated[
        str, typer.Option(help="How long a silent worker keeps its jobs.")
    ] = "15m",
    kind: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Only this kind of job. [default: all]"),
    ] = None,
    origin: Annotated[
        str | None, typer.Option(help="Marks our copies on the workers. [default: the uid of kube-system]")
    ] = None,
    leader_elect: LeaderElect = False,
    config: ConfigFile = None,
    http: Http = None,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
    tls_ca: TlsCa = None,
    insecure: Insecure = False,
) -> None:
    """Send each job that has `kubeflux.io/dispatch`, as its managedBy or as a label, to a cluster where it fits.

    Example: kubeflux dispatch --worker east=east.yaml --worker west=west.yaml
    """
    import re

    from kubeflux.config import load_config
    from kubeflux.controllers.dispatch.adapters import adapters_for
    from kubeflux.controllers.dispatch.manager import Dispatcher, originals
    from kubeflux.controllers.dispatch.worker import Worker
    from kubeflux.daemon.process import Options, run_daemon
    from kuberuntime import kinds
    from kuberuntime.backlog import Backlog
    from kuberuntime.events import EventRecorder
    from sidecar.api.annotations import parse_duration
    from sidecar.rpc.access import Access

    async def assemble(daemon: "Daemon") -> None:
        clients = {name: daemon.client_for(path) for name, path in paths.items()}
        scheduler = daemon.config.profiles[0].scheduler_name
        api, cache = await daemon.connect(f"{scheduler}-dispatch" if leader_elect else None)
        mark = origin or (await api.get(kinds.NAMESPACE, "kube-system")).uid
        jobs, backlog = originals(cache, adapters), Backlog()
        for client in clients.values():
            client.guard = api.guard
        workers = [Worker(name, client, jobs, mark, scheduler) for name, client in clients.items()]
        dispatcher = Dispatcher(
            api, jobs, workers, EventRecorder(api, backlog, "kubeflux-dispatch"), patience
        )
        daemon.manager.add("events", backlog.run, lambda: backlog.flush(timeout=1))
        daemon.when_leading("dispatch", dispatcher.run, reading=cache)

    if origin is not None and not re.fullmatch(r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?", origin, re.ASCII):
        raise ValueError(f"--origin: {origin!r} is not a label value")
    paths, adapters, patience = _workers(worker), adapters_for(kind), parse_duration(worker_lost_timeout)
    run_daemon(
        Options(load_config(config), Access(tls_cert, tls_key, tls_ca, insecure), http, kubeconfig, context),
        assemble,
    )


def _workers(given: list[str]) -> dict[str, Path]:
    paths: dict[str, Path] = {}
    for each in given:
        name, _, path = each.partition("=")
        if not (name and path) or name in paths:
            raise ValueError(f"--worker {each}: expected NAME=KUBECONFIG, with a name of its own")
        paths[name] = Path(path)
    return paths
