"""The ledger of usage: resource-seconds by team and namespace, in buckets that widen with age. It has no clock.

It is always a whole count up to one moment, `through`. Starts and ends are noted with their own times, and only what
lies after that moment is added. So a process that takes over another's ledger counts nothing twice, and counts the
pods that it finds running through the time in which nobody looked.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from operator import itemgetter
from typing import TypeAlias

from sidecar.api.usage import HOUR, OTHERS, VERSION, Account, Amounts, StoredUsage

_KEPT_FOR = 400 * 24 * HOUR
_MOST_BUCKETS, _MOST_CELLS, _MOST_ACCOUNTS = 400, 14_000, 1500  # to fit a ConfigMap
_MOST_STEPS = 48  # buckets for one long silence
_GPU = re.compile(
    r".+/gpu|gpu\.intel\.com/(i915|xe)|(.+[-.])?gpu([-.].+)?\.deviceclass\.resource\.k8s\.io/devices"
)
_NOTHING: Amounts = (0.0, 0.0, 0.0)

Seconds: TypeAlias = Mapping[str, float]
"""By resource."""


@dataclass(slots=True)
class _Bucket:
    start: float
    end: float
    used: dict[Account, Amounts] = field(default_factory=dict)

    def add(self, used: Iterable[tuple[Account, Amounts]], factor: float = 1.0) -> None:
        for account, (gpus, cpus, memory) in used:
            old = self.used.get(account, _NOTHING)
            self.used[account] = (old[0] + gpus * factor, old[1] + cpus * factor, old[2] + memory * factor)


class UsageLedger:
    def __init__(
        self,
        half_life: float,
        now: float,
        held_against: Callable[[Mapping[str, Seconds], float], Mapping[str, Seconds]],
    ) -> None:
        """Of what the teams used in so many seconds, `held_against` gives the part that joins their `past`."""
        self.through = now
        self.past: dict[str, dict[str, float]] = {}
        """By team. It is halved with every half-life."""
        self.revision = 0
        """Rises with each start and end."""
        self.awaits_stored = False
        """An earlier process's ledger may yet be adopted, so nothing is counted for now."""
        self._half_life, self._held_against, self._adopted = half_life, held_against, False
        self._buckets: list[_Bucket] = []
        self._running: dict[Account, Counter[str]] = {}
        self._noted: list[tuple[float, Account, Mapping[str, int], int]] = []

    @property
    def idle(self) -> bool:
        return not self._running

    def note(self, account: Account, amounts: Mapping[str, int], sign: int, at: float) -> None:
        """The amounts were taken (1) or given back (-1) at that moment."""
        running = self._running.get(account) or self._running.setdefault(account, Counter())
        for name, amount in amounts.items():
            running[name] += sign * amount
        if not any(running.values()):
            del self._running[account]
        self._noted.append((at, account, amounts, sign))
        self.revision += 1

    def advance(self, now: float) -> None:
        """Count up to now."""
        if now <= self.through or self.awaits_stored:
            return
        noted = sorted((each for each in self._noted if each[0] > self.through), key=itemgetter(0))[::-1]
        self._noted = []
        rates = defaultdict(Counter[str], {account: its.copy() for account, its in self._running.items()})
        for _, account, amounts, sign in noted:  # back to how it stood at `through`
            for name, amount in amounts.items():
                rates[account][name] -= sign * amount
        step = HOUR * math.ceil((now - self.through) / HOUR / _MOST_STEPS)
        while self.through < now:
            end = min(self.through // HOUR * HOUR + step, now)
            seconds = {
                account: {name: amount * (end - self.through) for name, amount in its.items()}
                for account, its in rates.items()
            }
            while noted and noted[-1][0] < end:
                at, account, amounts, sign = noted.pop()
                for name, amount in amounts.items():
                    rates[account][name] += sign * amount
                    seconds[account][name] += sign * amount * (end - at)
            self._count(seconds, end)

    def forgive(self, weights: Mapping[str, float], most: Seconds) -> None:
        """Leaves none of these teams more than `most` in its past.

        All are forgiven in proportion to their weights, so those with some left stand as far apart as they did.
        """
        pasts = [(self.past[team], weight) for team, weight in weights.items() if team in self.past]
        for name, bound in most.items():
            owing = [(past, weight) for past, weight in pasts if name in past]
            excess = max([0.0, *((past[name] - bound) / weight for past, weight in owing if weight)])
            for past, weight in owing:
                past[name] = min(max(past[name] - excess * weight, 0.0), bound)

    def adopt(self, stored: StoredUsage) -> None:
        """It stands for the time that it covers, and our own count for what came after."""
        if self._adopted and stored.through <= self.through:
            return
        own, self._buckets, self._adopted = self._buckets, [], True
        for start, end, used in stored.buckets:
            self._buckets.append(_Bucket(start, end))
            self._buckets[-1].add((stored.accounts[number], amounts) for number, amounts in used.items())
        for bucket in (each for each in own if each.end > stored.through):
            self._buckets.append(rest := _Bucket(max(bucket.start, stored.through), bucket.end))
            rest.add(bucket.used.items(), (rest.end - rest.start) / (bucket.end - bucket.start))
        own_past, self.past = self.past, {team: dict(its) for team, its in stored.past.items()}
        if own and self.through > stored.through:
            elapsed = self.through - stored.through
            self._decay(elapsed)
            for team, its in own_past.items():
                _add(self.past.setdefault(team, {}), its, min(elapsed / (self.through - own[0].start), 1))
        else:
            self.through = stored.through

    def stored(self) -> StoredUsage:
        running, numbers = _Bucket(0, 0), dict[Account, int]()
        renamed = self._trim()
        running.add((renamed.get(each, each), _measure(its)) for each, its in self._running.items())

        def numbered(bucket: _Bucket, digits: int | None) -> dict[int, Amounts]:
            return {
                numbers.setdefault(account, len(numbers)): (
                    round(a, digits),
                    round(b, digits),
                    round(c, digits),
                )
                for account, (a, b, c) in bucket.used.items()
            }

        buckets = [(each.start, each.end, numbered(each, None)) for each in self._buckets]
        rates = numbered(running, 3)
        past = {team: {name: float(f"{x:.6g}") for name, x in its.items()} for team, its in self.past.items()}
        return StoredUsage(VERSION, self.through, list(numbers), buckets, rates, past)

    def _count(self, seconds: Mapping[Account, Mapping[str, float]], end: float) -> None:
        start, self.through = self.through, end
        used = {account: {name: x for name, x in its.items() if x > 0} for account, its in seconds.items()}
        self._decay(end - start)
        by_team = defaultdict[str, dict[str, float]](dict)
        for account, its in used.items():
            _add(by_team[account.team], its)
        for team, held in self._held_against(by_team, end - start).items():
            _add(self.past.setdefault(team, {}), held, self._left_after((end - start) / 2))
        if not any(used.values()):
            return
        if not self._buckets or self._buckets[-1].start // HOUR < start // HOUR or end - start > HOUR:
            self._trim()
            self._buckets.append(_Bucket(start, end))
        self._buckets[-1].end = end
        self._buckets[-1].add((account, _measure(its)) for account, its in used.items() if its)

    def _left_after(self, seconds: float) -> float:
        return math.exp2(-seconds / self._half_life) if self._half_life else 0.0

    def _decay(self, seconds: float) -> None:
        left = self._left_after(seconds)
        decayed = (
            (team, {n: x * left for n, x in its.items() if x * left >= 1}) for team, its in self.past.items()
        )
        self.past = {team: its for team, its in decayed if its}

    def _trim(self) -> dict[Account, Account]:
        """Brings the ledger within its bounds. Returns the accounts that lose their names."""
        self._buckets = buckets = [each for each in self._buckets if each.end > self.through - _KEPT_FOR]
        if renamed := self._unnamed():
            for bucket in buckets:
                used, bucket.used = bucket.used, {}
                bucket.add((renamed.get(account, account), amounts) for account, amounts in used.items())

        def width_for_age(left: int) -> float:
            start, end = buckets[left].start, buckets[left + 1].end
            return (end - start) / (self.through - end + 24 * HOUR)

        while len(buckets) > _MOST_BUCKETS or sum(len(each.used) for each in buckets) > _MOST_CELLS:
            left = min(range(len(buckets) - 1), key=width_for_age)
            right = buckets.pop(left + 1)
            buckets[left].end = right.end
            buckets[left].add(right.used.items())
        return renamed

    def _unnamed(self) -> dict[Account, Account]:
        """The accounts that used the least are counted together: by team, as long as that makes them few enough."""
        if len(set(self._running).union(*(each.used for each in self._buckets))) <= _MOST_ACCOUNTS:
            return {}
        total = _Bucket(0, 0, dict.fromkeys(self._running, _NOTHING))
        for bucket in self._buckets:
            total.add(bucket.used.items())
        accounts = sorted(total.used, key=total.used.__getitem__, reverse=True)
        teams = set(list(dict.fromkeys(each.team for each in accounts))[: _MOST_ACCOUNTS // 2])
        return {
            each: Account(each.team if each.team in teams else OTHERS, OTHERS)
            for each in accounts[_MOST_ACCOUNTS - len(teams) - 1 :]
        }


def _add(total: dict[str, float], seconds: Seconds, factor: float = 1.0) -> None:
    for name, amount in seconds.items():
        total[name] = total.get(name, 0.0) + amount * factor


def _measure(amounts: Mapping[str, float]) -> Amounts:
    gpus = sum(amount for name, amount in amounts.items() if is_gpu(name))
    return gpus, amounts.get("cpu", 0) / 1000, amounts.get("memory", 0) / 2**30


@lru_cache(maxsize=1024)
def is_gpu(resource: str) -> bool:
    return _GPU.fullmatch(resource) is not None
