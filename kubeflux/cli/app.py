"""Gathers the subcommands."""

from typing import Annotated

import typer

from kubeflux.cli import answers, crds, dispatch, graph_cluster, lab, match, serve, simulate, teams, ui, usage

app = typer.Typer(
    help="Place whole jobs on Kubernetes: all pods or none, close together, at a known time.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for module in (lab, serve, answers, teams, usage, ui, simulate, match, graph_cluster, dispatch, crds):
    app.add_typer(module.commands)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print("kubeflux", version("kubeflux"))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass
