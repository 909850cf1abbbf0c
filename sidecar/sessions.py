"""The shim's sessions. Opening one ends all earlier ones, and settles what became of their assumed pods."""

import uuid
from collections.abc import Sequence

from sidecar.api import wire
from sidecar.api.wire import Attempt, SessionLost
from sidecar.facets.base import Assigns, Unmet
from sidecar.facets.compiler import Compiler
from sidecar.policy.runtime import end_of_attempt
from sidecar.state.allocations import Allocations, PodHold
from sidecar.state.context import Context
from sidecar.state.mirror import Mirror
from sidecar.state.records import Recipe

_KEPT_SHIMS = 64


class Sessions:
    def __init__(
        self,
        context: Context,
        allocations: Allocations,
        mirror: Mirror,
        compiler: Compiler,
        facets: Sequence[Assigns],
    ) -> None:
        self.current = ""
        self.owner = ""
        """Of the holds that are taken in the current session."""
        self.history = ""
        """Where the last shim wants learned run times kept."""
        self._context, self._allocations, self._ledger = context, allocations, allocations.ledger
        self._mirror, self._compiler, self._facets = mirror, compiler, facets
        self._epoch, self._opened = uuid.uuid4().hex[:12], 0
        self._serials: dict[str, int] = {}  # of each shim's last Open

    def check(self, session: str) -> None:
        if session != self.current:
            raise SessionLost("the sidecar has restarted, or serves a newer session")

    def open(self, request: wire.Open) -> wire.Opened:
        wire.check_versions(request.version, wire.VERSION)
        if request.serial <= self._serials.get(request.shim, 0):
            raise SessionLost("the shim has opened a newer session")
        self._serials[request.shim] = request.serial
        if len(self._serials) > _KEPT_SHIMS:
            del self._serials[next(iter(self._serials))]
        fenced = set(request.fenced if request.fenced_in == self.current else ())
        self._opened, self.history = self._opened + 1, request.history
        self.current, self.owner = f"{self._epoch}-{self._opened}", f"shim {request.shim}"
        self._context.events.take()
        self._allocations.follow_teams()
        self._context.use.tell_all()
        restated = {seat.uid for each in request.restated for seat in each.seats}
        orphans = []
        for hold in self._ledger.holds():
            for pod in self._allocations.assumed_in(hold) if hold.expires is None else ():
                if pod.uid in restated or hold.owner == self.owner or pod.uid in fenced:
                    self._allocations.remove(pod)
                else:
                    volumes = pod.member.volumes if pod.member else []
                    orphans.append(wire.Orphan(pod.uid, pod.namespace, pod.name, pod.node.name, volumes))
        for each in request.restated:
            self._restate(each)
        return wire.Opened(self.current, orphans, wire.VERSION)

    def _restate(self, restated: wire.Restated) -> None:
        attempt, seats = restated.attempt, {seat.uid: seat for seat in restated.seats}
        hold: PodHold | None = None
        end, events = end_of_attempt(attempt, self._context.clock()), self._context.events
        for recipe, members in self._recipes_for(attempt):
            for member in members:
                if (seat := seats.get(member.uid)) is None:
                    continue
                if member.uid in self._context.pods or member.uid in self._allocations.homeless:
                    events.confirmed(member.uid)
                    continue
                node = self._mirror.stand_in(seat.node)
                if node.name in self._mirror.stand_ins:
                    events.lost(member.uid)
                hold = (
                    hold or self._ledger.find(attempt.key) or self._ledger.open({}, attempt.key, self.owner)
                )
                number = self._context.book.seat(node.vertex, recipe.id, end, attempt.priority)
                assumed = self._allocations.assume(
                    hold, member, recipe, node, number, attempt.priority, end, attempt.gang, attempt.team
                )
                for facet in self._facets:
                    facet.restore(assumed, seat)

    def _recipes_for(self, attempt: Attempt) -> Sequence[tuple[Recipe, list[wire.Member]]]:
        try:
            return self._compiler.compile(attempt).slots
        except Unmet:
            leaves = attempt.tree.leaves()
            return [(self._compiler.bare(attempt.shapes[leaf.shape or 0]), leaf.members) for leaf in leaves]
