"""`kubeflux demo` and `kubeflux lab`: a real control plane on this machine, with simulated or real nodes."""

import shlex
import shutil
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from kubeflux.cli.common import DEFAULT_ADDRESS, NO, Format, Output, print_json
from kubeflux.text import printable

DEFAULT_NAME = "lab"
_MOST_REAL_NODES = 10
_CONTROL_PLANE = ("etcd", "kube-apiserver", "kube-controller-manager")

commands = typer.Typer()
lab = typer.Typer(
    help="Keep a local cluster running, to try things with kubectl.",
    epilog="Example: kubeflux lab up --nodes 16",
    no_args_is_help=True,
)
commands.add_typer(lab, name="lab")

Name = Annotated[str, typer.Option("--name", help="Labs with different names run side by side.")]


class Kubelet(StrEnum):
    SIMULATED = "simulated"
    REAL = "real"


class NumaPolicy(StrEnum):
    NONE = "none"
    BEST_EFFORT = "best-effort"
    RESTRICTED = "restricted"
    SINGLE_NUMA_NODE = "single-numa-node"


@commands.command(epilog="Example: kubeflux demo")
def demo() -> None:
    """Watch gangs being placed on a local cluster, which is then removed."""
    from kubeflux.lab import binaries
    from kubeflux.lab.demo import Surprise, run

    binaries.ensure(*_CONTROL_PLANE)
    try:
        run()
    except Surprise as surprise:
        print(
            "kubeflux: the demo went wrong:",
            *map(printable, str(surprise).splitlines()),
            sep="\n  ",
            file=sys.stderr,
        )
        raise typer.Exit(NO) from None


@lab.command(epilog="Example: kubeflux lab up --name east --nodes 16")
def up(
    nodes: Annotated[
        int | None,
        typer.Option(
            min=0, max=10_000, help="Nodes of 8 GPUs, 4 to a rack. Default: 8 simulated, or 2 real."
        ),
    ] = None,
    name: Name = DEFAULT_NAME,
    scheduler: Annotated[bool, typer.Option(help="Run `kubeflux run` on it.")] = True,
    numa_policy: Annotated[
        NumaPolicy | None, typer.Option(help="Give each node two NUMA zones, under this kubelet policy.")
    ] = None,
    output: Output = Format.TEXT,
    kubelet: Annotated[
        Kubelet,
        typer.Option(help="Real kubelets run containers, on made-up hardware. They need Linux and root."),
    ] = Kubelet.SIMULATED,
    busy: Annotated[
        bool, typer.Option("--busy", help="Fill it with Teams, and work that runs and waits.")
    ] = False,
) -> None:
    """Start a local cluster and leave it running in the background."""
    from kubeflux.lab import background, binaries
    from kubeflux.lab.processes import is_free
    from kubeflux.lab.real import host

    background.directory(name)  # refuse a bad name before any download
    real = kubelet is Kubelet.REAL
    if nodes is None:
        nodes = 2 if real else 8
    if real:
        if busy:
            raise ValueError("--busy makes pods with no real image, so it does not go with --kubelet real")
        if nodes > _MOST_REAL_NODES:
            raise ValueError(f"--nodes {nodes}: a lab has at most {_MOST_REAL_NODES} real kubelets")
        host.programs()
    binaries.ensure(*_CONTROL_PLANE, "kubectl")
    if output is Format.TEXT:
        print("Starting the lab ...", file=sys.stderr)
    # The default lab takes the default address if it can, so that the other commands need no flag.
    listen = DEFAULT_ADDRESS if name == DEFAULT_NAME and is_free(int(DEFAULT_ADDRESS.split(":")[1])) else None
    started = background.up(background.Plan(name, nodes, scheduler, listen, numa_policy, real, busy))
    if output is Format.JSON:
        print_json(started)
        return
    where = f"The scheduler listens on {started.scheduler}." if started.scheduler else "No scheduler runs."
    print(f"The lab is up with {nodes} node{'s' * (nodes != 1)}. {where}\nIts logs are in {started.logs}\n")
    print(f"  export KUBECONFIG={shlex.quote(started.kubeconfig)}")
    if shutil.which("kubectl") != started.kubectl:
        print(f'  export PATH={shlex.quote(str(Path(started.kubectl).parent))}:"$PATH"')
    print("  kubeflux queue" if busy else "  kubectl get nodes")
    print("  kubeflux lab down" + ("" if name == DEFAULT_NAME else f" --name {name}"))


@lab.command(epilog="Example: kubeflux lab down --name east")
def down(name: Name = DEFAULT_NAME) -> None:
    """Stop a local cluster and delete everything in it."""
    from kubeflux.lab import background

    print(f"Stopped and removed {name}." if background.down(name) else f"No lab named {name} is running.")
