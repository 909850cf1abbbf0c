"""The GPU nodes of `kubeflux lab` and `kubeflux demo`."""

import math

from kubeflux.lab import builders
from kubeflux.lab.builders import Manifest

NODES_PER_RACK = 4
GPUS_PER_NODE = 8


def racks_by_node(count: int) -> dict[str, str]:
    """Neighbouring names are in different racks, so that no gang lands in one rack by luck."""
    racks = math.ceil(count / NODES_PER_RACK)
    return {f"gpu-{index}": f"rack-{index % racks}" for index in range(count)}


def gpu_nodes(count: int, numa_policy: str | None = None) -> list[Manifest]:
    """For the simulated kubelet."""
    places = racks_by_node(count).items()
    if numa_policy:
        return [
            builders.numa_node(
                name, rack=rack, cpu=64, memory_gib=512, gpus=GPUS_PER_NODE, policy=numa_policy
            )
            for name, rack in places
        ]
    return [
        builders.node(name, rack=rack, cpu=64, memory="512Gi", gpus=GPUS_PER_NODE) for name, rack in places
    ]
