"""The sidecar's decisions on a cluster. It does no I/O, and reads the time from the clock that it is given."""

import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from msgspec.structs import replace

from fluxion.ledger import Hold, Ledger, first_jobid
from fluxion.pack import Plan, model
from fluxion.pack.model import NEVER, UNKNOWN, Refusal, Terms
from fluxion.store import Store
from kuberuntime.cache import Cache
from kuberuntime.objects.meta import format_time
from sidecar.api import wire
from sidecar.api.phrases import listed
from sidecar.api.settings import Settings
from sidecar.api.wire import Attempt, Placed, Refused, Seat, SessionLost, Verdict
from sidecar.facets.base import Context, Facet, Unmet, hooked
from sidecar.facets.compiler import Compiled, Compiler
from sidecar.facets.devices.facet import Devices
from sidecar.facets.inter_pod import InterPodRules
from sidecar.facets.levels import Levels
from sidecar.facets.min_resources import word_shortage
from sidecar.facets.node_rules import NodeRules
from sidecar.facets.nominees import Nominees
from sidecar.facets.numa.facet import NumaFacet
from sidecar.facets.volumes.facet import Volumes
from sidecar.policy.backfill import Backfill
from sidecar.policy.preemption import Preemption
from sidecar.state.allocations import Allocations
from sidecar.state.events import ClusterEvents
from sidecar.state.mirror import Mirror
from sidecar.state.records import PodInfo, Recipe
from sidecar.wording import word_refusal

_ABOVE_ALL = 2**31 - 1
_SHIM = "shim "
_KEPT_SHIMS = 64


