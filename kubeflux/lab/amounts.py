"""What a pod takes from its node, in thousandths of each resource.

This repeats the scheduler's arithmetic on purpose: the lab judges the scheduler, so the two share no code.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction
from functools import lru_cache

from kubeflux.lab.builders import Amount, Manifest

UNIT = 1000
_QUANTITY = re.compile(r"([+-]?[\d.]+(?:[eE][+-]?\d{1,3})?)([KMGTPE]i|[numkMGTPE]?)")
_SUFFIXES = {
    **{suffix: Fraction(1000) ** power for power, suffix in enumerate(["n", "u", "m", "", *"kMGTPE"], -3)},
    **{f"{prefix}i": Fraction(1024) ** power for power, prefix in enumerate("KMGTPE", 1)},
}


@lru_cache(maxsize=1024)
def thousandths(quantity: Amount) -> int:
    if not (parts := _QUANTITY.fullmatch(str(quantity))):
        raise ValueError(f"{quantity!r} is not a quantity")
    return math.ceil(Fraction(parts[1]) * _SUFFIXES[parts[2]] * UNIT)


def parse(quantities: Mapping[str, Amount] | None) -> Counter[str]:
    return Counter({resource: thousandths(quantity) for resource, quantity in (quantities or {}).items()})


def requests(container: Manifest) -> Counter[str]:
    return parse(container.get("resources", {}).get("requests"))


def is_sidecar(init_container: Manifest) -> bool:
    return init_container.get("restartPolicy") == "Always"


def lasting_containers(spec: Manifest) -> Iterable[Manifest]:
    return [*filter(is_sidecar, spec.get("initContainers", ())), *spec["containers"]]


def peak(spec: Manifest, asks: Callable[[Manifest], Counter[str]] = requests) -> Counter[str]:
    """Play the pod's start, container by container, and keep the most that is ever in use at once."""
    highest: Counter[str] = Counter()
    running: Counter[str] = Counter()
    for container in spec.get("initContainers", ()):
        if is_sidecar(container):
            running += asks(container)
        else:
            highest |= running + asks(container)
    for container in spec["containers"]:
        running += asks(container)
    return highest | running


def demand(pod: Manifest) -> Counter[str]:
    spec = pod["spec"]
    total = peak(spec)
    for resource, amount in requests(spec).items():  # pod-level requests replace the containers'
        total[resource] = amount
    for served in pod.get("status", {}).get("extendedResourceClaimStatus", {}).get("requestMappings", ()):
        del total[served["resourceName"]]  # by a DRA driver, not from the node's allocatable
    return total + parse(spec.get("overhead")) + Counter(pods=UNIT)


def is_finished(pod: Manifest) -> bool:
    return pod.get("status", {}).get("phase") in ("Succeeded", "Failed")
