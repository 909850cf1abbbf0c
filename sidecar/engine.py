"""Puts a sidecar together, and routes the shim's calls. It does no I/O, and reads the clock that it is given."""

import time
from collections.abc import Callable

from fluxion.pack.accounts import AccountedBook
from fluxion.store import Store
from kuberuntime.cache import Cache
from sidecar.allocator import Allocator
from sidecar.api import wire
from sidecar.api.history import StoredHistory
from sidecar.api.ids import GangId
from sidecar.api.peers import are_alike
from sidecar.api.settings import Settings
from sidecar.api.teams import Teams
from sidecar.api.topology import Topology
from sidecar.decision import Decider
from sidecar.facets.compiler import Compiler
from sidecar.facets.registry import Facets
from sidecar.forecast.grounds import SearchedGrounds
from sidecar.forecast.play import Play
from sidecar.forecast.pools import Pools
from sidecar.nominator import Nominator
from sidecar.policy.backfill import Backfill
from sidecar.policy.borrowers import Borrowers
from sidecar.policy.ends import Ends
from sidecar.policy.history import History
from sidecar.policy.meter import Meter
from sidecar.policy.precedence import precedence_for
from sidecar.policy.preemption import Preemption
from sidecar.policy.reclaim import ByQuota
from sidecar.queries.census import census
from sidecar.queries.explain import Explainer
from sidecar.queries.occupancy import NodeUse, occupancy
from sidecar.queries.remedies import Remedies
from sidecar.sessions import Sessions
from sidecar.state.allocations import Allocations
from sidecar.state.bound_pods import BoundPods
from sidecar.state.context import Context
from sidecar.state.events import ClusterEvents
from sidecar.state.mirror import Mirror
from sidecar.state.network import Network
from sidecar.state.team_use import TeamUse

_SLICE = 0.04  # seconds of one Match, after which the loop gets a turn. Refusals and forecasts get less


