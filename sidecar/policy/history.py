"""How long the latest runs of each likeness took, and what that says of another."""

from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from statistics import median

from msgspec import Struct
from msgspec.structs import replace

from sidecar.api.annotations import LONGEST
from sidecar.api.history import VERSION, StoredHistory
from sidecar.policy.likeness import EVERYONE, Likeness, is_one_workload

MOST_KEYS = 1500  # with the longest keys and runs, still within a ConfigMap's megabyte
_KEPT, _KEPT_OF_EVERYONE = 32, 128
_FEWEST = 2
_FEWEST_IN_ALL = 9  # with fewer, even the longest is outlasted more than one time in ten
_CAREFUL = 0.9
_UNSAVED = 2000
_TELLING_AGE = 3600.0  # jobs that have only just begun say nothing of how long jobs take


class Guess(Struct, frozen=True, gc=False):
    likely: float
    careful: float
    runs: int
    """Finished ones. With none, it rests on the ages of running jobs."""


class History:
    def __init__(self) -> None:
        self.revision = 0
        """Rises with each run that is learned."""
        self.on_news: Callable[[], object] = lambda: None
        """Called when there may be guesses where there were none."""
        self._runs: dict[str, list[int]] = {}  # the key that was last added to comes last
        self._sorted: dict[str, list[int]] = {}
        self._recent: deque[tuple[float, list[str], int]] = deque(maxlen=_UNSAVED)
        self._by_ages = 0.0  # a typical run, if the running jobs are half way

    def __bool__(self) -> bool:
        return bool(self._runs or self._by_ages)

    def learn(self, likeness: Likeness, seconds: float, now: float, *, again: bool = False) -> None:
        """A job that is counted `again`, for a further wave, adds only to what is known of its own workload."""
        keys = replace(likeness, limit=None).nearest_first() + (
            likeness.nearest_first() if likeness.limit else []
        )
        keys = [key for key in keys if not again or is_one_workload(key)]
        took, was_young = min(max(round(seconds), 1), LONGEST), self.is_young()
        self._recent.append((now, keys, took))
        self._add(keys, took)
        self.revision += 1
        if was_young:
            self.on_news()

    def guess(self, likeness: Likeness, age: float = 0.0) -> Guess | None:
        """From the nearest runs that lasted longer than `age`. None if there are too few of any length."""
        known, is_young = 0, self.is_young()
        for key in likeness.nearest_first():
            if key in self._runs and (not is_young or is_one_workload(key)):
                runs = self._sorted.get(key) or self._sorted.setdefault(key, sorted(self._runs[key]))
                longer = runs[bisect_right(runs, age) :] if age else runs
                if len(longer) >= _FEWEST:
                    return Guess(longer[len(longer) // 2], longer[int(_CAREFUL * len(longer))], len(longer))
                known = max(known, len(runs))
        # It has outlasted all that is known, so it is taken to be half way.
        if known >= _FEWEST:
            return Guess(2 * age, 2 * age, known)
        if self._by_ages and likeness.limit is None:
            return Guess(likely := max(2 * age, self._by_ages), likely, 0)
        return None

    def hear_ages(self, ages: Sequence[float]) -> None:
        """Of the running jobs that state no run time. They are all there is to go by while history is young."""
        if max(ages, default=0) >= _TELLING_AGE:
            had_none, self._by_ages = not self._by_ages, max(2 * median(ages), _TELLING_AGE)
            if had_none:
                self.on_news()

    def stored(self, now: float) -> StoredHistory:
        return StoredHistory(VERSION, now, self._runs)

    def adopt(self, stored: StoredHistory) -> None:
        """Keeps only the runs that have ended since. Another replica has seen the earlier ones too."""
        self._runs, self._sorted = {}, {}
        for key, runs in stored.runs.items():
            for took in runs[-_KEPT_OF_EVERYONE:]:
                self._add([key], took)
        for ended, keys, took in self._recent:
            if ended > stored.through:
                self._add(keys, took)
        self.on_news()

    def is_young(self) -> bool:
        return len(self._runs.get(EVERYONE, ())) < _FEWEST_IN_ALL

    def _add(self, keys: Iterable[str], took: int) -> None:
        for key in keys:
            runs = self._runs[key] = self._runs.pop(key, [])
            runs.append(took)
            del runs[: -(_KEPT_OF_EVERYONE if key == EVERYONE else _KEPT)]
            self._sorted.pop(key, None)
        while len(self._runs) > MOST_KEYS:
            oldest = next(iter(self._runs))
            del self._runs[oldest]
            self._sorted.pop(oldest, None)
