"""Who used what and when, as a ConfigMap keeps it, and the sums that are read from it."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Meta, Struct

from kuberuntime import kinds
from kuberuntime.kinds import Json

VERSION = 1
FILE = "usage.json"
"""The key in the ConfigMap."""
HOUR = 3600.0
LONGEST_SILENCE = 900.0
"""While anything runs, the ledger is written at least this often."""
OTHERS = "(others)"
"""Stands for the namespaces, or teams, that a full ledger has no room to name."""

_Amount = Annotated[float, Meta(ge=0, le=1e30)]
_Moment = Annotated[float, Meta(ge=0, le=1e11)]
Amounts = tuple[_Amount, _Amount, _Amount]
"""GPUs, CPUs and GiB of memory; or so many seconds of each."""


class Account(NamedTuple):
    team: str
    """Empty for work with no team."""
    namespace: str


class StoredUsage(Struct, frozen=True):
    """Amounts are keyed by their account's place in `accounts`."""

    version: Annotated[int, Meta(ge=VERSION, le=VERSION)]
    through: _Moment
    """Everything before this moment is counted, and nothing after it."""
    accounts: list[Account]
    buckets: list[tuple[_Moment, _Moment, dict[int, Amounts]]]
    """Each has its start, its end and its resource-seconds. The oldest is first."""
    running: dict[int, Amounts]
    """At `through`."""
    past: dict[str, dict[str, _Amount]]
    """What each team has used beyond its quota, decayed to `through`: seconds of each resource, in its own unit."""

    def __post_init__(self) -> None:
        moments = [*(moment for start, end, _ in self.buckets for moment in (start, end)), self.through]
        if any(a > b for a, b in pairwise(moments)) or any(start == end for start, end, _ in self.buckets):
            raise ValueError("its buckets are out of order")
        for amounts in (self.running, *(used for _, _, used in self.buckets)):
            if not all(0 <= number < len(self.accounts) for number in amounts):
                raise ValueError("it counts for an account that it does not list")


class Used(Struct):
    team: str
    namespace: str
    gpu_hours: float = 0.0
    cpu_hours: float = 0.0
    memory_gib_hours: float = 0.0


def usage_key(history: str) -> str:
    """Of the ConfigMap, which stands beside that of the learned run times."""
    return f"{history.removesuffix('-history')}-usage"


def own_work_of(parent: str) -> str:
    """A name for a team without its children, which no Team can have."""
    return f"{parent}/own"


def read_usage(config_map: Json) -> StoredUsage | None:
    """None if it holds none. A ValueError names the ConfigMap, and says what is wrong."""
    if (text := (config_map.get("data") or {}).get(FILE)) is None:
        return None
    try:
        return msgspec.json.decode(text, type=StoredUsage)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"ConfigMap {kinds.metadata_of(config_map).key}: {FILE}: {error}") from None


def known_until(usage: StoredUsage, now: float) -> float:
    """What ran at the last write is taken to run still, unless the next write is overdue."""
    return usage.through if usage.running and now > usage.through + 2 * LONGEST_SILENCE else now


def used_between(usage: StoredUsage, start: float, end: float) -> list[Used]:
    """By team, then namespace. A bucket that is partly inside counts in proportion."""
    rows: dict[int, Used] = {}
    for hours, amounts in _overlaps(usage, start, end):
        for number, (gpus, cpus, memory) in amounts.items():
            row = rows.get(number) or rows.setdefault(number, Used(*usage.accounts[number]))
            row.gpu_hours += gpus * hours
            row.cpu_hours += cpus * hours
            row.memory_gib_hours += memory * hours
    return sorted(rows.values(), key=lambda row: (not row.team, row.team, row.namespace))


def gpu_hours_over_time(usage: StoredUsage, moments: Sequence[float]) -> dict[str, list[float]]:
    """Each team's, from each of the rising `moments` to the next."""
    series: dict[str, list[float]] = {}
    for step, (start, end) in enumerate(pairwise(moments)):
        for row in used_between(usage, start, end):
            series.setdefault(row.team, [0.0] * (len(moments) - 1))[step] += row.gpu_hours
    return series


def _overlaps(usage: StoredUsage, start: float, end: float) -> Iterator[tuple[float, Mapping[int, Amounts]]]:
    """Amounts, each with the factor that turns it into hours between `start` and `end`."""
    for its_start, its_end, used in usage.buckets:
        if (inside := min(end, its_end) - max(start, its_start)) > 0:
            yield inside / (its_end - its_start) / HOUR, used
    if (inside := end - max(start, usage.through)) > 0:
        yield inside / HOUR, usage.running
