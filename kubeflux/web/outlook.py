"""What the page shows at present: a whole cluster, one namespace of it, or nothing yet."""

import time
from collections.abc import Callable

from kubeflux.answers.dry_run import DryRun
from kubeflux.answers.one_namespace import OneNamespace
from kubeflux.answers.snapshot import Snapshot
from kubeflux.shim.views import Explanation, Status, Waiting
from kubeflux.web.dry_runs import DryRuns
from kubeflux.web.mirror import Mirror
from kubeflux.web.sight import Json, Sight, parts_of
from kuberuntime.objects.meta import format_time
from sidecar.api.usage import StoredUsage

_SHARE = 0.03  # of a core, for sights of a cluster that keeps changing. Each also makes the browser draw
_LONGEST_REST = 1.0  # but a change must show within two seconds


class NotReady(Exception):
    """The cluster is still being read."""


class Outlook:
    def __init__(self) -> None:
        self.source = ""
        self.clock: Callable[[], float] = time.time
        self.problem = ""
        """Why the cluster is out of reach."""
        self.usage: StoredUsage | str = "No usage is on record yet."
        """Or why there is none."""
        self.dry_runs = DryRuns(lambda: self.mirror().snapshot())
        self._mirror: Mirror | None = None
        self._namespace: OneNamespace | None = None
        self._played: list[Waiting] | None = None  # a snapshot's queue
        self._sight: Sight | None = None
        self._stale, self._rests_until = False, 0.0
        self._revision = (
            time.time_ns() // 10**6
        )  # a page that outlives this process must see its successor differ

    @property
    def confined(self) -> bool:
        return self._namespace is not None

    def show_cluster(self, mirror: Mirror) -> None:
        self._mirror, self._stale = mirror, True
        self.sight()

    async def show_snapshot(self, snapshot: Snapshot) -> None:
        """A snapshot keeps none of the scheduler's messages, so its queue is played."""
        self.source = f"Snapshot of {format_time(snapshot.taken)}"
        self.clock, self.usage = lambda: snapshot.taken, "A snapshot holds no record of usage."
        self._mirror = mirror = Mirror(snapshot, self.clock)
        self._played = await self.dry_runs.ask(self._revision + 1, DryRun.waiting)
        self.show_cluster(mirror)

    async def show_namespace(self, namespace: OneNamespace) -> None:
        self._namespace, status = namespace, await namespace.status()
        if self._sight is None or status != self._sight.status:
            self._sight, self._revision = Sight(status), self._revision + 1

    def changed(self) -> None:
        self._stale = self._sight is not None

    def sight(self) -> Sight:
        """It is made only when it is asked for, so a page that nobody looks at costs only its watches."""
        if self._mirror and self._stale and time.monotonic() >= self._rests_until:
            began = time.thread_time()
            self._sight, self._stale = self._mirror.sight(self._played), False
            self._revision += 1
            self._rests_until = time.monotonic() + min((time.thread_time() - began) / _SHARE, _LONGEST_REST)
        if self._sight is None:
            raise NotReady
        return self._sight

    def mirror(self) -> Mirror:
        if self._namespace:
            raise PermissionError("It is about the whole cluster, and this page reads one namespace.")
        if self._mirror is None:
            raise NotReady
        return self._mirror

    def about(self) -> Json:
        status = self.sight().status if self._sight else Status([], [])
        named = (
            {row.team for row in status.waiting} | {row.team for row in status.running}
            if self._namespace
            else set()
        )
        return {
            "source": self.source,
            "ready": self._sight is not None,
            "revision": self._revision,
            "problem": self.problem,
            "now": self.clock(),
            "frozen": self._played is not None,
            "teams": self._mirror.team_names() if self._mirror else sorted(named - {""}),
        }

    async def explain(self, gang: str) -> tuple[Explanation, list[str]]:
        """With the nodes that are planned for it."""
        kind, namespace, name = parts_of(gang)

        async def question(run: DryRun) -> tuple[Explanation, list[str]]:
            return await run.explain(namespace, f"{kind}/{name}"), (await run.planned_nodes()).get(gang, [])

        if self._namespace:
            return await self._namespace.explain(namespace, f"{kind}/{name}"), []
        return await self.dry_runs.ask(self._revision, question)

    async def planned_nodes(self) -> dict[str, list[str]]:
        return {} if self._namespace else await self.dry_runs.ask(self._revision, DryRun.planned_nodes)
