"""What a run of the fault simulation is made of: its workload, and when which faults strike."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from kuberuntime import kinds
from kuberuntime.keys import SELECTED_NODE
from tests.support.sim.hardware import Cards, Claims, Counted, Extended, Numa, Volumes
from tests.support.sim.network import Fate


@dataclass(frozen=True)
class Workload:
    """Each gang draws from the tuples."""

    hardware: type = Counted
    share_of_jobs: float = 0
    share_refused: float = 0.2
    """Of gangs, those of which one pod cannot be bound."""
    gangs: int = 7
    sizes: tuple = (1, 2, 3, 4)
    gpus: tuple = (1, 2, 2, 3)
    priorities: tuple = (0, 0, 0, 5)
    newest_first: bool = False
    """Each gang outranks those before it."""
    run_times: tuple = (0.05, 3, 10, 1000)


STORMS = (
    Workload(Counted),
    Workload(Claims, 0.4),
    Workload(Counted, 0.4),
    Workload(Numa, 0.4),
    Workload(Claims, 0.4),
    Workload(Volumes),
    Workload(Cards, 0.4),
    Workload(Extended, 0.4),
)
"""Runs with every kind of fault, at random moments. The seeds take these in turn."""

FLOODED = tuple(
    replace(each, share_refused=0, sizes=(1, 1, 2), run_times=(1000,), priorities=(0,), gangs=10)
    for each in STORMS
    if each.hardware is not Volumes
)
"""Small gangs that keep the cluster full. Pods with volumes form no crowd."""


@dataclass(frozen=True)
class Stress:
    """A run with only the faults that provoke one hazard, aimed by what the shim sends and not by the time."""

    workload: Workload
    moment: Callable = lambda *request: False
    fate: Fate | None = None
    """Of the requests of that moment."""
    faults: tuple = ()
    """Methods of the run, each called with the request."""
    after: float = 0.01
    lagging: str | None = None


# Moments


def binding(verb, *arguments):
    return verb == "post" and arguments[0] is not kinds.EVENT


def matching(verb, *arguments):
    return verb == "match" and bool(arguments[0].attempts)


def taking_room(verb, *arguments):
    """Of a device or a volume."""
    change = arguments[2] if verb == "patch" else {}
    return bool(
        change.get("status", {}).get("allocation")
        or "claimRef" in change.get("spec", {})
        or SELECTED_NODE in change.get("metadata", {}).get("annotations", {})
    )


def marking(verb, *arguments):
    return verb == "patch" and "labels" in arguments[2].get("metadata", {})


def reporting(verb, *arguments):
    is_pod = verb == "patch" and arguments[0].kind == "Pod"
    return is_pod and "status" in arguments[2] and not marking(verb, *arguments)
