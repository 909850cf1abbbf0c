"""The simulated GPU nodes of `kubeflux lab` and `kubeflux demo`."""

import math

from kubeflux.lab import builders
from kubeflux.lab.builders import Manifest

NODES_PER_RACK = 4
GPUS_PER_NODE = 8


def gpu_nodes(count: int, numa_policy: str | None = None) -> list[Manifest]:
    """Neighbouring names are in different racks, so that no gang lands in one rack by luck."""
    racks = math.ceil(count / NODES_PER_RACK)
    places = [(f"gpu-{index}", f"rack-{index % racks}") for index in range(count)]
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
