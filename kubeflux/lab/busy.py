"""Fills a lab with teams, a window, and work that runs and waits, so that there is something to see."""

import time
from collections.abc import Iterator

from kubeflux.lab import builders as b
from kubeflux.lab.builders import Manifest
from kubeflux.lab.cluster import Cluster, scheduling_condition
from kubeflux.lab.fleet import GPUS_PER_NODE

_NODES_PER_ROUND = 8  # the work below is for so many, and is repeated on more
_MOST_ROUNDS = 32
_RUNNING_PODS = 20  # in one round
_HOUR = 3600


async def fill(cluster: Cluster, nodes: int, scheduled: bool) -> None:
    """What should run is placed first, or the order between teams would choose what waits."""
    rounds = min(max(nodes // _NODES_PER_ROUND, 1), _MOST_ROUNDS)
    suffixes = [f"-{number}" if number else "" for number in range(rounds)]
    await cluster.create(_site(min(nodes, rounds * _NODES_PER_ROUND) * GPUS_PER_NODE, time.time()))
    await cluster.create(*map(_running, suffixes))

    def all_tried() -> bool:
        cluster.check_processes()
        return sum(bool(scheduling_condition(pod)) for pod in cluster.pods.values()) >= rounds * _RUNNING_PODS

    if scheduled:
        await cluster.eventually(all_tried, "the first jobs have had their turn", within=60 + 10 * rounds)
    await cluster.create(*map(_waiting, suffixes), _stuck())


def _site(gpus: int, now: float) -> Iterator[Manifest]:
    """`vision` will borrow what `serving` leaves idle."""
    yield from map(b.namespace, ("vision", "speech", "serving"))
    yield b.team("research", namespaces=[], quota={b.GPU: gpus * 5 // 8})
    yield b.team("vision", parent="research", namespaces=["vision"], quota={b.GPU: gpus * 3 // 8})
    yield b.team("speech", parent="research", namespaces=["speech"], quota={b.GPU: gpus * 2 // 8})
    yield b.team("serving", namespaces=["serving"], quota={b.GPU: gpus * 3 // 8})
    yield b.node_reservation("firmware", now + 16 * _HOUR, now + 18 * _HOUR, {b.RACK: "rack-0"})


def _running(suffix: str) -> Iterator[Manifest]:
    """No pod has more GPUs than a NUMA zone, so the same work fits under every policy."""
    yield b.job(f"detector{suffix}", 6, namespace="vision", gpus=4, asks=_asks("3h", in_one_rack=True))
    yield b.job(f"sweep{suffix}", 4, namespace="vision", gpus=1, asks=_asks("25m"))
    yield b.job(f"recognizer{suffix}", 4, namespace="speech", gpus=4, asks=_asks("6h"))
    yield _service("Deployment", f"inference{suffix}", 3, gpus=2)
    yield _service("StatefulSet", f"embeddings{suffix}", 1, gpus=1)
    yield from b.gang(f"segmenter{suffix}", 2, namespace="vision", gpus=4, asks=_asks("50m"))


def _waiting(suffix: str) -> Iterator[Manifest]:
    yield b.job(f"diffusion{suffix}", 6, namespace="vision", gpus=4, asks=_asks("8h", in_one_rack=True))
    yield b.job(f"synthesizer{suffix}", 4, namespace="speech", gpus=4, asks=_asks("4h"))
    yield b.job(f"finetune{suffix}", 2, namespace="speech", gpus=4, asks=_asks("90m"))
    yield b.job(f"pretrain{suffix}", 10, namespace="speech", gpus=4, asks=_asks("12h"))
    yield from b.gang(f"augment{suffix}", 3, namespace="vision", gpus=4, asks=_asks("2h"))


def _stuck() -> Iterator[Manifest]:
    """One fits no node, and one lacks a member."""
    yield b.pod("notebook", namespace="vision", gpus=2 * GPUS_PER_NODE, annotations=_asks("8h"))
    yield from b.gang("aligner", 2, minimum=3, namespace="speech", gpus=1, asks=_asks("1h"))


def _asks(runtime: str, in_one_rack: bool = False) -> dict[str, str]:
    return {b.EXPECTED_RUNTIME: runtime} | ({b.REQUIRED_TOPOLOGY: b.RACK} if in_one_rack else {})


def _service(kind: str, name: str, replicas: int, gpus: int) -> Manifest:
    labels = {"app": name}
    template = {
        "metadata": {"labels": labels},
        "spec": b.pod(name, gpus=gpus, restartPolicy="Always")["spec"],
    }
    spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
    return b.manifest("apps/v1", kind, name, "serving", spec=spec)
