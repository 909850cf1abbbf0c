"""Packs Alibaba's openb trace onto its nodes, with GPUs as shareable DRA devices, and tells how much was allocated.

The protocol is that of Weng et al., "Beware of Fragmentation", USENIX ATC '23: shuffle the pods, add copies until
they ask for 130 % of the GPUs, place them one at a time, and drop those that do not fit.
"""

import argparse
import csv
import gzip
import random
import time
from pathlib import Path
from statistics import mean
from typing import NamedTuple

from measuring import print_table

from kubeflux.lab import builders as b
from kuberuntime.cache import StaticCache
from sidecar.api import wire
from sidecar.api.ids import GangId, HoldKey
from sidecar.api.settings import Settings
from sidecar.engine import Engine

LOAD = 1.3
WHOLE_GPU = 1000


class Row(NamedTuple):
    """A node, or a pod."""

    cpu_milli: int
    memory_mib: int
    gpus: int
    of_each: int = WHOLE_GPU

    @property
    def gpu_milli(self) -> int:
        return self.gpus * self.of_each


def read(folder: Path, stem: str, *columns: str) -> list[Row]:
    path = next((each for each in (folder / f"{stem}.csv", folder / f"{stem}.csv.gz") if each.exists()), None)
    if path is None:
        raise SystemExit(f"{folder} has no {stem}.csv or {stem}.csv.gz")
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
        return [Row(*(int(row[name]) for name in columns)) for row in csv.DictReader(file)]


def arrivals(pods: list[Row], capacity: int, seed: int) -> list[Row]:
    rng = random.Random(seed)
    order, asked = rng.sample(pods, len(pods)), sum(pod.gpu_milli for pod in pods)
    while (asked := asked + (copy := rng.choice(pods)).gpu_milli) <= LOAD * capacity:
        order.append(copy)
    return order


def cluster(nodes: list[Row], pods: list[Row]) -> Engine:
    cache = StaticCache()
    engine = Engine(cache, Settings())
    shareable = {"allowMultipleAllocations": True, "capacity": {"compute": {"value": WHOLE_GPU}}}
    cache.put(b.typed(b.device_class()))
    for number, node in enumerate(nodes):
        name = f"n{number}"
        cache.put(b.typed(b.node(name, cpu=f"{node.cpu_milli}m", memory=f"{node.memory_mib}Mi")))
        cache.put(
            b.typed(b.resource_slice(name, [b.device(f"gpu-{i}") | shareable for i in range(node.gpus)]))
        )
    for gpus, of_each in {(pod.gpus, pod.of_each) for pod in pods if pod.gpus}:
        request = b.device_request(count=gpus)
        request["exactly"]["capacity"] = {"requests": {"compute": of_each}}
        cache.put(b.typed(b.resource_claim_template(f"{gpus}-of-{of_each}", request)))
    return engine


def place(engine: Engine, name: str, pod: Row) -> bool:
    shape = wire.Shape("default", {"cpu": pod.cpu_milli, "memory": pod.memory_mib << 20})
    member = wire.Member(name, name, claim_templates=[f"{pod.gpus}-of-{pod.of_each}"] if pod.gpus else [])
    attempt = wire.Attempt(
        HoldKey.parse(name), GangId("Pod", "default", name), [shape], wire.Part(1, 0, [member])
    )
    return isinstance(engine.allocator.allocate(attempt, "benchmark"), wire.Placed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder", type=Path, help="with the trace's list of GPU nodes and its default list of pods"
    )
    parser.add_argument("--seeds", type=int, nargs="+", default=range(1, 11))
    options = parser.parse_args()
    nodes = read(options.folder, "openb_node_list_gpu_node", "cpu_milli", "memory_mib", "gpu")
    pods = read(options.folder, "openb_pod_list_default", "cpu_milli", "memory_mib", "num_gpu", "gpu_milli")
    capacity, rows, figures = sum(node.gpu_milli for node in nodes), [], []
    for seed in options.seeds:
        engine, order = cluster(nodes, pods), arrivals(pods, capacity, seed)
        began = time.process_time()
        placed = [pod for number, pod in enumerate(order) if place(engine, f"p{number}", pod)]
        each = (time.process_time() - began) / len(order)
        figures.append(100 * sum(pod.gpu_milli for pod in placed) / capacity)
        row = {"seed": seed, "pods": len(order), "placed": len(placed), "allocated, %": f"{figures[-1]:.2f}"}
        rows.append(row | {"CPU for each pod, ms": each * 1000})
    print_table(rows)
    print(f"\nMean: {mean(figures):.2f} % of {capacity // WHOLE_GPU} GPUs")


if __name__ == "__main__":
    main()
