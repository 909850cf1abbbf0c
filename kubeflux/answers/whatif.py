"""Two dry runs, one with the suppositions and one without, and how they differ."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from kubeflux.answers import changes
from kubeflux.answers.dry_run import DryRun
from kubeflux.answers.manifests import read_manifests
from kubeflux.answers.snapshot import Snapshot
from kubeflux.shim.cache import GangCache
from kubeflux.shim.views import Shift, WhatIf
from kubeflux.workloads.model import Incomplete
from kubeflux.workloads.templates import IMAGINED
from kuberuntime import kinds
from kuberuntime.cache import Cache
from kuberuntime.objects.kubeflux import NodeReservation
from kuberuntime.selectors import matches_labels
from sidecar.api.phrases import counted
from sidecar.api.teams import Teams
from sidecar.api.topology import Topology
from sidecar.queries.clones import Clones


async def what_if(
    snapshot: Snapshot,
    manifests: Sequence[tuple[str, list[Any]]] = (),
    namespace: str = "default",
    drained: Sequence[str] = (),
    added: Sequence[tuple[str, int]] = (),
) -> WhatIf:
    """`manifests` are each file's name and documents; `added` are a node's name and how many more like it."""
    config, now, topology = snapshot.config, snapshot.taken, snapshot.topology or Topology()
    skipped: list[str] = []
    read = [
        each
        for source, documents in manifests
        for each in read_manifests(source, documents, namespace, now, skipped.append)
    ]
    before = {
        row.gang: row
        for row in await DryRun(snapshot.cache(), config, now, topology, snapshot.history).waiting()
    }
    cache, names = snapshot.cache(), [profile.scheduler_name for profile in config.profiles]
    for like, count in _totals(added).items():
        domains = topology.domains()[topology.homes[like]] if like in topology.homes else {}
        Clones(cache, like, domains).resize(count)
    evicted = [pod for name in dict.fromkeys(drained) for pod in changes.drain(cache, name, names, now)]
    submitted = changes.submit(cache, read, names)
    windows = [each.obj for each in read if each.kind is kinds.NODE_RESERVATION]
    submitted.notes += [_describe_window(each, cache) for each in windows]
    teams = [each.obj.metadata.name for each in read if each.kind is kinds.TEAM]
    submitted.notes += _mistakes(teams, cache)
    if manifests and not (submitted.sources or windows or teams):
        submitted.notes.append("The manifests make no pod that waits to be scheduled.")
    dry_run = DryRun(cache, config, now, topology, snapshot.history)
    _refuse_unreadable(dry_run.gangs, submitted.sources)
    uids = [*submitted.sources, *(f"{IMAGINED}{pod.metadata.key}" for pod in evicted)]
    brought = {info.id for uid in uids if (info := dry_run.gangs.info_of(uid))}
    after, new = await dry_run.waiting(), set(map(str, brought))
    shifts = [
        Shift(row.gang, before[row.gang].start, row.start, row.victims)
        for row in after
        if row.gang in before and row.gang not in new and before[row.gang].start != row.start
    ]
    delayed = [
        each
        for each in shifts
        if each.after is None or (each.before is not None and each.after > each.before)
    ]
    sooner = [each for each in shifts if each not in delayed]
    return WhatIf(
        [row for row in after if row.gang in new],
        [pod.metadata.key for pod in evicted],
        delayed,
        sooner,
        [*skipped, *submitted.notes],
    )


def _describe_window(window: NodeReservation, cache: Cache) -> str:
    """A mistyped selector would otherwise look like a window that delays nobody."""
    nodes = cache.store(kinds.NODE).values()
    taken = sum(matches_labels(window.spec.node_selector, node.metadata.labels) for node in nodes)
    return f"NodeReservation {window.metadata.name} takes {counted(taken, 'node')}."


def _mistakes(names: Sequence[str], cache: Cache) -> list[str]:
    """Of these Teams, and of their ancestors, whose quotas they may now exceed."""
    teams = Teams(cache)
    concerned = {each for name in names for each in teams.line(name)}
    return [
        f"Team {team.name}: {each.message}."
        for team in teams
        if team.name in concerned
        for each in team.mistakes
    ]


def _totals(added: Sequence[tuple[str, int]]) -> Counter[str]:
    totals: Counter[str] = Counter()
    for like, count in added:
        totals[like] += count
    if totals.total() > changes.MAX_ADDED:
        raise ValueError(f"{totals.total()} more nodes are over the limit of {changes.MAX_ADDED}")
    return totals


def _refuse_unreadable(gangs: GangCache, sources: Mapping[str, str]) -> None:
    """A gang whose labels or annotations make no sense is bad input, and not a gang that must wait."""
    for info, source in {gangs.info_of(uid): source for uid, source in sources.items()}.items():
        if info and isinstance(found := gangs.read(info), Incomplete) and found.reason == "SchedulerError":
            raise ValueError(f"{source}: {found.message}")
