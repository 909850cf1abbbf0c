"""Dry runs for the page. They take seconds on a large cluster, so they go one at a time on a thread of their own."""

import asyncio
import sys
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from msgspec import Struct

from jobspec.documents import parse_documents
from kubeflux.answers.changes import MAX_ADDED
from kubeflux.answers.dry_run import DryRun
from kubeflux.answers.snapshot import Snapshot
from kubeflux.answers.whatif import what_if
from kubeflux.shim.views import WhatIf

T = TypeVar("T")
_SWITCH_INTERVAL = 0.0005  # seconds; the server waits so long for a dry run after each of its system calls


class Supposition(Struct, forbid_unknown_fields=True):
    """The form of the view What if."""

    manifests: str = ""
    namespace: str = ""
    drain: list[str] = []
    like: str = ""
    count: int = 1


class DryRuns:
    def __init__(self, snapshot: Callable[[], Snapshot]) -> None:
        self._snapshot = snapshot
        self._thread = ThreadPoolExecutor(1, "dry runs", sys.setswitchinterval, (_SWITCH_INTERVAL,))
        self._last: tuple[int, DryRun] | None = None  # only that thread touches it

    async def ask(self, revision: int, question: Callable[[DryRun], Coroutine[Any, Any, T]]) -> T:
        """Questions about one revision of the cluster share a run."""
        found = self._snapshot()

        async def answer() -> T:
            last, self._last = self._last, None  # a run that has failed halfway is not kept
            if last is None or last[0] != revision:
                last = (
                    revision,
                    DryRun(found.cache(), found.config, found.taken, found.topology, found.history),
                )
            await last[1].waiting()
            self._last = last
            return await question(last[1])

        return await self._aside(answer)

    async def what_if(self, supposed: Supposition) -> WhatIf:
        found, like = self._snapshot(), supposed.like.strip()
        if not (supposed.manifests.strip() or supposed.drain or like):
            raise ValueError(
                "There is nothing to suppose: paste a manifest, or name a node to drain or to copy."
            )
        if not 0 < supposed.count <= MAX_ADDED:
            raise ValueError(f"How many: expected a count from 1 to {MAX_ADDED}")

        async def answer() -> WhatIf:
            warnings: list[str] = []
            documents = parse_documents(supposed.manifests, "the manifests", warn=warnings.append)
            if supposed.manifests.strip() and not documents:
                raise ValueError("the text holds no manifest")
            manifests = [("the manifests", documents)] if documents else []
            namespace, added = (
                supposed.namespace.strip() or found.namespace,
                [(like, supposed.count)] if like else [],
            )
            outcome = await what_if(found, manifests, namespace, supposed.drain, added)
            outcome.notes[:0] = warnings
            return outcome

        return await self._aside(answer)

    async def _aside(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        return await asyncio.wrap_future(self._thread.submit(lambda: asyncio.run(work())))
