"""Keeps stores equal to one collection on the API server.

List, then watch from the list's version. A watch that ends is resumed from the last version seen. When
that is impossible, list again: stores are changed in place, so handlers hear only of real differences.
Every list is a consistent read, so a store never goes back in time.
While we may not read an optional kind, its stores are empty and say so, and nobody waits for them.
"""

import asyncio
import math
import random
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import replace

import structlog

from kuberuntime.cache import Feed
from kuberuntime.client import Client, Query
from kuberuntime.decoding import Change, Page, Unreadable
from kuberuntime.errors import ApiError, HandlerFailed, NotFound
from kuberuntime.throttle import backoff

log = structlog.get_logger()

_WATCH_SECONDS = (60, 120)
_WATCH_GRACE = 10  # past its time limit by this much, a watch is taken for dead
_BOOKMARK_SECONDS = 3  # the server sends a bookmark 2 s before a watch's limit
_COSTLY_LIST = 10_000  # from this many objects, waiting for that bookmark beats listing
_YOUNG_LIST = 3.0  # seconds; until then, a list that is wanted again starts afresh
_BATCH = 200  # objects handled between turns of the event loop
_PATIENCE = 5  # refusals before waiters are told, since a new role takes a moment to apply


class Informer:
    """`notify` is called when the kind turns out not to be served, and when an outage has ended."""

    def __init__(
        self, client: Client, query: Query, notify: Callable[["Informer"], object] = lambda _: None
    ) -> None:
        self.query = query
        self.served = True
        self.last_heard: float | None = None
        self.refusal: ApiError | None = None  # set while the server keeps refusing the query
        self.forbidden = ""  # takes the place of a 403 `refusal` for an optional kind
        self._client = client
        self._notify = notify
        self._feeds: tuple[Feed, ...] = ()
        self._version = ""
        self._lists_wanted = 1
        self._lists_done = 0  # the value of _lists_wanted when the last finished list began
        self._young_until = math.inf  # of the last list that began
        self._bookmark_wanted = False
        self._failures = 0
        self._outage = 0  # how many of those failures came before the present run of refusals
        self._progress = asyncio.Event()
        self._idling: asyncio.Timeout | None = None

    @property
    def filled(self) -> bool:
        return all(feed.store.synced for feed in self._feeds)

    def attach(self, feed: Feed) -> None:
        self._feeds += (feed,)
        if self.forbidden:
            feed.store.forbidden, feed.store.synced = self.forbidden, True
        self.list_again()

    def list_again(self) -> None:
        self._lists_wanted += 1
        self._interrupt()

    async def synced(self) -> None:
        await self._until(lambda: self.filled)

    async def catch_up(self) -> None:
        if not self._is_young():
            await self._until(lambda: self._lists_done >= self._lists_wanted)
        if not await self._caught_up_by_watch():
            self.list_again()
            wanted = self._lists_wanted
            await self._until(lambda: self._lists_done >= wanted)

    async def run(self) -> None:
        """Outlasts any outage. Raises HandlerFailed."""
        while True:
            try:
                if self._lists_done < self._lists_wanted:
                    await self._list()
                else:
                    await self._follow()
            except (ApiError, OSError, ValueError) as error:
                await self._recover(error)

    async def _list(self) -> None:
        wanted, feeds = self._lists_wanted, self._feeds
        self._young_until = asyncio.get_running_loop().time() + _YOUNG_LIST
        missing = _keys_in(feeds)
        try:
            if self.forbidden:  # or the right to list alone would fill and empty the stores by turns
                async with aclosing(self._client.watch(self.query, "", 1)) as batches:
                    await anext(batches, None)
            async with aclosing(self._client.pages(self.query)) as pages:
                async for page in pages:
                    if page.next and wanted < self._lists_wanted and self._is_young():
                        return
                    await self._load(page, feeds, missing)
            served, self._version = True, page.version
        except ApiError as error:
            if not await self._is_absence(error):
                raise
            served = False
        for feed in feeds:
            feed.store.served = served
        await self._finish(missing, feeds)
        if self.forbidden:
            log.info("no longer forbidden", watch=str(self.query))
            self._failures = self._outage = 0
            self._set_forbidden("")
        self.served, self.refusal, self._lists_done = served, None, wanted
        self._heard()
        if not served:
            self._failures = self._outage = 0
            self._notify(self)

    async def _finish(self, gone: set[str], feeds: tuple[Feed, ...]) -> None:
        await self._apply([Change("DELETED", key, "", None) for key in sorted(gone)], feeds)
        for feed in feeds:
            feed.store.synced = True

    async def _do_without(self, error: Exception) -> None:
        if not self.forbidden:
            log.warning("forbidden; carrying on without it", watch=str(self.query), error=str(error))
            self.served, self.refusal, self.last_heard = True, None, None
            for feed in self._feeds:
                feed.store.served = feed.store.synced = True
            self._set_forbidden(str(error))
        await self._finish(_keys_in(self._feeds), self._feeds)
        self._pulse()

    def _set_forbidden(self, refusal: str) -> None:
        self.forbidden = refusal
        for feed in self._feeds:
            try:
                feed.store.set_forbidden(refusal)
            except Exception as error:
                raise HandlerFailed(f"a handler of {self.query} failed: {error!r}") from error

    async def _load(self, page: Page, feeds: tuple[Feed, ...], missing: set[str]) -> None:
        for feed in feeds:
            feed.store.served = True
        missing.difference_update(change.key for change in page.changes)
        await self._apply(page.changes, feeds)

    async def _is_absence(self, error: ApiError) -> bool:
        """Permissions are checked first, and nobody should have to grant them for an absent kind."""
        return isinstance(error, NotFound) or (
            error.code == 403 and not await self._client.serves(self.query.kind)
        )

    def _is_young(self) -> bool:
        return asyncio.get_running_loop().time() < self._young_until

    async def _follow(self) -> None:
        """Watches, or rests if the kind is absent, until that ends or `_interrupt` is called."""
        seconds = _BOOKMARK_SECONDS if self._bookmark_wanted else random.randint(*_WATCH_SECONDS)
        self._bookmark_wanted = False
        try:
            async with asyncio.timeout(seconds + _WATCH_GRACE if self.served else None) as self._idling:
                await (self._watch(seconds) if self.served else asyncio.Event().wait())
        except TimeoutError:
            pass
        finally:
            self._idling = None

    async def _watch(self, seconds: int) -> None:
        loop = asyncio.get_running_loop()
        began, version = loop.time(), self._version
        try:
            async with aclosing(self._client.watch(self.query, version, seconds)) as batches:
                async for changes in batches:
                    if self._failures and not changes:
                        self._notify(self)
                    for change in changes:
                        if change.type == "ERROR":
                            raise change.obj
                        if change.type != "BOOKMARK":
                            self._deliver(change, self._feeds)
                        self._version = change.version or self._version
                    self._heard()
                    await asyncio.sleep(0)
        finally:
            if healthy := self._version != version or loop.time() - began >= 1:
                self._failures = self._outage = 0
        if not healthy:
            raise ConnectionError("the watch ended at once")

    async def _apply(self, changes: list[Change], feeds: tuple[Feed, ...]) -> None:
        for count, change in enumerate(changes):
            if count % _BATCH == 0:
                await asyncio.sleep(0)
            self._deliver(change, feeds)

    def _deliver(self, change: Change, feeds: tuple[Feed, ...]) -> None:
        type, key, _, obj = change
        for feed in feeds:
            unreadable = feed.store.unreadable
            known_problem = unreadable.get(key)
            try:
                if type == "DELETED":
                    feed.remove(key)
                elif isinstance(obj, Unreadable):
                    unreadable[key] = obj.problem
                else:
                    feed.put(key, obj)
            except (
                Exception
            ) as error:  # wrapped, or `run` would take an OSError or a ValueError for an outage
                raise HandlerFailed(f"a handler of {self.query} failed on {key}: {error!r}") from error
            if (problem := unreadable.get(key)) and problem != known_problem:
                log.warning("unreadable object", watch=str(self.query), key=key, problem=problem)

    async def _recover(self, error: Exception) -> None:
        self._failures += 1
        code = error.code if isinstance(error, ApiError) else None
        if not (isinstance(error, OSError) or code in (401, 429, 503)):
            self._lists_wanted += 1
        dispensable = code == 403 and self.query.kind.optional
        if not isinstance(error, ApiError) or code not in (400, 401, 403):
            self._outage = self._failures
        elif self._failures - self._outage >= _PATIENCE:
            if dispensable:
                await self._do_without(error)
            else:
                self.refusal = error
                self._pulse()
        if not dispensable and self._failures > 1 and self._failures.bit_count() == 1:  # the 2nd, 4th, 8th...
            log.warning("cannot watch; retrying", watch=str(self.query), error=str(error))
        delay = backoff(self._failures, 0.05, 30 if self.refusal or self.forbidden else 2)
        await asyncio.sleep(delay * random.uniform(0.5, 1))

    async def _caught_up_by_watch(self) -> bool:
        """Learns the present version from a list of one, and gives the watch a moment to pass it.

        On an etcd older than 3.4.31 or 3.5.13, that takes a write to the collection.
        """
        if self._idling is None or all(len(feed.store) < _COSTLY_LIST for feed in self._feeds):
            return False
        try:
            async with asyncio.timeout(_BOOKMARK_SECONDS):
                goal = int(await self._client.version_of(replace(self.query, fields="", labels="")))
                self._bookmark_wanted = True
                self._interrupt()
                await self._until(lambda: self.filled and int(self._version) >= goal)
        except (ApiError, OSError, ValueError):
            return False
        return True

    def _interrupt(self) -> None:
        if self._idling is not None and not self._idling.expired():
            self._idling.reschedule(asyncio.get_running_loop().time())

    def _heard(self) -> None:
        self.last_heard = asyncio.get_running_loop().time()
        self._pulse()

    def _pulse(self) -> None:
        self._progress.set()
        self._progress.clear()

    async def _until(self, done: Callable[[], bool]) -> None:
        while not (done() or self.forbidden):
            if self.refusal is not None:
                raise PermissionError(f"cannot list and watch {self.query}: {self.refusal}")
            await self._progress.wait()


def _keys_in(feeds: tuple[Feed, ...]) -> set[str]:
    return {key for feed in feeds for key in (*feed.store.keys(), *feed.store.unreadable)}
