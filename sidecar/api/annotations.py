"""Every `kubeflux.io/` key, and how to read the annotations that both the shim and the sidecar read."""

import re
from collections.abc import Mapping
from typing import Annotated

import msgspec

# What users write
EXPECTED_RUNTIME = "kubeflux.io/expected-runtime"
OPT_OUT = "kubeflux.io/gang"
REQUIRED_TOPOLOGY = "kubeflux.io/required-topology"
PREFERRED_TOPOLOGY = "kubeflux.io/preferred-topology"
SLICE_TOPOLOGY = "kubeflux.io/slice-topology"
KEEP_ROOM_FOR = "kubeflux.io/keep-room-for"
REQUEUE_AFTER = "kubeflux.io/requeue-after"
TEAM = "kubeflux.io/team"  # a label
GRAPH_KEY = "graph.kubeflux.io/"  # and a type of the --topology graph, as a topology key
FIT_CHECK = "kubeflux.io/fit"  # the controllerName of our AdmissionCheck
CONFIG = "kubeflux.io/config"  # a label on the installed ConfigMap
INSTALLED_TOPOLOGY = "kubeflux.io/topology"  # an annotation on it: CONFIGMAP/KEY, in its namespace

# What we write on pods
PLACEMENT = "kubeflux.io/placement"
ESTIMATED_START = "kubeflux.io/estimated-start"
LATEST_START = "kubeflux.io/latest-start"
WAITING = "kubeflux.io/waiting"
HOLD = "kubeflux.io/hold"  # a label
COLLECTED = "kubeflux.io/collected"
DISRUPTED_BY = "kubeflux.io/disrupted-by"  # a label, so that marked pods can be watched without watching all
DISRUPTION = "kubeflux.io/disruption"
PLANNED = "kubeflux.io/planned"
FENCE = "kubeflux.io/fence"  # on claims and volumes too

# On a NodeResourceTopology
HELD = "kubeflux.io/held"
PUBLISHED = "kubeflux.io/published"

# On dispatched jobs
DISPATCH = "kubeflux.io/dispatch"  # the original's managedBy, finalizer and state
ORIGIN = "kubeflux.io/origin"  # a label on every copy
COPY_OF = "kubeflux.io/copy-of"
STARTS_WITH = "kubeflux.io/starts-with"  # on a copy that waits with its counts at zero
ANSWER = "kubeflux.io/offer-answer"  # from the worker's scheduler
COULD_PREEMPT = "kubeflux.io/could-preempt"  # from the worker's scheduler: preemption would make room
MAY_PREEMPT = "kubeflux.io/may-preempt"  # from the dispatcher, to one worker at a time

POD_GROUP = "scheduling.x-k8s.io/pod-group"

LONGEST = 3650 * 86400
"""A deadline beyond this is none. It keeps every planned time within the calendar."""

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_TERM = r"(\d{1,9}(?:\.\d{1,9})?)([smhd])"


def parse_duration(text: str) -> float:
    """Seconds, from "90m" or "1d12h"."""
    if not re.fullmatch(f"(?:{_TERM}){{1,4}}", text.strip(), re.ASCII):
        raise ValueError(f"{text[:40]!r} is not a duration such as 90s, 45m, 2h30m or 1d")
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_TERM, text))
    if seconds > LONGEST:
        raise ValueError(f"{text!r} is longer than the limit of {LONGEST // _SECONDS['d']}d")
    return seconds


def duration_in(annotations: Mapping[str, str], key: str) -> float | None:
    """A ValueError names the key."""
    try:
        return parse_duration(annotations[key]) if key in annotations else None
    except ValueError as error:
        raise ValueError(f"{key}: {error}") from None


def expected_runtime(annotations: Mapping[str, str]) -> float | None:
    """None also for text that is no duration: the pod may be another scheduler's, and running."""
    try:
        return duration_in(annotations, EXPECTED_RUNTIME)
    except ValueError:
        return None


class Placement(msgspec.Struct, omit_defaults=True, gc=False):
    """What must outlive both processes. It rides on the Binding, so a bound pod always has it."""

    v: int
    attempt: str
    at: Annotated[float, msgspec.Meta(ge=0, le=2**33)]
    """When the gang began to bind."""
    runtime: Annotated[float, msgspec.Meta(gt=0, le=LONGEST)] | None = None
    zones: dict[str, dict[str, int]] = {}
    peers: list[str] = []
    """The uids of its four nearest neighbours in a ring of the pods that make up the gang's minimum.

    While some of those pods are bound and others not, a bound one names an unbound one. That tells a gang
    that never reached its minimum from one that has lost members since, with no further write.
    """
    gang: tuple[str, str] | None = None
    """The kind and name of an operator's gang, which the pod alone does not show."""
    borrowed: bool = False
    """It went ahead of a gang that had a reservation, on a stated run time."""
    team: str = ""
    """The Team that its gang chose, which the pod alone may not show."""


VERSION = 1
_decode = msgspec.json.Decoder(Placement).decode


def read_placement(annotations: Mapping[str, str]) -> Placement | None:
    """None also for text that is not ours. Later versions only add fields, so they are read too."""
    try:
        return _decode(annotations[PLACEMENT]) if PLACEMENT in annotations else None
    except (msgspec.DecodeError, RecursionError):
        return None
