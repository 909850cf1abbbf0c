"""`kubeflux crds`."""

import typer

commands = typer.Typer()


@commands.command()
def crds() -> None:
    """Print the CRDs of the group kubeflux.io.

    Example: kubeflux crds | kubectl apply -f -
    """
    import yaml

    from kubeflux.crds import own

    print(yaml.safe_dump_all(own(), sort_keys=False), end="")
