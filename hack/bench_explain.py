"""`explain` of the last waiting gang on full nodes: asking the scheduler, beside a dry run. On a real control plane."""

import argparse
import asyncio
import subprocess
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from statistics import median

import uvloop
from measuring import fresh_cluster, print_table, start_both

from kubeflux.answers.dry_run import DryRun
from kubeflux.answers.live import LiveScheduler
from kubeflux.cli.source import Source
from kubeflux.lab import builders as b
from kubeflux.lab.cluster import scheduling_condition
from kubeflux.lab.processes import KUBEFLUX
from sidecar.rpc.access import Access


async def seconds(work: Callable[[], Awaitable[object]]) -> float:
    spans = []
    for _ in range(5):
        began = time.monotonic()
        await work()
        spans.append(time.monotonic() - began)
    return median(spans)


async def main(nodes: int, gangs: int) -> None:
    last = f"blocked{gangs - 1:06}"

    async def ask() -> None:
        async with aclosing(LiveScheduler(cluster.address, Access())) as live:
            found = await live.explain("default", last)
        assert found.waiting and found.waiting.position == gangs, found

    async def replay() -> None:
        snapshot = await Source(cluster.kubeconfig, None).read()
        await DryRun(snapshot.cache(), snapshot.config, snapshot.taken).explain("default", last)

    async def command(*flags: object) -> None:
        argv = [*KUBEFLUX, "explain", last, *map(str, flags)]
        await asyncio.to_thread(subprocess.run, argv, check=True, capture_output=True)

    async with fresh_cluster() as cluster:
        await cluster.create(b.nodes(nodes, gpus=8))
        await cluster.create(
            b.pod(f"full{i}", gpus=8, nodeName=f"n{i}", activeDeadlineSeconds=9000) for i in range(nodes)
        )
        for numbers in (range(gangs - 1), [gangs - 1]):
            await cluster.create(
                b.pod(f"blocked{i:06}", gpus=1 + i % 8, activeDeadlineSeconds=600 + i) for i in numbers
            )
        start_both(cluster)
        await cluster.eventually(
            lambda: all(map(scheduling_condition, cluster.named("blocked").values())),
            "all say why they wait",
            600,
        )
        ways = {
            "the scheduler": (ask, ("--sidecar", cluster.address)),
            "a dry run": (replay, ("--kubeconfig", cluster.kubeconfig)),
        }
        print_table(
            [
                {
                    "asking": name,
                    "from connecting, s": await seconds(work),
                    "the whole command, s": await seconds(lambda flags=flags: command(*flags)),
                }
                for name, (work, flags) in ways.items()
            ]
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--gangs", type=int, default=5000)
    uvloop.run(main(**vars(parser.parse_args())))
