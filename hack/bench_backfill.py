"""Plays a seeded workload through the real queue and matcher on a simulated clock, under three policies."""

import argparse
import asyncio
import random
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from statistics import mean

from measuring import print_table
from msgspec.structs import replace

from kubeflux.lab import builders as b
from kubeflux.shim.cache import GangInfo
from kubeflux.shim.reports import Report
from kubeflux.sim.clock import now, simulate
from kubeflux.sim.cluster import SimCluster
from kuberuntime import kinds

NODES = 512


@dataclass
class Job:
    name: str
    nodes: int
    runtime: int
    estimate: int
    arrival: float
    start: float | None = None
    told: float | None = None
    """The first start that it was given with room reserved."""


@dataclass
class FirstTold:
    """A `Publisher` in place of the writes to pods, which would take most of the run."""

    jobs: dict[str, Job]

    def publish(self, info: GangInfo, report: Report | None, news: bool) -> None:
        if report and report.reserved and self.jobs[info.id.name].told is None:
            self.jobs[info.id.name].told = report.start


def workload(count: int, slack: float) -> list[Job]:
    """Sizes are powers of two, the small ones likelier. Work arrives as fast as the cluster could do it."""
    rng, errors = random.Random(0), random.Random(1)
    sizes = rng.choices([2**power for power in range(9)], [0.7**power for power in range(9)], k=count)
    runtimes = [int(600 * 24 ** rng.random()) for _ in sizes]  # ten minutes to four hours
    span = sum(size * runtime for size, runtime in zip(sizes, runtimes, strict=True)) / NODES
    arrivals = sorted(rng.uniform(0, span) for _ in sizes)
    rows = enumerate(zip(sizes, runtimes, arrivals, strict=True))
    return [
        Job(f"j{i:05}", size, run, int(run * errors.uniform(1, slack)), at) for i, (size, run, at) in rows
    ]


async def play(policy: str, jobs: list[Job]) -> float:
    """Returns when the run began. Under strict FIFO a job is shown to the scheduler once the last has started."""
    by_name = {job.name: job for job in jobs}
    sim = SimCluster({"backfill": {"enabled": policy == "backfill", "estimates": 0}}, FirstTold(by_name))
    server, loop = sim.server, asyncio.get_running_loop()
    bound, started, template = Counter(), asyncio.Event(), b.typed(b.pod("p", gpus=8))

    def end(job: Job) -> None:
        sim.remove(*(f"{job.name}-{i}" for i in range(job.nodes)))
        server.remove(kinds.POD_GROUP, f"default/{job.name}")

    def on_bind(pod: object) -> None:
        job = by_name[pod.metadata.labels[b.GROUP_LABEL]]
        bound[job.name] += 1
        if bound[job.name] == job.nodes:
            job.start = now()
            loop.call_later(job.runtime, end, job)
            started.set()

    async def until_started(job: Job) -> None:
        while job.start is None:
            started.clear()
            await started.wait()

    server.on_bind = on_bind
    server.create(b.nodes(NODES, gpus=8))
    sim.start()
    began = now()
    for job in jobs:
        await asyncio.sleep(max(began + job.arrival - now(), 0))
        server.create(b.pod_group(job.name, job.nodes, annotations={b.EXPECTED_RUNTIME: f"{job.estimate}s"}))
        for i in range(job.nodes):
            meta = replace(template.metadata, name=f"{job.name}-{i}", labels={b.GROUP_LABEL: job.name})
            server.add(kinds.POD, replace(template, metadata=meta))
        if policy == "strict FIFO":
            await until_started(job)
    for job in jobs:
        await until_started(job)
    await sim.settle()
    return began


def measure(policy: str, slack: float, count: int) -> dict[str, object]:
    jobs = workload(count, slack)
    began = simulate(play(policy, jobs))
    span = jobs[-1].arrival  # utilisation is taken while work is on offer
    busy = sum(
        job.nodes * max(min(job.start - began + job.runtime, span) - (job.start - began), 0) for job in jobs
    )
    waits = [(job.nodes, (job.start - began - job.arrival) / 3600) for job in jobs]
    row = {"policy": policy, "estimates": "exact" if slack == 1 else f"up to {slack:g} times too long"}
    row |= {"utilisation, %": 100 * busy / (NODES * span), "mean wait, h": mean(wait for _, wait in waits)}
    row["worst wait of 256 nodes, h"] = max(wait for nodes, wait in waits if nodes == 256)
    if told := [job.start - job.told for job in jobs if job.told is not None]:
        row["reserved gangs over 1 s late"] = f"{sum(late > 1 for late in told)} of {len(told)}"
    return row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=5000)
    runs = [
        ("backfill", 1),
        ("backfill", 3),
        ("first-fit", 1),
        ("strict FIFO", 1),
    ]  # the last two ignore estimates
    with ProcessPoolExecutor() as pool:
        print_table(list(pool.map(measure, *zip(*runs, strict=True), [parser.parse_args().jobs] * len(runs))))
