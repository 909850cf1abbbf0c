"""Why a gang waits: what it needs, what rules each node out, and what comes nearest."""

from msgspec.structs import replace

from fluxion.pack.model import Refusal, Shortfall
from kuberuntime.quantity import format_amount
from sidecar.api import wire
from sidecar.api.annotations import GRAPH_KEY
from sidecar.api.phrases import counted, listed
from sidecar.api.wire import Attempt, Part
from sidecar.decision import Ask, Decider, Waits
from sidecar.facets.devices.facet import Devices
from sidecar.facets.min_resources import excess
from sidecar.policy.backfill import Backfill
from sidecar.policy.search import Search
from sidecar.queries.remedies import Remedies
from sidecar.state.context import Context
from sidecar.wording import tally, word_cause


class Explainer:
    def __init__(
        self, context: Context, decider: Decider, backfill: Backfill, remedies: Remedies, devices: Devices
    ) -> None:
        self._devices = devices
        self._context, self._decider, self._backfill, self._remedies = context, decider, backfill, remedies

    def explain(self, attempt: Attempt, ahead: list[Attempt] | None) -> wire.Explained:
        attempt, found = replace(attempt, preempt=False), wire.Explained(_needs(attempt))
        if _uses_graph(attempt.tree) and (outside := self._context.network.lacking(self._context.nodes)):
            found.notes.append(f"in no domain of the topology graph, which lacks them: {listed(outside)}")
        with self._backfill.set_aside(attempt.gang):
            with self._decider.decide(attempt, Ask.WHEN) as decision:
                if not (isinstance(decision, Waits) and decision.search and decision.evidence):
                    return found
                self._describe(found, decision.search, decision.evidence)
            refused = decision.refused
            found.start, found.behind, found.nodes = refused.start, refused.behind, refused.nodes
            found.remedies = self._remedies.find(attempt, decision, ahead)
        return found

    def _describe(self, found: wire.Explained, search: Search, refusal: Refusal) -> None:
        slots = search.compiled.slots
        if shortfall := next((each for each in refusal.shortfalls if each.slot < len(slots)), None):
            requests = slots[shortfall.slot][0].shape.requests
            found.removed = [
                wire.Removal(*each) for each in tally(shortfall.rejected, requests, shortfall.most_free)
            ]
            found.nearest_miss = _nearest_miss(self._context, search, shortfall)
        for taint, count in self._devices.repelled(recipe for recipe, _ in slots).most_common():
            where = f"on {counted(count, 'device')} that it selects"
            found.notes.append(f"it does not tolerate the taint {taint.key}:{taint.effect}, {where}")
        if refusal.topology and refusal.best_domain:
            domain, room = refusal.best_domain
            found.nearest_miss = f"{refusal.topology}={domain} has room for {counted(room, 'pod')}"


def _uses_graph(part: Part) -> bool:
    keys = filter(None, (part.required, part.preferred))
    return any(key.startswith(GRAPH_KEY) for key in keys) or any(map(_uses_graph, part.parts))


def _needs(attempt: Attempt) -> list[str]:
    needs = []
    for number, shape in enumerate(attempt.shapes):
        pods = sum(len(leaf.members) for leaf in attempt.tree.leaves() if leaf.shape == number)
        amounts = ", ".join(
            f"{name} {format_amount(name, amount)}" for name, amount in sorted(shape.requests.items())
        )
        needs.append(f"{counted(pods, 'pod')} with {amounts or 'no requests'}")
    if attempt.tree.minimum < sum(len(leaf.members) for leaf in attempt.tree.leaves()):
        needs.append(f"at least {attempt.tree.minimum} of them at once")
    if beyond := excess(attempt):
        amounts = ", ".join(
            f"{name} {format_amount(name, amount)}" for name, amount in sorted(beyond.items())
        )
        needs.append(f"{amounts} more free in the cluster, for minResources")
    return needs + list(dict.fromkeys(_topology(attempt.tree, "all")))


def _topology(part: Part, who: str) -> list[str]:
    asks = [f"{who} in one {part.required}"] if part.required else []
    asks += [f"{who} in one {part.preferred}, if possible"] if part.preferred else []
    return asks + [ask for each in part.parts for ask in _topology(each, "each group")]


def _nearest_miss(context: Context, search: Search, shortfall: Shortfall) -> str | None:
    if shortfall.nearest is None:
        return None
    node, used = context.vertices[shortfall.nearest], context.book.used(shortfall.nearest)
    recipe = search.compiled.slots[shortfall.slot][0]
    room, cause = context.book.room(recipe.id, node.vertex, search.terms)
    lacking = [
        f"{format_amount(name, short)} {name}"
        for name, amount in recipe.shape.requests.items()
        if (short := amount * (room + 1) - node.allocatable.get(name, 0) + used.get(name, 0)) > 0
    ]
    why = f"lacks {' and '.join(lacking)}" if lacking else f"has {word_cause(cause or '', {}).phrase}"
    return f"{node.name} {why}" + (f" for one more than its {room}" if room else "")