class Engine:
    def __init__(self, cache: Cache, settings: Settings, clock: Callable[[], float] = time.time) -> None:
        self.ledger = Ledger(Store(), first_jobid(clock()))
        self.events = ClusterEvents()
        self.context = context = Context(cache, self.ledger.pools, settings, clock, self.events)
        self.levels = levels = Levels(context)
        self.facets: list[Facet] = [
            levels,
            NodeRules(context),
            InterPodRules(context),
            NumaFacet(context),
            Devices(context),
            Volumes(context),
            Nominees(context),
        ]
        for index, facet in enumerate(self.facets):
            facet.index = index
        self.allocations = Allocations(context, self.ledger, self.facets)
        self.compiler = Compiler(context, self.facets, levels)
        self.backfill = Backfill(context, self.allocations)
        self.mirror = Mirror(context, self.allocations, self.facets)
        self.session = ""
        self._preemption = Preemption(context, self.allocations, self.mirror.ends)
        self._book, self._clock = context.book, clock
        self._fill, self._refused = hooked(self.facets, "fill"), hooked(self.facets, "refused")
        self._gave_up = hooked(self.facets, "gave_up")
        self._epoch, self._sessions, self._shim = uuid.uuid4().hex[:12], 0, _SHIM
        self._serials: dict[str, int] = {}  # of each shim's last Open

    # The shim's calls

    def open(self, request: wire.Open) -> wire.Opened:
        if request.serial <= self._serials.get(request.shim, 0):
            raise SessionLost("the shim has opened a newer session")
        self._serials[request.shim] = request.serial
        if len(self._serials) > _KEPT_SHIMS:
            del self._serials[next(iter(self._serials))]
        fenced = set(request.fenced if request.fenced_in == self.session else ())
        self._sessions += 1
        self.session, self._shim = f"{self._epoch}-{self._sessions}", _SHIM + request.shim
        self.backfill.clear()
        self.events.take()
        restated = {seat.uid for each in request.restated for seat in each.seats}
        orphans = []
        for hold in self.ledger.holds():
            for slot in self.allocations.assumed_in(hold) if hold.expires is None else ():
                if slot.uid in restated or (hold.owner == self._shim) or slot.uid in fenced:
                    self.allocations.remove(slot)
                else:
                    volumes = slot.member.volumes if slot.member else []
                    orphans.append(wire.Orphan(slot.uid, slot.namespace, slot.name, slot.node.name, volumes))
        for each in request.restated:
            self._restate(each)
        return wire.Opened(self.session, orphans)

    def match(self, request: wire.Match) -> wire.Matched:
        self.check(request.session)
        self.mirror.drop_stand_ins()
        if request.replan:
            self.backfill.clear()
        outcomes = []
        for attempt in request.attempts:
            outcomes.append(outcome := self.attempt(attempt, self._shim, request))
            if isinstance(outcome, Refused) and outcome.preemptible:
                break
        return wire.Matched(outcomes)

    def preempt(self, request: wire.Preempt) -> wire.Preempted:
        self.check(request.session)
        attempt = request.attempt
        try:
            compiled = self.compiler.compile(attempt)
            if self._is_lagging(attempt, compiled):
                return wire.Preempted(lagging=True)
            with self._without(self._replaced(attempt)) as replaced:
                terms = self.terms(attempt)
                with self._preemption.choose(request, compiled, terms) as (plan, victims):
                    if plan and compiled.padded:
                        plan = self._book.plan_minimum(compiled.request, terms)
                    seats = (
                        self._commit(attempt, compiled, plan, terms, self._shim, replaced).seats
                        if plan
                        else []
                    )
        except (Unmet, ValueError):
            return wire.Preempted()
        if seats and not compiled.padded:
            self.backfill.drop(attempt.gang)
        return wire.Preempted(seats, victims)

    def release(self, request: wire.Release) -> None:
        self.check(request.session)
        for key in request.holds:
            if hold := self.ledger.find(key):
                self.allocations.cancel(hold)
        for uid in request.slots:
            if slot := self.allocations.assumed(uid):
                self.allocations.remove(slot)
        self.mirror.drop_stand_ins()

    def check(self, session: str) -> None:
        if session != self.session:
            raise SessionLost("the sidecar has restarted, or serves a newer session")

    def tick(self) -> float | None:
        """Do what is due. Returns when something next will be."""
        now = self._clock()
        while (hold := self.ledger.overdue(now)) is not None:
            self.allocations.cancel(hold)
        dues = [
            self.ledger.next_expiry(),
            self.mirror.ends.tick(now),
            *(facet.tick(now) for facet in self.facets),
        ]
        return min((due for due in dues if due is not None), default=None)

    # One attempt

    def attempt(self, attempt: Attempt, owner: str, match: wire.Match | None = None) -> Placed | Refused:
        """Place the gang and hold its room, or say why not. With `match`, a refusal may get a start."""
        if attempt.ttl and (hold := self.ledger.find(attempt.key)):
            self.ledger.renew(hold, self._clock() + attempt.ttl)
            return Placed(
                hold.jobid, [Seat(slot.uid, slot.node.name) for slot in self.allocations.assumed_in(hold)]
            )
        self.backfill.drop(attempt.gang)
        try:
            compiled = self.compiler.compile(attempt)
            with self._without(self._replaced(attempt)) as replaced:
                terms = self.terms(attempt)
                plan = self._plan(compiled, terms)
                if isinstance(plan, Refusal):
                    return self._refuse(attempt, compiled, plan, terms, match)
                return self._commit(attempt, compiled, plan, terms, owner, replaced)
        except Unmet as unmet:
            verdict = Verdict.ERROR if unmet.error else Verdict.NOT_NOW if unmet.for_now else Verdict.NEVER
            return Refused(verdict, unmet.cause, unmet.message, self.events.revision)
        except ValueError as error:
            return Refused(Verdict.ERROR, "error", str(error), self.events.revision)

    def terms(self, attempt: Attempt) -> Terms:
        now = self._clock()
        end = now + attempt.runtime if attempt.runtime else NEVER if attempt.service else UNKNOWN
        return Terms(
            now, end, _ABOVE_ALL if attempt.urgent else attempt.priority, self.context.settings.search_budget
        )

    def _plan(self, compiled: Compiled, terms: Terms) -> Plan | Refusal:
        plan = self._book.plan(compiled.gate, terms)
        if not compiled.padded:
            return plan
        if isinstance(plan, Plan):
            return self._book.plan(compiled.request, terms)
        # The pieces of a large excess are too many to search exhaustively, but a later time can still be planned.
        return replace(plan, verdict=model.Verdict.NOT_NOW) if plan.verdict is model.Verdict.GAVE_UP else plan

    def _word(self, attempt: Attempt, compiled: Compiled, refusal: Refusal, terms: Terms) -> tuple[str, str]:
        own = self._book.plan(compiled.request, terms) if compiled.padded else refusal
        if isinstance(own, Refusal):
            return word_refusal(own, compiled, len(self.context.nodes))
        return "resources", word_shortage(self._book, attempt.min_resources)

    def _replaced(self, attempt: Attempt) -> list[PodInfo]:
        """The slots that these pods may use: their own, and those that were held for them."""
        pods, slots = self.context.pods, {}
        for key in (attempt.key, *attempt.replaces):
            slots.update({slot.uid: slot for slot in self.allocations.assumed_in(self.ledger.find(key))})
        slots.update({uid: slot for uid in attempt.vacated if (slot := self.allocations.assumed(uid))})
        for leaf in attempt.tree.leaves():
            for member in leaf.members:
                if slot := self.allocations.assumed(member.uid):
                    slots[member.uid] = slot
                elif member.uid in pods or member.uid in self.mirror.homeless:
                    raise Unmet("gang", f"pod {member.name} has just been bound", for_now=True)
        return list(slots.values())

    @contextmanager
    def _without(self, slots: list[PodInfo]) -> Iterator[list[PodInfo]]:
        """Suppose that they were free. Those that are evicted meanwhile must be taken out of the list."""
        if slots:
            self._book.suspend([slot.seat for slot in slots])
        try:
            yield slots
        finally:
            if slots:
                self._book.resume([slot.seat for slot in slots])

    def _commit(
        self,
        attempt: Attempt,
        compiled: Compiled,
        plan: Plan,
        terms: Terms,
        owner: str,
        replaced: list[PodInfo],
    ) -> Placed:
        seats = self._book.commit(plan, terms.end, attempt.priority)
        chosen = [
            (member, recipe, self.context.vertices[node], seat)
            for (recipe, members), nodes, taken in zip(compiled.slots, plan.nodes, seats, strict=True)
            for member, node, seat in zip(members, nodes, taken, strict=False)
        ]
        if replaced:
            self._use_up(
                attempt, replaced, {member.uid: recipe.shape.requests for member, recipe, _, _ in chosen}
            )
        hold = self.ledger.open(attempt.key, owner, terms.now + attempt.ttl if attempt.ttl else None)
        hold.start, hold.end = terms.now, terms.end
        add_slot, priority, gang = self.allocations.assume, attempt.priority, attempt.gang
        slots = [add_slot(hold, *each, priority, terms.end, gang) for each in chosen]
        placed = [(slot, Seat(slot.uid, slot.node.name)) for slot in slots]
        for fill in self._fill:
            fill(placed)
        if attempt.ttl:
            self.events.alarm()
        return Placed(hold.jobid, [seat for _, seat in placed], plan.closeness)

    def _use_up(self, attempt: Attempt, replaced: list[PodInfo], sizes: dict[str, dict[str, int]]) -> None:
        """Each placed pod takes the place of its own slot, or else of one of its size."""
        earlier, own = self.ledger.find(attempt.key), {slot.uid for slot in replaced}
        unmatched = [size for uid, size in sizes.items() if uid not in own]
        spare = []
        for slot in replaced:
            assert slot.recipe is not None
            if slot.uid not in sizes and not (earlier and slot.jobid == earlier.jobid):
                if slot.recipe.shape.requests not in unmatched:
                    spare.append(slot)
                    continue
                unmatched.remove(slot.recipe.shape.requests)
            self.allocations.remove(slot)
        for slot in spare[: len(unmatched)]:  # admission may have changed the size that the template showed
            self.allocations.remove(slot)
        replaced[:] = spare[len(unmatched) :]

    def _refuse(
        self, attempt: Attempt, compiled: Compiled, refusal: Refusal, terms: Terms, match: wire.Match | None
    ) -> Refused:
        if any(gave_up(recipe) for gave_up in self._gave_up for recipe, _ in compiled.slots):
            refusal = replace(refusal, verdict=model.Verdict.GAVE_UP)
        cause, message = self._word(attempt, compiled, refusal, terms)
        refused = Refused(Verdict(refusal.verdict.value), cause, message, self.events.revision)
        refused.general = not any(key for recipe, _ in compiled.slots for key in recipe.keys)
        for recipe, _ in compiled.slots:
            for hook in self._refused:
                hook(recipe)
        refused.preemptible = attempt.preempt and self._is_lagging(attempt, compiled)
        if refused.preemptible or refusal.verdict is not model.Verdict.NOT_NOW:
            return refused
        ahead = self.backfill.in_the_way(terms.priority)
        if ahead and self._book.plan_minimum(
            compiled.gate, Terms(terms.now, terms.end, _ABOVE_ALL, terms.budget)
        ):
            start = min(planned.start for _, planned in ahead)
            when = f" from {format_time(start)}" if start < UNKNOWN else ""
            lasting = "would not end by then" if attempt.runtime else "has no expected run time"
            refused.cause = "reserved"
            refused.message = f"the free room is reserved{when} for {listed([gang for gang, _ in ahead])}"
            refused.message += f", and this gang {lasting}" if when else ""
        refused.preemptible = attempt.preempt and self._preemption.could_help(attempt, compiled, terms)
        if refused.preemptible:
            refused.start = self._preemption.start(compiled, terms)
        # A preemptor's hold has only its pods, so it takes a reservation to keep the rest of its minResources.
        keeps_excess = attempt.urgent and compiled.padded
        if match and match.reservations and (keeps_excess or not (refused.preemptible or attempt.optional)):
            self.backfill.plan(attempt, compiled, terms, match, refused)
        return refused

    def _is_lagging(self, attempt: Attempt, compiled: Compiled) -> bool:
        """Only the layers' books can be behind: a pod's plain amounts are free as soon as it has gone."""
        layered = any(recipe.demands for recipe, _ in compiled.slots)
        return layered and self._preemption.may_lag(attempt.gang, self._clock())

    def _restate(self, restated: wire.Restated) -> None:
        attempt, seats = restated.attempt, {seat.uid: seat for seat in restated.seats}
        hold: Hold | None = None
        end = self.terms(attempt).end
        for recipe, members in self._recipes_for(attempt):
            for member in members:
                if (seat := seats.get(member.uid)) is None:
                    continue
                if member.uid in self.context.pods or member.uid in self.mirror.homeless:
                    self.events.confirmed(member.uid)
                else:
                    node = self.mirror.stand_in(seat.node)
                    if node.name in self.mirror.stand_ins:
                        self.events.lost(member.uid)
                    hold = hold or self.ledger.find(attempt.key) or self.ledger.open(attempt.key, self._shim)
                    number = self._book.seat(node.vertex, recipe.id, end, attempt.priority)
                    slot = self.allocations.assume(
                        hold, member, recipe, node, number, attempt.priority, end, attempt.gang
                    )
                    for facet in self.facets:
                        facet.restore(slot, seat)

    def _recipes_for(self, attempt: Attempt) -> Sequence[tuple[Recipe, list[wire.Member]]]:
        try:
            return self.compiler.compile(attempt).slots
        except Unmet:
            leaves = attempt.tree.leaves()
            return [(self.compiler.bare(attempt.shapes[leaf.shape or 0]), leaf.members) for leaf in leaves]
