"""A queue of keys to look at."""

import asyncio
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

from kuberuntime.throttle import backoff

K = TypeVar("K", bound=Hashable)


class WorkQueue(Generic[K]):
    """First in, first out. A key is queued once however often it is added, and never given to two workers.

    A key added while it is being worked on comes round again after `done`.
    """

    def __init__(self, first_delay: float = 0.05, longest_delay: float = 60) -> None:
        self._delays = (first_delay, longest_delay)
        self._ready: OrderedDict[K, None] = OrderedDict()
        self._working: dict[K, bool] = {}  # key: whether it was added again meanwhile
        self._timers: dict[K, tuple[float, asyncio.TimerHandle]] = {}
        self._failures: dict[K, int] = {}
        self._changed = asyncio.Event()

    def __len__(self) -> int:
        return len(self._ready)

    def add(self, key: K) -> None:
        if key in self._working:
            self._working[key] = True
        else:
            self._ready[key] = None
            self._changed.set()

    def add_after(self, key: K, delay: float) -> None:
        """Of two delays for one key, the one that ends first counts."""
        if delay <= 0:
            self.add(key)
            return
        loop = asyncio.get_running_loop()
        due = loop.time() + delay
        if timer := self._timers.get(key):
            if timer[0] <= due:
                return
            timer[1].cancel()
        self._timers[key] = (due, loop.call_at(due, self._fire, key))

    def retry(self, key: K) -> None:
        """Adds the key after a delay that doubles each time, until `forget`."""
        self._failures[key] = self.failures(key) + 1
        self.add_after(key, backoff(self._failures[key], *self._delays))

    def failures(self, key: K) -> int:
        return self._failures.get(key, 0)

    def forget(self, key: K) -> None:
        self._failures.pop(key, None)

    async def get(self) -> K:
        while not self._ready:
            self._changed.clear()
            await self._changed.wait()
        key, _ = self._ready.popitem(last=False)
        self._working[key] = False
        return key

    def added_again(self, key: K) -> bool:
        """Whether the key was added since `get` returned it."""
        return self._working.get(key, False)

    def done(self, key: K) -> None:
        if self._working.pop(key, False):
            self.add(key)

    def _fire(self, key: K) -> None:
        del self._timers[key]
        self.add(key)
