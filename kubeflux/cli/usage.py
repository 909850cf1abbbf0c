"""`kubeflux usage`."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from kubeflux.cli.common import ConfigFile, Context, Kubeconfig, print_json, warn

if TYPE_CHECKING:
    from kubeflux.config import Config
    from kuberuntime.credentials import Credentials
    from sidecar.api.usage import StoredUsage

commands = typer.Typer()


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"
    CSV = "csv"


@commands.command()
def usage(
    since: Annotated[str, typer.Option(metavar="DURATION", help="How far back, as in 12h or 30d.")] = "7d",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    config: ConfigFile = None,
    output: Annotated[Format, typer.Option("--output", "-o", help="How to print the answer.")] = Format.TEXT,
) -> None:
    """Show GPU-hours and CPU-hours by team and namespace.

    Example: kubeflux usage --since 30d -o csv
    """
    import asyncio
    import time

    from kubeflux.answers.usage import usage_csv, usage_lines
    from kubeflux.config import load_config
    from kuberuntime.credentials import load_credentials
    from kuberuntime.objects.meta import format_time
    from sidecar.api.annotations import parse_duration
    from sidecar.api.usage import known_until, used_between

    try:
        period = parse_duration(since)
    except ValueError as error:
        raise ValueError(f"--since: {error}") from None
    settings = load_config(config) if config else None
    stored, now = asyncio.run(_read(load_credentials(kubeconfig, context), settings)), time.time()
    start, end = max(now - period, 0), known_until(stored, now) if stored else now
    rows = used_between(stored, start, end) if stored else []
    if stored is None:
        warn("no usage is on record: the scheduler counts it while the cluster has a Team")
    elif end < now:
        warn(f"the scheduler has recorded nothing since {format_time(end)}")
    if output is Format.JSON:
        print_json(
            {"version": 1, "from": format_time(start), "to": format_time(max(end, start)), "usage": rows}
        )
    elif output is Format.CSV:
        print(usage_csv(rows), end="")
    else:
        print(*usage_lines(rows), sep="\n")


async def _read(credentials: "Credentials", config: "Config | None") -> "StoredUsage | None":
    from kubeflux import logs
    from kubeflux.config import Config
    from kubeflux.installation import installed_config, installed_usage
    from kuberuntime.client import Client
    from kuberuntime.errors import ApiError

    logs.configure(quiet=True)
    async with Client(credentials) as client:
        await client.check()
        try:
            return await installed_usage(client, config or await installed_config(client) or Config())
        except ApiError as error:
            from kubeflux.answers.snapshot import NoRights

            failure = NoRights if error.code == 403 else ConnectionError if error.transient else ValueError
            raise failure(f"cannot read usage: {error}") from None
