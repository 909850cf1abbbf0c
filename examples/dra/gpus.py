"""Three made-up GPUs of 80 GiB, one for each way in which drivers offer a card."""

DRIVER = "gpu.example.com"
MEMORY_GIB = 80
QUARTERS = 4


def resource_slices(node: str, node_uid: str) -> list[dict]:
    """The node's pool. This is the layout of Kubernetes 1.34; later ones want counters in a slice apart."""
    contents = {
        "plain": {"devices": [_device("gpu-0", "whole", MEMORY_GIB), _shareable("gpu-2")]},
        "partitioned": _partitioned("gpu-1"),
    }
    pool = {"name": node, "generation": 1, "resourceSliceCount": len(contents)}
    owner = {"apiVersion": "v1", "kind": "Node", "name": node, "uid": node_uid}
    return [
        {
            "apiVersion": "resource.k8s.io/v1",
            "kind": "ResourceSlice",
            "metadata": {"name": f"{node}-{DRIVER}-{name}", "ownerReferences": [owner]},
            "spec": {"driver": DRIVER, "nodeName": node, "pool": pool, **content},
        }
        for name, content in contents.items()
    ]


def _device(name: str, kind: str, memory_gib: int) -> dict:
    return {
        "name": name,
        "attributes": {"kind": {"string": kind}, "card": {"int": int(name.split("-")[1])}},
        "capacity": {"memory": {"value": f"{memory_gib}Gi"}},
    }


def _shareable(name: str) -> dict:
    """Claims take its memory in steps of 10 GiB, and all of it if they name no amount."""
    device = _device(name, "shareable", MEMORY_GIB)
    policy = {"default": f"{MEMORY_GIB}Gi", "validRange": {"min": "10Gi", "step": "10Gi"}}
    device["capacity"]["memory"]["requestPolicy"] = policy
    return device | {"allowMultipleAllocations": True}


def _partitioned(card: str) -> dict:
    """The card, its halves and its quarters are all devices. A counter for each quarter keeps them apart."""

    def counters(quarters: range) -> dict:
        return {f"quarter-{quarter}": {"value": "1"} for quarter in quarters}

    devices = []
    for kind, size in (("quarter", 1), ("half", 2), ("whole", QUARTERS)):
        for index, first in enumerate(range(0, QUARTERS, size)):
            name = card if kind == "whole" else f"{card}-{kind}-{index}"
            uses = {"counterSet": card, "counters": counters(range(first, first + size))}
            devices.append(_device(name, kind, MEMORY_GIB * size // QUARTERS) | {"consumesCounters": [uses]})
    return {"sharedCounters": [{"name": card, "counters": counters(range(QUARTERS))}], "devices": devices}
