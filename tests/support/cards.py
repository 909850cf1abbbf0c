"""GPUs of 80Gi that can be shared or partitioned, and what it means to overfill one."""

from collections import Counter

from kubeflux.lab import builders as b
from kuberuntime.quantity import exact

PLACEMENTS = [(4, 0), (2, 0), (2, 2), (1, 0), (1, 1), (1, 2), (1, 3)]
"""Of each partition: how many quarters it has, and its first."""


def shareable_gpu(name, **policy):
    memory = {"value": "80Gi"} | ({"requestPolicy": policy} if policy else {})
    return b.device(name, quarters=0) | {"allowMultipleAllocations": True, "capacity": {"memory": memory}}


def _counters(quarters, first):
    slices = {f"quarter-{each}": {"value": "1"} for each in range(first, first + quarters)}
    return {"memory": {"value": f"{20 * quarters}Gi"}, **slices}


def pool(node, shareable=0, partitioned=0, apart=False, **policy):
    """A node's slices. With `apart`, counters have a slice of their own, as they must from Kubernetes 1.35."""
    devices = [shareable_gpu(f"gpu-{index}", **policy) for index in range(shareable)]
    sets = [{"name": f"mig-{index}", "counters": _counters(4, 0)} for index in range(partitioned)]
    for name in (each["name"] for each in sets):
        for quarters, first in PLACEMENTS:
            consumes = [{"counterSet": name, "counters": _counters(quarters, first)}]
            devices.append(
                b.device(f"{name}-{quarters}-{first}", quarters=quarters) | {"consumesCounters": consumes}
            )
    slices = [b.resource_slice(node, devices), *([b.resource_slice(node, [])] if apart else [])]
    if sets:
        slices[-1]["spec"]["sharedCounters"] = sets
    for index, each in enumerate(slices):
        each["metadata"]["name"], each["spec"]["pool"]["resourceSliceCount"] = f"{node}-{index}", len(slices)
    return slices


def partition(quarters, name="gpu", count=1):
    return b.device_request(
        name, count=count, selectors=[f"device.attributes['{b.DRIVER}'].quarters == {quarters}"]
    )


def share(gib, name="gpu", count=1):
    request = b.device_request(name, count=count)
    request["exactly"]["capacity"] = {"requests": {"memory": f"{gib}Gi"}}
    return request


def overfilled(slices, claims):
    """Every counter, capacity or whole device of which the claims hold more than there is."""
    left, devices = Counter(), {}
    for spec in (each.spec for each in slices):
        for counters in spec.shared_counters:
            for name, counter in counters.counters.items():
                left[spec.pool.name, counters.name, name] = exact(counter.value)
        for device in spec.devices:
            devices[spec.pool.name, device.name], left[spec.pool.name, device.name] = device, 1
            for name, capacity in device.capacity.items():
                left[spec.pool.name, device.name, name] = exact(capacity.value)
    results = [
        each
        for claim in claims
        if claim.status.allocation
        for each in claim.status.allocation.devices.results
    ]
    for each in results:
        left[each.pool, each.device] -= each.share_id is None
        for name, amount in each.consumed_capacity.items():
            left[each.pool, each.device, name] -= exact(amount)
    for pool_name, device in {(each.pool, each.device) for each in results}:
        for consumed in devices[pool_name, device].consumes_counters:
            for name, counter in consumed.counters.items():
                left[pool_name, consumed.counter_set, name] -= exact(counter.value)
    return ["/".join(key) for key, amount in left.items() if amount < 0]
