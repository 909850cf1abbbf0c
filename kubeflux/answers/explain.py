"""Why one gang waits: what it needs, what removed which nodes, and the nearest miss."""

from msgspec import Struct

from fluxion.pack.model import Refusal, Shortfall
from kubeflux.answers.dry_run import DryRun, Waiting
from kubeflux.answers.remedies import Remedies
from kubeflux.answers.snapshot import Snapshot
from kubeflux.config import nearest
from kubeflux.shim.cache import GangInfo
from kubeflux.shim.needs import live_pods
from kuberuntime import kinds
from kuberuntime.quantity import format_amount
from sidecar.api.ids import GangId, HoldKey
from sidecar.api.phrases import counted
from sidecar.api.wire import Attempt, Part
from sidecar.facets.base import Unmet
from sidecar.facets.compiler import Compiled
from sidecar.facets.min_resources import excess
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
    dry_run = DryRun(snapshot.cache(), snapshot.config, snapshot.taken)
    info, gang_cache = _find(dry_run, namespace, name), dry_run.parts.gang_cache
    running = {pod.metadata.name: pod.spec.node_name for pod in live_pods(gang_cache, info.pods.values())}
    found = Explanation(str(info.id), running, nodes=len(dry_run.engine.context.hosts))
    async for turn in dry_run.turns():
        if isinstance(turn, Waiting):
            found.waiting = turn if turn.gang == found.gang else found.waiting
        elif turn[0].info is not info:
            dry_run.decide(*turn)
        else:
            _examine(dry_run, turn[1], found)
            found.waiting = dry_run.decide(*turn, wanted=True)
            break
    return found


def _find(dry_run: DryRun, namespace: str, name: str) -> GangInfo:
    kind, _, name = name.lower().rpartition("/")
    kind = kind.partition(".")[0].removesuffix("s")
    records = [info for info in dry_run.parts.gang_cache.by_id.values() if info.id.namespace == namespace]
    for info in records:
        if info.id.name == name and info.reader.kind.lower().endswith(kind):
            return info
    for info in sorted(records, key=lambda each: not each.unbound):
        for pod in info.pods.values():
            owners = [(each.kind.lower(), each.name) for each in pod.metadata.owner_references]
            if any(
                name == theirs and kind in ("", its) for its, theirs in (("pod", pod.metadata.name), *owners)
            ):
                return info
    if pod_found := dry_run.cache.store(kinds.POD).get(f"{namespace}/{name}"):
        raise ValueError(
            f"pod {namespace}/{name} is for the scheduler {pod_found.spec.scheduler_name}; "
            "if that is a name of ours, give it with --scheduler-name"
        )
    hint = f"; {nearest(name, sorted(info.id.name for info in records)[:1000])}"[:200] if records else ""
    raise ValueError(f"no pod of ours in the namespace {namespace} is, or belongs to, {name!r}{hint}")


def _examine(dry_run: DryRun, attempt: Attempt, found: Explanation) -> None:
    engine = dry_run.engine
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
        found.nearest_miss = _nearest_miss(dry_run, compiled, shortfall)
    if refusal.topology and refusal.best_domain:
        domain, room = refusal.best_domain
        found.nearest_miss = f"{refusal.topology}={domain} has room for {counted(room, 'pod')}"
    found.remedies = Remedies(dry_run, attempt).find(refusal)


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


def _nearest_miss(dry_run: DryRun, compiled: Compiled, shortfall: Shortfall) -> str | None:
    if shortfall.nearest is None:
        return None
    context = dry_run.engine.context
    host, used = context.vertices[shortfall.nearest], context.book.used(shortfall.nearest)
    recipe, terms = (
        compiled.slots[shortfall.slot][0],
        dry_run.engine.terms(Attempt(HoldKey.parse(""), GangId("", "", ""), [], Part(0))),
    )
    room, cause = context.book.room(recipe.id, host.vertex, terms)
    lacking = [
        f"{format_amount(name, short)} {name}"
        for name, amount in recipe.shape.requests.items()
        if (short := amount * (room + 1) - host.allocatable.get(name, 0) + used.get(name, 0)) > 0
    ]
    why = f"lacks {' and '.join(lacking)}" if lacking else f"has {(cause or '').rpartition(': ')[2]}"
    return f"{host.name} {why}" + (f" for one more than its {room}" if room else "")
