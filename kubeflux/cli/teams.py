"""`kubeflux teams`."""

import typer

from kubeflux.cli.answers import Sidecar, SnapshotFile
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
    print_json,
    warn,
)
from kubeflux.cli.serve import Names
from kubeflux.cli.source import Source

commands = typer.Typer()


@commands.command()
def teams(
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    snapshot: SnapshotFile = None,
    config: ConfigFile = None,
    scheduler_name: Names = None,
    sidecar: Sidecar = None,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
    tls_ca: TlsCa = None,
    insecure: Insecure = False,
) -> None:
    """Show the tree of Teams, with quota, limit, use, borrowing and waiting work.

    Example: kubeflux teams -o json
    """
    import asyncio

    from kubeflux.answers.team_tree import team_lines
    from kubeflux.cli.asking import Asker
    from sidecar.rpc.access import Access

    async def main() -> None:
        source = Source(kubeconfig, context, snapshot, config, scheduler_name)
        async with Asker(source, sidecar, Access(tls_cert, tls_key, tls_ca, insecure)) as asker:
            found = await asker.teams()
        if found.teams:
            absence = ""
        elif snapshot is not None or sidecar is not None:
            absence = f"The {'scheduler sees' if snapshot is None else 'snapshot has'} no Team."
        else:
            absence = await _why_none(source)
        if output is Format.TEXT:
            print(absence or "\n".join(team_lines(found)))
            return
        if absence:
            warn(absence)
        print_json(found)

    asyncio.run(main())


async def _why_none(source: Source) -> str:
    """To a scheduler and a dry run alike, Teams that cannot be listed look like none."""
    from kuberuntime import kinds
    from kuberuntime.client import Client
    from kuberuntime.errors import ApiError

    async with Client(source.credentials) as client:
        try:
            if not await client.serves(kinds.TEAM):
                return "The cluster lacks the Team CRD. Install it: kubeflux crds | kubectl apply -f -"
            if await client.list(kinds.TEAM):
                raise ValueError("the cluster has Teams, and the scheduler sees none: may it list them?")
        except ApiError as error:
            raise (ConnectionError if error.transient else ValueError)(
                f"cannot list teams: {error}"
            ) from None
    return "The cluster has no Team, so all work shares it by priority and age."
