"""Options, exit statuses and printing that every command shares."""

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from kubeflux.text import printable

NO, BAD_INPUT, UNREACHABLE = 1, 2, 3
DEFAULT_ADDRESS = "127.0.0.1:4242"


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


Output = Annotated[Format, typer.Option("--output", "-o", help="How to print the answer.")]
Kubeconfig = Annotated[
    Path | None,
    typer.Option("--kubeconfig", help="Else $KUBECONFIG, ~/.kube/config, then in-cluster credentials."),
]
Context = Annotated[str | None, typer.Option("--context", help="The kubeconfig context to use.")]
ConfigFile = Annotated[Path | None, typer.Option("--config", help="A YAML configuration file.")]
TopologyPath = Annotated[
    str | None,
    typer.Option(
        "--topology", metavar="FILE", help="JGF or topology.conf that says where the cluster's nodes are."
    ),
]
Http = Annotated[
    str | None,
    typer.Option(
        "--http",
        metavar="HOST:PORT",
        help="Serve /metrics, /healthz and /readyz here; :PORT is every address.",
    ),
]
TlsCert = Annotated[Path | None, typer.Option("--tls-cert", help="Our certificate (PEM).")]
TlsKey = Annotated[Path | None, typer.Option("--tls-key", help="The key of that certificate (PEM).")]
TlsCa = Annotated[
    Path | None, typer.Option("--tls-ca", help="The authority that signs the other side (PEM).")
]
Insecure = Annotated[bool, typer.Option("--insecure", help="Allow plain text on an address beyond loopback.")]


def warn(message: str) -> None:
    print(f"kubeflux: warning: {printable(message)}", file=sys.stderr)


@contextmanager
def working(what: str) -> Iterator[None]:
    """On a terminal, work that outlasts a moment gets a bar. Print nothing meanwhile."""

    def show() -> None:
        from rich import progress
        from rich.console import Console

        columns = (
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TimeElapsedColumn(),
        )
        bar = progress.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
        shown.enter_context(bar).add_task(printable(what), total=None)

    with ExitStack() as shown:
        timer = threading.Timer(0.5, show if sys.stderr.isatty() else lambda: None)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()


def print_json(value: object) -> None:
    import msgspec

    sys.stdout.flush()
    sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(value), indent=2) + b"\n")
