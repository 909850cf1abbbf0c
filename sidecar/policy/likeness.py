"""Which runs are alike: the keys that a run is filed under, and that a guess looks through, nearest first."""

import re
from collections.abc import Mapping
from functools import lru_cache

from msgspec import Struct

from sidecar.api.annotations import TEAM

EVERYONE = "everyone"
_LONGEST_PART = 63  # of a key, which bounds the stored history
_GENERATED = re.compile(
    r"""(?:^|[-.])(
        [0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}       # a UUID
      | \d+(t\d+z?)?                                    # a counter, a date, a CronJob's minute
      | [bcdfghjklmnpqrstvwxz2456789]{5,10}             # generateName's alphabet, and a template's hash
      | (?=[a-f]*\d)[0-9a-f]{6,}                        # a commit or a digest
    )$""",
    re.VERBOSE,
)


class Likeness(Struct, frozen=True, gc=False):
    namespace: str
    team: str
    workload: str
    size: str
    limit: float | None

    def nearest_first(self) -> list[str]:
        """Its keys. With a limit, only runs that stated the same are alike."""
        team = self.team and f"team/{self.team}"
        named, owner = f"name/{self.namespace}/{self.workload}", f"namespace/{self.namespace}"
        wider = [team, owner] if team else [owner]
        keys = [f"{named} {self.size}", named] if self.workload else []
        keys += [f"{owner}/{self.team} {self.size}", *wider]
        return [f"{key} within {self.limit:.0f}" for key in keys] if self.limit else [*keys, EVERYONE]


def is_one_workload(key: str) -> bool:
    return key.startswith("name/")


def team_of(labels: Mapping[str, str], team: str = "") -> str:
    """The label tells runs apart even in a cluster that has no Team."""
    return (team or labels.get(TEAM, ""))[:_LONGEST_PART]


@lru_cache(4096)
def workload_of(name: str) -> str:
    """The name without the suffixes that tell one run from the next. It may be empty."""
    while suffix := _GENERATED.search(name):
        name = name[: suffix.start()]
    return name[:_LONGEST_PART]
