"""Why one gang waits: what it needs, what removed which nodes, and the nearest miss."""

from msgspec import Struct

from fluxion.pack.model import Refusal, Shortfall
from kubeflux.answers.rehearsal import Rehearsal, Waiting
from kubeflux.answers.remedies import Remedies
from kubeflux.answers.snapshot import Snapshot
from kubeflux.config import nearest
from kubeflux.shim.assessment import live_pods
from kubeflux.shim.roster import Record
from kuberuntime import kinds
from kuberuntime.quantity import format_amount
from sidecar.compiler import Compiled
from sidecar.facet import Unmet
from sidecar.min_resources import excess
from sidecar.phrases import counted
from sidecar.wire import Attempt, Part
from sidecar.wording import tally


class Removal(Struct):
    nodes: int
    cause: str
    message: str


class Explanation(Struct, rename="camel"):
    gang: str
    running: dict[str, str]
    """The node of each pod that runs."""
    waiting: Waiting | None = None
    needs: list[str] = []
    nodes: int = 0
    removed: list[Removal] = []
    nearest_miss: str | None = None
    remedies: list[str] = []
    """Each was checked by matching."""


async def explain(snapshot: Snapshot, namespace: str, name: str) -> Explanation:
    """`name` is that of a pod, an owner or a group, and may begin with its kind, as in job/train."""
    rehearsal = Rehearsal(snapshot.cache(), snapshot.config, snapshot.taken)
    record, roster = _find(rehearsal, namespace, name), rehearsal.parts.roster
    running = {pod.metadata.name: pod.spec.node_name for pod in live_pods(roster, record.pods.values())}
    found = Explanation(record.key, running, nodes=len(rehearsal.engine.context.hosts))
    async for turn in rehearsal.turns():
        if isinstance(turn, Waiting):
            found.waiting = turn if turn.gang == record.key else found.waiting
        elif turn[0].record is not record:
            rehearsal.decide(*turn)
        else:
            _examine(rehearsal, turn[1], found)
            found.waiting = rehearsal.decide(*turn, wanted=True)
            break
    return found


def _find(rehearsal: Rehearsal, namespace: str, name: str) -> Record:
    kind, _, name = name.lower().rpartition("/")
    kind = kind.partition(".")[0].removesuffix("s")
    records = [record for record in rehearsal.parts.roster.gangs.values() if record.namespace == namespace]
    for record in records:
        if record.name == name and record.reader.kind.lower().endswith(kind):
            return record
    for record in sorted(records, key=lambda each: not each.unbound):
        for pod in record.pods.values():
            owners = [(each.kind.lower(), each.name) for each in pod.metadata.owner_references]
            if any(
                name == theirs and kind in ("", its) for its, theirs in (("pod", pod.metadata.name), *owners)
            ):
                return record
    if pod_found := rehearsal.cache.store(kinds.POD).get(f"{namespace}/{name}"):
        raise ValueError(
            f"pod {namespace}/{name} is for the scheduler {pod_found.spec.scheduler_name}; "
            "if that is a name of ours, give it with --scheduler-name"
        )
    hint = f"; {nearest(name, sorted(record.name for record in records)[:1000])}"[:200] if records else ""
    raise ValueError(f"no pod of ours in the namespace {namespace} is, or belongs to, {name!r}{hint}")


def _examine(rehearsal: Rehearsal, attempt: Attempt, found: Explanation) -> None:
    engine = rehearsal.engine
    found.needs = _needs(attempt)
    try:
        compiled = engine.compiler.compile(attempt)
    except Unmet:
        return
    refusal = engine.context.book.plan(compiled.gate, engine.terms(attempt))
    if not isinstance(refusal, Refusal):
        return
    for shortfall in [each for each in refusal.shortfalls if each.slot < len(compiled.slots)][:1]:
        requests = compiled.slots[shortfall.slot][0].shape.requests
        found.removed = [Removal(*each) for each in tally(shortfall.rejected, requests, shortfall.most_free)]
        found.nearest_miss = _nearest_miss(rehearsal, compiled, shortfall)
    if refusal.topology and refusal.best_domain:
        domain, room = refusal.best_domain
        found.nearest_miss = f"{refusal.topology}={domain} has room for {counted(room, 'pod')}"
    found.remedies = Remedies(rehearsal, attempt).find(refusal)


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


def _nearest_miss(rehearsal: Rehearsal, compiled: Compiled, shortfall: Shortfall) -> str | None:
    if shortfall.nearest is None:
        return None
    context = rehearsal.engine.context
    host, used = context.vertices[shortfall.nearest], context.book.used(shortfall.nearest)
    recipe, terms = compiled.slots[shortfall.slot][0], rehearsal.engine.terms(Attempt("", "", [], Part(0)))
    room, cause = context.book.room(recipe.id, host.vertex, terms)
    lacking = [
        f"{format_amount(name, short)} {name}"
        for name, amount in recipe.shape.requests.items()
        if (short := amount * (room + 1) - host.allocatable.get(name, 0) + used.get(name, 0)) > 0
    ]
    why = f"lacks {' and '.join(lacking)}" if lacking else f"has {(cause or '').rpartition(': ')[2]}"
    return f"{host.name} {why}" + (f" for one more than its {room}" if room else "")
