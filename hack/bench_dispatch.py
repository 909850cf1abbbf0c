"""Dispatches Jobs over three real control planes, while the dispatcher is killed and then a worker is cut off."""

import argparse
import asyncio
import sys
import time
from collections import defaultdict
from statistics import median

import uvloop
from measuring import fresh_cluster

from kubeflux.lab import builders as b
from kuberuntime import kinds

CONTROLLERS = ("job", "garbagecollector")


async def main(count: int, kills: int) -> int:
    async with (
        fresh_cluster() as manager,
        fresh_cluster(*CONTROLLERS) as east,
        fresh_cluster(*CONTROLLERS) as west,
    ):
        workers, created, first_bind, runs = {"east": east, "west": west}, {}, {}, defaultdict(set)
        jobs = manager.cache.store(kinds.JOB)

        def note(old: dict | None, new: dict | None) -> None:
            for owner in (
                new["metadata"].get("ownerReferences", ()) if new and new["spec"].get("nodeName") else ()
            ):
                first_bind.setdefault(owner["name"], time.monotonic())
                runs[owner["name"]].add(owner["uid"])

        def dispatch() -> None:
            flags = [f"--worker={name}={worker.kubeconfig}" for name, worker in workers.items()]
            manager.spawn("dispatch", "--kubeconfig", manager.kubeconfig, *flags, "--worker-lost-timeout=5s")

        async def submit(name: str, runtime: str = "1s") -> None:
            created[name] = time.monotonic()
            await manager.create(
                b.job(
                    name,
                    2,
                    gpus=4,
                    annotations={b.RUNTIME: runtime},
                    spec={"managedBy": "kubeflux.io/dispatch"},
                )
            )

        async def finish() -> None:
            await manager.eventually(
                lambda: sum(bool(job.status.completion_time) for job in jobs.values()) == len(created),
                "all complete",
                300,
            )

        async def nothing_left() -> bool:
            return not any([await worker.client.list(kinds.JOB) for worker in workers.values()])

        for worker in workers.values():
            await worker.create(b.nodes(20, gpus=8))
            worker.pods.subscribe(note)
            worker.start_kubelet()
            worker.start_scheduler()
        dispatch()
        for number in range(11):
            await submit(f"idle{number}")
            await manager.eventually(lambda: created.keys() <= first_bind.keys())
        print(
            f"creation to first bind: median {median(first_bind[n] - created[n] for n in list(created)[1:]):.2f} s"
        )
        for number in range(count):
            await submit(f"j{number}")
            await asyncio.sleep(0.25)
            if number % (count // kills) == count // kills - 1:
                dispatch()
        await finish()
        await manager.eventually(nothing_left)
        twice = sum(len(each) > 1 for each in runs.values())
        print(
            f"{count} Jobs through {kills} kills: all complete, {twice} ran twice, nothing is left on a worker"
        )
        for number in range(30):
            await submit(f"cut{number}", "5s")
        await manager.eventually(lambda: created.keys() <= first_bind.keys())
        east.plane.processes["apiserver"].freeze()
        await finish()
        east.plane.processes["apiserver"].thaw()
        await manager.eventually(nothing_left)
        print(
            f"with a worker cut off: all complete, {sum(len(runs[f'cut{n}']) > 1 for n in range(30))} of 30 elsewhere"
        )
        return twice


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=200)
    parser.add_argument("--kills", type=int, default=10)
    options = parser.parse_args()
    sys.exit(bool(uvloop.run(main(options.jobs, options.kills))))
