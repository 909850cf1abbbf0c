"""Two rehearsals, one with the suppositions and one without, and how they differ."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from kubeflux.answers import changes
from kubeflux.answers.rehearsal import Rehearsal, Waiting
from kubeflux.answers.snapshot import Snapshot
from kubeflux.shim.templates import IMAGINED


class Shift(Struct):
    gang: str
    before: str | None
    after: str | None


class WhatIf(Struct):
    gangs: list[Waiting]
    """Those that the suppositions bring into the queue."""
    evicted: list[str]
    delayed: list[Shift]
    sooner: list[Shift]


async def what_if(
    snapshot: Snapshot,
    manifests: Sequence[tuple[str, list[Any]]] = (),
    namespace: str = "default",
    drained: Sequence[str] = (),
    added: Sequence[tuple[str, int]] = (),
) -> WhatIf:
    """`manifests` are each file's name and documents; `added` are a node's name and how many more like it."""
    config, now = snapshot.config, snapshot.taken
    before = {row.gang: row for row in await Rehearsal(snapshot.cache(), config, now).waiting()}
    cache, names = snapshot.cache(), [profile.scheduler_name for profile in config.profiles]
    for like, count in added:
        changes.Clones(cache, like).resize(count)
    evicted = [pod for name in drained for pod in changes.drain(cache, name, now)]
    made = [
        pod
        for source, documents in manifests
        for pod in changes.submit(cache, documents, source, namespace, names, now)
    ]
    rehearsal = Rehearsal(cache, config, now)
    uids = [pod.uid for pod in made] + [f"{IMAGINED}{pod.metadata.key}" for pod in evicted]
    records = {record for uid in uids if (record := rehearsal.parts.roster.record_of(uid))}
    after, new = await rehearsal.waiting(records), {record.key for record in records}
    shifts = [
        Shift(row.gang, before[row.gang].start, row.start)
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
        [row for row in after if row.gang in new], [pod.metadata.key for pod in evicted], delayed, sooner
    )
