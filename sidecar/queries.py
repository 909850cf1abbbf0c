"""What users may ask of the books: what runs, and why one gang does not."""

from collections.abc import Collection

from msgspec.structs import replace

from fluxion.pack.model import UNKNOWN, Refusal, Shortfall, Terms
from kuberuntime.quantity import format_amount
from sidecar.api import wire
from sidecar.api.phrases import counted
from sidecar.api.wire import Attempt, Part
from sidecar.engine import Engine
from sidecar.facets.base import Unmet
from sidecar.facets.compiler import Compiled
from sidecar.facets.min_resources import excess
from sidecar.remedies import Remedies
from sidecar.wording import tally, word_cause


def census(engine: Engine, schedulers: Collection[str] | None) -> wire.Counted:
    if schedulers is None:
        return wire.Counted(len(engine.context.nodes), [])
    pods = [
        wire.Bound(uid, each.gang, each.node.name, each.pod.started, each.end if each.end < UNKNOWN else None)
        for uid, each in engine.context.pods.items()
        if each.pod is not None and (each.end <= UNKNOWN or each.pod.scheduler in schedulers)
    ]
    return wire.Counted(len(engine.context.nodes), pods)


def explain(engine: Engine, request: wire.Explain) -> wire.Explained:
    attempt = request.attempt
    found = wire.Explained(_needs(attempt))
    engine.backfill.drop(attempt.gang)
    try:
        compiled, terms = engine.compiler.compile(attempt), engine.terms(attempt)
    except Unmet:
        return found
    refusal = engine.context.book.plan(compiled.gate, terms)
    if not isinstance(refusal, Refusal):
        return found
    for shortfall in [each for each in refusal.shortfalls if each.slot < len(compiled.slots)][:1]:
        requests = compiled.slots[shortfall.slot][0].shape.requests
        found.removed = [
            wire.Removal(*each) for each in tally(shortfall.rejected, requests, shortfall.most_free)
        ]
        found.nearest_miss = _nearest_miss(engine, compiled, shortfall, terms)
    if refusal.topology and refusal.best_domain:
        domain, room = refusal.best_domain
        found.nearest_miss = f"{refusal.topology}={domain} has room for {counted(room, 'pod')}"
    outcome = engine.attempt(replace(attempt, preempt=False), "", wire.Match("", [], False, 1, 2**31))
    if isinstance(outcome, wire.Refused):
        found.start, found.behind, found.nodes = outcome.start, outcome.behind, outcome.nodes
    engine.backfill.drop(attempt.gang)
    found.remedies = Remedies(engine, attempt, request.ahead).find(refusal)
    return found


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


def _nearest_miss(engine: Engine, compiled: Compiled, shortfall: Shortfall, terms: Terms) -> str | None:
    if shortfall.nearest is None:
        return None
    context = engine.context
    node, used = context.vertices[shortfall.nearest], context.book.used(shortfall.nearest)
    recipe = compiled.slots[shortfall.slot][0]
    room, cause = context.book.room(recipe.id, node.vertex, terms)
    lacking = [
        f"{format_amount(name, short)} {name}"
        for name, amount in recipe.shape.requests.items()
        if (short := amount * (room + 1) - node.allocatable.get(name, 0) + used.get(name, 0)) > 0
    ]
    why = f"lacks {' and '.join(lacking)}" if lacking else f"has {word_cause(cause or '', {}).phrase}"
    return f"{node.name} {why}" + (f" for one more than its {room}" if room else "")
