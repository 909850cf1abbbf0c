"""What the benchmarks share."""

import os
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from statistics import median

from kubeflux import logs
from kubeflux.lab.cluster import Cluster
from kubeflux.lab.control_plane import ControlPlane


@asynccontextmanager
async def fresh_cluster(*controllers: str) -> AsyncIterator[Cluster]:
    logs.configure(quiet=True)
    with ControlPlane(controllers=controllers) as plane:
        async with Cluster(plane) as cluster:
            yield cluster


def start_both(cluster: Cluster, kubeconfig: Path | None = None) -> None:
    """As two processes, the way that the chart runs them."""
    kubeconfig = kubeconfig or cluster.kubeconfig
    cluster.spawn("sidecar", "--kubeconfig", kubeconfig, "--listen", cluster.address)
    cluster.spawn("shim", "--kubeconfig", kubeconfig, "--sidecar", cluster.address)


def bind_times(cluster: Cluster) -> dict[str, float]:
    """Fills, as the watch shows them, with when each pod was bound."""
    times: dict[str, float] = {}

    def note(old: dict | None, new: dict | None) -> None:
        if new and new["spec"].get("nodeName") and old and not old["spec"].get("nodeName"):
            times[new["metadata"]["name"]] = time.monotonic()

    cluster.pods.subscribe(note)
    return times


def cpu_seconds(cluster: Cluster) -> float:
    stats = (
        Path(f"/proc/{each.pid}/stat").read_text().rpartition(")")[2].split()
        for each in cluster.spawned.values()
    )
    return sum(int(fields[11]) + int(fields[12]) for fields in stats) / os.sysconf("SC_CLK_TCK")


def memory_mib(pid: int | str = "self", field: str = "VmHWM") -> float:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def median_seconds(work: Callable[[], object], times: int = 21) -> float:
    spans = []
    for _ in range(times):
        began = time.perf_counter()
        work()
        spans.append(time.perf_counter() - began)
    return median(spans)


def medians(runs: Sequence[dict[str, float]]) -> dict[str, float]:
    return {key: median(run[key] for run in runs) for key in runs[0]}


def print_table(rows: Sequence[dict[str, object]]) -> None:
    """In Markdown."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    print("| " + " | ".join(columns) + " |\n|" + "---|" * len(columns))
    for row in rows:
        cells = (row.get(column, "") for column in columns)
        print(
            "| "
            + " | ".join(
                f"{cell:.3g}"
                if isinstance(cell, float) and cell < 100
                else f"{cell:.0f}"
                if isinstance(cell, float)
                else str(cell)
                for cell in cells
            )
            + " |",
            flush=True,
        )