class Engine:
    def __init__(
        self,
        cache: Cache,
        settings: Settings,
        clock: Callable[[], float] = time.time,
        topology: Topology | None = None,
        history: StoredHistory | None = None,
    ) -> None:
        store, network, self.events = Store(), Network(topology or Topology()), ClusterEvents()
        book, teams = AccountedBook(store), Teams(cache)
        use = TeamUse(teams, book.accounts, self.events)
        self.context = context = Context(cache, book, settings, clock, self.events, network, teams, use)
        self.facets = facets = Facets(context)
        self.allocations = allocations = Allocations(context, facets.of_pods)
        self.ledger = allocations.ledger
        bound = BoundPods(cache, facets.of_pods)
        pods, self.meter = bound.store, Meter(context, bound)
        self.history = History()
        if history and settings.learn_runtimes:
            self.history.adopt(history)
        self._ends = ends = Ends(context, allocations, pods, self.history)
        self.run_times = ends.run_times
        self._pools = Pools(context)
        self._play: Play | None = None
        self._mirror = mirror = Mirror(
            context, store, allocations, pods, ends.of, [*facets.of_nodes, self._pools, self.meter]
        )
        facets.devices.extended.offer = mirror.serve
        facets.devices.extended.on_served = allocations.follow_classes
        self.compiler = compiler = Compiler(context, facets)
        borrowers = Borrowers(context, pods, ends.run_times)
        self.backfill = backfill = Backfill(context, ends.run_times, borrowers)
        precedence = ByQuota(
            context, allocations, precedence_for(context, allocations, borrowers), facets.devices.asked_by
        )
        preemption = Preemption(context, allocations, ends, precedence)
        self.decider = decider = Decider(
            context,
            allocations,
            compiler,
            facets.compiling,
            backfill,
            preemption,
            precedence,
            facets.calendar,
            ends.run_times,
        )
        grounds = SearchedGrounds(context, backfill, self.run_times)
        self.allocator = Allocator(context, allocations, facets, decider, backfill, grounds)
        self._nominator = Nominator(context, decider, backfill, preemption, self.run_times, self.allocator)
        self.sessions = Sessions(context, allocations, mirror, compiler, facets.assigning)
        remedies = Remedies(context, decider, backfill, mirror, facets.calendar)
        self._explainer = Explainer(context, decider, backfill, remedies, facets.devices)

    def open(self, request: wire.Open) -> wire.Opened:
        opened = self.sessions.open(request)
        self.backfill.clear()
        opened.standing = self.meter.start()
        return opened

    def match(self, request: wire.Match) -> wire.Matched:
        self.sessions.check(request.session)
        self._mirror.drop_stand_ins()
        self._ends.revise()
        if request.replan:
            self.backfill.clear()
        outcomes: list[wire.Placed | wire.Refused] = []
        began = self.context.clock()
        preemptor: tuple[wire.Attempt, wire.Refused] | None = None
        for attempt in request.attempts:
            if preemptor and not are_alike(preemptor[0], attempt):
                break
            same = self.allocator.refuse_peer(attempt, *preemptor) if preemptor else None
            outcomes.append(outcome := same or self.allocator.allocate(attempt, self.sessions.owner, request))
            if isinstance(outcome, wire.Refused) and outcome.preemptible and not outcome.awaited:
                preemptor = attempt, outcome
            if self.context.clock() > began + (_SLICE if isinstance(outcome, wire.Placed) else _SLICE / 2):
                break
        return wire.Matched(outcomes)

    def preempt(self, request: wire.Preempt) -> wire.Preempted:
        self.sessions.check(request.session)
        return self._nominator.preempt(request, self.sessions.owner)

    def release(self, request: wire.Release) -> None:
        self.sessions.check(request.session)
        for hold in filter(None, map(self.ledger.find, request.holds)):
            self.allocations.cancel(hold)
        for assumed in filter(None, map(self.allocations.assumed, request.assumed)):
            self.allocations.remove(assumed)
        self._mirror.drop_stand_ins()

    def explain(self, request: wire.Explain) -> wire.Explained:
        self.sessions.check(request.session)
        self._ends.revise()
        return self._explainer.explain(request.attempt, request.ahead)

    def forecast(self, request: wire.Forecast) -> wire.Forecasted:
        self.sessions.check(request.session)
        self.allocations.follow_teams()
        if request.afresh or self._play is None:
            self._play = Play(
                self.context, self._pools, self.run_times, self.facets.calendar, self.facets.team_limits
            )
        starts, until = [], self.context.clock() + _SLICE / 4
        for queued in request.gangs:
            starts.append(self._play.add(queued))
            if self.context.clock() > until:
                break
        return wire.Forecasted(starts)

    def census(self, request: wire.Census) -> wire.Counted:
        self.sessions.check(request.session)
        self.allocations.follow_teams()
        self.facets.devices.settle()
        if request.schedulers is not None:
            self._ends.revise()
        return census(self.context, request.schedulers)

    def occupancy(self) -> list[NodeUse]:
        self.allocations.follow_teams()
        self._ends.revise()
        return occupancy(self.context, self.facets.levels.settle())

    def planned_nodes(self) -> dict[GangId, list[str]]:
        """Where each gang that has been planned for is to start."""
        nodes = self.context.vertices
        return {
            gang: sorted(nodes[each].name for each in plan.nodes)
            for gang, plan in self.backfill.plans.items()
        }

    def set_topology(self, topology: Topology) -> None:
        self._mirror.set_topology(topology)
        self.facets.levels.forget()

    def nodes_outside_topology(self) -> list[str]:
        return self.context.network.lacking(self.context.nodes)

    def count_nodes(self) -> int:
        return len(self.context.nodes)

    def count_pods(self) -> int:
        return len(self.context.pods)

    def count_holds(self) -> int:
        return len(self.ledger)

    def tick(self) -> float | None:
        """Do what is due. Returns when something next will be."""
        now = self.context.clock()
        self.allocations.follow_teams()
        while (hold := self.ledger.overdue(now)) is not None:
            self.allocations.cancel(hold)
        dues = [
            self.ledger.next_expiry(),
            self._ends.tick(now),
            *(each.tick(now) for each in self.facets.timed),
        ]
        return min((due for due in dues if due is not None), default=None)
