"""`kubeflux queue`, `explain`, `whatif` and `snapshot`."""

import sys
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kubeflux.cli.common import (
    NO,
    ConfigFile,
    Context,
    Format,
    Kubeconfig,
    Output,
    print_json,
    printable,
    warn,
    working,
)
from kubeflux.cli.serve import Names

if TYPE_CHECKING:
    from kubeflux.answers.snapshot import Snapshot

commands = typer.Typer()

SnapshotFile = Annotated[
    str | None,
    typer.Option("--snapshot", metavar="FILE", help="Ask about this snapshot, not a live cluster."),
]
Namespace = Annotated[
    str | None, typer.Option("--namespace", "-n", help="Else the context's; for a snapshot, default.")
]
_REFRESH = 2.0


@dataclass(frozen=True, slots=True)
class Source:
    kubeconfig: Path | None
    context: str | None
    snapshot: str | None = None
    config: Path | None = None
    names: list[str] | None = None

    async def read(self) -> "Snapshot":
        import gc

        from kubeflux import logs
        from kubeflux.answers.snapshot import load_snapshot, take_snapshot
        from kubeflux.config import load_config
        from kuberuntime.client import Client
        from kuberuntime.credentials import load_credentials

        logs.configure(quiet=True)
        gc.set_threshold(200_000, 20, 100)
        config = load_config(self.config) if self.config else None
        if self.snapshot is not None:
            found = load_snapshot(self.snapshot, config)
        else:
            async with Client(load_credentials(self.kubeconfig, self.context)) as client:
                await client.check()  # a credentials plugin may prompt
                with working("Reading the cluster"):
                    found = await take_snapshot(client, config)
        found.config = found.config.named(self.names)
        return found

    async def watch(self) -> AsyncIterator["Snapshot"]:
        """Once it has read the cluster, a failure is reported, once while it lasts, and it tries again."""
        import asyncio

        yield await self.read()
        problem = None
        while self.snapshot is None:
            await asyncio.sleep(_REFRESH)
            try:
                found = await self.read()
            except (OSError, ValueError) as error:
                known, problem = problem, str(error) or "the API server did not answer in time"
                if problem != known:
                    print(f"kubeflux: {printable(problem)}; trying again", file=sys.stderr)
                continue
            if problem is not None:
                print("kubeflux: the cluster answers again", file=sys.stderr)
            problem = None
            yield found


@commands.command()
def queue(
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Keep it up to date.")] = False,
    svg: Annotated[
        str | None, typer.Option(metavar="FILE", help="Also draw a timeline; - is standard output.")
    ] = None,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    snapshot: SnapshotFile = None,
    config: ConfigFile = None,
    scheduler_name: Names = None,
) -> None:
    """List the gangs that wait and those that run, with causes and times.

    Example: kubeflux queue --svg timeline.svg
    """
    import asyncio

    from graphs.writer import write_file
    from kubeflux.answers.dry_run import DryRun
    from kubeflux.answers.printing import queue_lines

    async def show(found: "Snapshot", last: object) -> object:
        dry_run = DryRun(found.cache(), found.config, found.taken)
        running, waiting = await dry_run.running(), await dry_run.waiting()
        live = watch and output is Format.TEXT and sys.stdout.isatty()
        if svg is not None:
            from kubeflux.answers.timeline import draw_timeline

            write_file(svg, [draw_timeline(waiting, running, found.taken).encode()])
        if svg != "-" and (live or (waiting, running) != last):
            print("\x1b[H\x1b[2J" if live else "\n" * (last is not None), end="")
            _print(
                {"waiting": waiting, "running": running}, queue_lines(waiting, running, found.taken), output
            )
        return waiting, running

    async def main() -> None:
        source, last = Source(kubeconfig, context, snapshot, config, scheduler_name), None
        if not watch:
            await show(await source.read(), last)
            return
        async for found in source.watch():
            last = await show(found, last)

    asyncio.run(main())


@commands.command()
def explain(
    name: Annotated[str, typer.Argument(help="A pod, Job or group; job/train says which.")],
    namespace: Namespace = None,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    snapshot: SnapshotFile = None,
    config: ConfigFile = None,
    scheduler_name: Names = None,
) -> None:
    """Say why a gang waits, until when, and what would let it start.

    Example: kubeflux explain train -n research
    """
    import asyncio

    from kubeflux.answers.dry_run import DryRun
    from kubeflux.answers.printing import explanation_lines

    async def main() -> None:
        found = await Source(kubeconfig, context, snapshot, config, scheduler_name).read()
        answer = await DryRun(found.cache(), found.config, found.taken).explain(
            namespace or found.namespace, name
        )
        _print(answer, explanation_lines(answer, found.taken), output)

    asyncio.run(main())


@commands.command()
def whatif(
    filename: Annotated[
        list[str] | None, typer.Option("--filename", "-f", help="Suppose that these manifests were applied.")
    ] = None,
    drain: Annotated[
        list[str] | None, typer.Option(metavar="NODE", help="Suppose that it were drained.")
    ] = None,
    add_nodes: Annotated[
        list[str] | None, typer.Option(metavar="NODE=COUNT", help="Suppose so many more nodes like this one.")
    ] = None,
    namespace: Namespace = None,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    snapshot: SnapshotFile = None,
    config: ConfigFile = None,
    scheduler_name: Names = None,
) -> None:
    """Show placement, start, victims and who is delayed, and change nothing.

    Exits with 1 if a gang of the manifests has no start in sight.

    Example: kubeflux whatif -f job.yaml --add-nodes gpu-17=2
    """
    import asyncio

    from jobspec.documents import load_documents
    from jobspec.source import source_name
    from kubeflux.answers.printing import whatif_lines
    from kubeflux.answers.whatif import what_if

    async def main() -> bool:
        found = await Source(kubeconfig, context, snapshot, config, scheduler_name).read()
        answer = await what_if(found, manifests, namespace or found.namespace, drain or (), added)
        _print(answer, whatif_lines(answer, found.taken), output)
        return all(gang.start for gang in answer.gangs)

    if not (filename or drain or add_nodes):
        raise ValueError("whatif needs something to suppose: -f, --drain or --add-nodes")
    manifests = [(source_name(path), load_documents(path, warn=warn)) for path in filename or ()]
    if empty := [name for name, documents in manifests if not documents]:
        raise ValueError(f"{empty[0]} holds no manifest")
    added = [_addition(text) for text in add_nodes or ()]
    if not asyncio.run(main()):
        raise typer.Exit(NO)


@commands.command()
def snapshot(
    file: Annotated[
        str, typer.Argument(help="Where to write, gzipped if it ends in .gz; - is standard output.")
    ] = "-",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    config: ConfigFile = None,
    scheduler_name: Names = None,
) -> None:
    """Save what scheduling reads of a cluster, to ask about it offline.

    Example: kubeflux snapshot monday.json.gz
    """
    import asyncio

    from graphs.writer import write_file

    write_file(file, [asyncio.run(Source(kubeconfig, context, None, config, scheduler_name).read()).dump()])


def _addition(text: str) -> tuple[str, int]:
    from kubeflux.answers.changes import MAX_ADDED

    name, _, count = text.partition("=")
    if not (count.isascii() and count.isdigit() and len(count) < 9 and 0 < int(count) <= MAX_ADDED):
        raise ValueError(f"--add-nodes {text}: expected NODE=COUNT, with a count from 1 to {MAX_ADDED}")
    return name, int(count)


def _print(answer: object, lines: Iterable[str], output: Format) -> None:
    if output is Format.JSON:
        print_json(answer)
    else:
        print("\n".join(lines))
    sys.stdout.flush()
