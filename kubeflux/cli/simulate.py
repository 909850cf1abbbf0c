"""`kubeflux simulate`."""

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kubeflux.cli.common import ConfigFile, Format, Output, print_json, warn

if TYPE_CHECKING:
    from kubeflux.sim.jobs import Cluster
    from kubeflux.sim.traces import Trace

commands = typer.Typer()


class Runtimes(StrEnum):
    NONE = "none"
    REQUESTED = "requested"
    EXACT = "exact"


class Processor(StrEnum):
    NODE = "node"
    GPU = "gpu"


@commands.command()
def simulate(
    path: Annotated[
        str,
        typer.Argument(
            metavar="TRACE", help="CSV, SWF or sacct's output, gzipped or not; - is standard input."
        ),
    ],
    nodes: Annotated[int, typer.Option(min=1, max=100_000, help="How many nodes the cluster has.")],
    gpus: Annotated[int, typer.Option(min=0, max=1024, help="How many GPUs each node has.")] = 8,
    runtimes: Annotated[Runtimes, typer.Option(help="The run times that jobs state.")] = Runtimes.REQUESTED,
    processor: Annotated[
        Processor, typer.Option(help="What a processor is, in a log that counts nothing else.")
    ] = Processor.NODE,
    compare: Annotated[
        bool, typer.Option("--compare", help="Also replay strict FIFO and first-fit.")
    ] = False,
    config: ConfigFile = None,
    jobs_out: Annotated[
        str | None, typer.Option(metavar="CSV", help="Write a row for each job; - is standard output.")
    ] = None,
    svg: Annotated[
        str | None, typer.Option(metavar="FILE", help="Also draw a chart; - is standard output.")
    ] = None,
    output: Output = Format.TEXT,
    teams: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="YAML with the Teams that the trace's team column names."),
    ] = None,
) -> None:
    """Replay a job log through the real queue and matcher, on a simulated clock.

    Example: kubeflux simulate examples/trace.csv --nodes 16 --gpus 8 --compare
    """
    from graphs.writer import write_file
    from kubeflux.config import load_config
    from kubeflux.sim.jobs import Cluster, Outcome
    from kubeflux.sim.printing import jobs_csv, summary_lines
    from kubeflux.sim.replay import POLICIES, replay
    from kubeflux.sim.summary import summarise
    from kubeflux.sim.teams import doubts, load_teams
    from kubeflux.sim.traces import read_trace
    from sidecar.api.phrases import counted

    _check_outputs([path, *filter(None, [teams])], jobs_out, svg)
    gc.set_threshold(200_000, 20, 100)  # a replay makes many objects, and few cycles
    cluster, settings = Cluster(nodes, gpus), load_config(config)
    trace = read_trace(path, max(gpus, 1) if processor is Processor.GPU else 1)
    fitting, runs = _vet(trace, cluster), dict[str, list[Outcome]]()
    found = [] if teams is None else load_teams(teams)
    for doubt in doubts(found, trace.jobs):
        warn(f"{teams}: {doubt}")
    for policy in POLICIES if compare else POLICIES[:1]:
        with _progress(policy, fitting) as advance:
            runs[policy] = replay(trace.jobs, cluster, runtimes.value, settings, policy, advance, found)
    size = f"{counted(nodes, 'node')} of {counted(gpus, 'GPU')}"
    title = f"{counted(fitting, 'job')} on {size}; run times stated: {runtimes}"
    summaries = [summarise(policy, outcomes, cluster) for policy, outcomes in runs.items()]
    prints = "-" not in (jobs_out, svg)
    if prints and output is Format.JSON:
        left_out = {why.name.lower(): count for why, count in trace.left_out.items()}
        left_out |= {"too_large": len(trace.jobs) - fitting}
        setting = {"version": 1, "nodes": nodes, "gpus": gpus, "runtimes": runtimes}
        print_json(setting | {"jobs": fitting, "left_out": left_out, "policies": summaries})
    elif prints:
        print(title, "", *summary_lines(summaries), sep="\n")
    if jobs_out is not None:
        write_file(jobs_out, [jobs_csv(runs["kubeflux"]).encode()])
    if svg is not None:
        from kubeflux.sim.chart import draw_replay

        write_file(svg, [draw_replay(f"{Path(trace.name).name}: {title}", runs).encode()])


def _check_outputs(inputs: list[str], *outputs: str | None) -> None:
    """Before the replay, which may take minutes."""
    if outputs.count("-") > 1:
        raise ValueError("only one of --jobs-out and --svg can be standard output")
    taken = {Path(each).resolve() for each in inputs}
    for name in (each for each in outputs if each is not None and each != "-"):
        if (path := Path(name).resolve()) in taken:
            raise ValueError(
                f"{name}: it is also the trace or the other output, or has the Teams, which would be lost"
            )
        if path.is_dir() or not path.parent.is_dir():
            raise ValueError(f"{name}: expected a file in a folder that exists")
        taken.add(path)


def _vet(trace: "Trace", cluster: "Cluster") -> int:
    """Says what will not be replayed, and returns how many jobs will."""
    from kubeflux.sim.jobs import MAX_PODS
    from sidecar.api.phrases import counted, listed

    if trace.unknown_columns:
        warn(f"{trace.name}: these columns are not read: {listed(trace.unknown_columns)}")
    for why, count in trace.left_out.items():
        warn(f"{trace.name}: left out {counted(count, 'job')} that {why}")
    if large := [job for job in trace.jobs if not cluster.fits(job)]:
        job = large[0]
        each = counted(job.gpus_per_pod, "GPU") if job.gpus_per_pod else "a whole node"
        first = f"line {job.line} asks for {counted(job.pods, 'pod')} of {each}"
        first += f", and the limit is {MAX_PODS:,} pods" * (job.pods > MAX_PODS)
        if len(large) == len(trace.jobs):
            raise ValueError(f"{trace.name}: every job is larger than the cluster; {first}")
        warn(f"{trace.name}: left out {counted(len(large), 'job')} larger than the cluster; {first}")
    return len(trace.jobs) - len(large)


@contextmanager
def _progress(policy: str, jobs: int) -> Iterator[Callable[[], object]]:
    """On a terminal, a bar of the jobs that have started. Gives the function that counts one."""
    from rich import progress
    from rich.console import Console

    columns = (*progress.Progress.get_default_columns(), progress.MofNCompleteColumn())
    with progress.Progress(
        *columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()
    ) as bar:
        task = bar.add_task(policy, total=jobs)
        yield lambda: bar.advance(task)
