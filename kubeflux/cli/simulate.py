"""`kubeflux simulate`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from kubeflux.cli.common import ConfigFile

commands = typer.Typer()


class Runtimes(StrEnum):
    NONE = "none"
    REQUESTED = "requested"
    EXACT = "exact"


@commands.command()
def simulate(
    trace: Annotated[str, typer.Argument(help="A job log.")],
    nodes: Annotated[int, typer.Option(min=1, max=10_000, help="How many nodes the cluster has.")],
    gpus: Annotated[int, typer.Option(min=0, max=1024, help="How many GPUs each node has.")] = 8,
    runtimes: Annotated[Runtimes, typer.Option(help="The run times that jobs state.")] = Runtimes.REQUESTED,
    config: ConfigFile = None,
    jobs_out: Annotated[str | None, typer.Option(metavar="CSV", help="Write a row for each job.")] = None,
) -> None:
    """Replay a job log through the real queue and matcher, on a simulated clock."""
    import csv
    import gc
    import gzip

    from kubeflux.config import load_config
    from kubeflux.sim.jobs import Cluster, Job
    from kubeflux.sim.replay import replay

    with (gzip.open if trace.endswith(".gz") else open)(trace, "rt") as file:
        rows = list(csv.DictReader(file))
    first = min(float(row["submit_s"]) for row in rows)
    jobs = [
        Job(
            float(row["submit_s"]) - first,
            float(row["duration_s"]),
            int(row["pods"]),
            int(row["gpus_per_pod"] or 0) or None,
            row["user"],
            row["team"],
            row["name"],
            float(row["requested_s"] or 0) or None,
        )
        for row in rows
    ]
    gc.set_threshold(200_000, 20, 100)
    outcomes = replay(jobs, Cluster(nodes, gpus), runtimes.value, load_config(config))
    waits = [each.start - each.job.submit for each in outcomes if each.start is not None]
    print(
        f"{len(waits)} of {len(jobs)} jobs started; mean wait {sum(waits) / max(len(waits), 1) / 3600:.2f} h"
    )
    if jobs_out:
        with Path(jobs_out).open("w", newline="") as out:
            writer = csv.writer(out)
            writer.writerow(("start_s", "estimate_s", "latest_s"))
            writer.writerows((each.start, each.estimate, each.latest) for each in outcomes)
