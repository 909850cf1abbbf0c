"""Who answers `queue`, `explain` and `teams`: the scheduler where it can be reached, and else a dry run.

Someone who may not read the whole cluster is answered from the pods of one namespace.
"""

import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from typing import TYPE_CHECKING, Protocol, Self, TypeVar

from kubeflux.cli.source import Source
from kubeflux.shim.views import Explanation, Standings, Status
from sidecar.rpc.access import Access

if TYPE_CHECKING:
    from kubeflux.answers.live import LiveScheduler

T = TypeVar("T")


class Answers(Protocol):
    async def status(self) -> Status: ...
    async def teams(self) -> Standings: ...
    async def explain(self, namespace: str, name: str) -> Explanation: ...


class Asker:
    """Each answer comes with the time at which it was true. No default address is tried: it may be another
    cluster's scheduler that listens there."""

    def __init__(self, source: Source, sidecar: str | None, access: Access) -> None:
        if sidecar is not None and (source.supposes or source.kubeconfig or source.context):
            raise ValueError(
                "--sidecar asks that scheduler as it runs, so it does not go with "
                "--kubeconfig, --context, --snapshot, --config, --topology or --scheduler-name"
            )
        self._source, self._sidecar, self._access = source, sidecar, access
        self._stack = AsyncExitStack()
        self._live: LiveScheduler | None = None
        self.confined = False
        """The caller has been refused the whole cluster."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def status(self, namespace: str | None = None) -> tuple[Status, float]:
        """Without a namespace, all that the caller may see: the whole cluster, or else the context's."""
        found, now = await self._ask(lambda answers: answers.status(), namespace)
        return found.within(namespace) if namespace else found, now

    async def teams(self) -> Standings:
        found, _ = await self._ask(lambda answers: answers.teams())
        return found

    async def explain(self, namespace: str | None, name: str) -> tuple[Explanation, float]:
        chosen = namespace or ("default" if self._sidecar is not None else self._source.namespace())
        return await self._ask(lambda answers: answers.explain(chosen, name), chosen)

    async def _ask(
        self, question: Callable[[Answers], Awaitable[T]], namespace: str | None = None
    ) -> tuple[T, float]:
        if self._sidecar is not None:
            return await question(self._live or await self._connect(self._sidecar)), time.time()
        if not (self._source.supposes or self.confined):
            # A name that the scheduler does not know may be a new pod's or another scheduler's: a dry run tells.
            with suppress(OSError, ValueError):
                if live := self._live or await self._tunnel():
                    return await question(live), time.time()
            self._live = None
            await self._stack.aclose()
        from kubeflux.answers.snapshot import NoRights

        try:
            found = None if self.confined else await self._source.read()
        except NoRights:
            if self._source.supposes:
                raise
            found, self.confined = None, True
        if found is None:
            return await question(await self._read_one(namespace or self._source.namespace())), time.time()
        from kubeflux.answers.dry_run import DryRun

        return await question(
            DryRun(found.cache(), found.config, found.taken, found.topology, found.history)
        ), found.taken

    async def _read_one(self, namespace: str) -> Answers:
        from kubeflux.answers.one_namespace import OneNamespace
        from kuberuntime.client import Client

        async with Client(self._source.credentials) as client:
            return await OneNamespace.read(client, namespace)

    async def _tunnel(self) -> "LiveScheduler | None":
        from kubeflux import logs
        from kubeflux.cli.tunnel import find_leader, forwarded

        logs.configure(quiet=True)
        kubeconfig, context = self._source.kubeconfig, self._source.context
        if (leader := await find_leader(self._source.credentials)) is None:
            return None
        return await self._connect(self._stack.enter_context(forwarded(leader, kubeconfig, context)))

    async def _connect(self, address: str) -> "LiveScheduler":
        from kubeflux.answers.live import LiveScheduler

        self._live = live = LiveScheduler(address, self._access)
        self._stack.push_async_callback(live.aclose)
        return live
