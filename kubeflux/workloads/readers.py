"""The readers in order of precedence, and what applies to a gang however it was declared."""

import math
from collections.abc import Iterable, Mapping, Sequence

from kubeflux.workloads.late import excuse_late
from kubeflux.workloads.model import Declaration, Incomplete, Reader, Role, Sources
from kubeflux.workloads.operator_kind import OperatorKind
from kubeflux.workloads.operator_reader import OperatorReader
from kubeflux.workloads.owners import Operated, OwnerReader, Owners, by_controller
from kubeflux.workloads.rank import rank
from kubeflux.workloads.registry import KINDS, owner_kinds
from kubeflux.workloads.roster import Rosters
from kubeflux.workloads.succeeded import excuse_collected, has_succeeded
from kubeflux.workloads.topology import as_ours, constrain
from kuberuntime import kinds
from kuberuntime.objects.core import Pod
from kuberuntime.objects.meta import format_time
from sidecar.api.annotations import (
    EXPECTED_RUNTIME,
    KEEP_ROOM_FOR,
    REQUEUE_AFTER,
    duration_in,
    expected_runtime,
    read_placement,
)
from sidecar.api.ids import HoldKey


class LonePod(Reader):
    kind = "Pod"

    def group_of(self, pod: Pod) -> str | None:
        return pod.metadata.name

    def read(self, key: str, pods: Sequence[Pod]) -> Declaration | Incomplete:
        return Declaration(Role(1, pods))


class Readers:
    def __init__(self, sources: Sources) -> None:
        sources.cache.store(kinds.PRIORITY_CLASS)  # so that it has synced before the first read
        self.owners = Owners(sources, owner_kinds())
        self._rosters = Rosters(sources.cache, self.owners)
        self._readers: list[Reader] = []
        for kind in KINDS:
            if kind.reader:
                self._readers.append(kind.reader(sources, self.owners))
            elif isinstance(kind.owner, OperatorKind):
                self._readers.append(OperatorReader(kind.owner, sources, self.owners))
            elif kind.owner:
                self._readers.append(OwnerReader(kind.owner, self.owners))
        self._readers.append(LonePod())
        self._plain_readers = [each for each in self._readers if not isinstance(each, OperatorReader)]

    def gang_of(self, pod: Pod) -> tuple[Reader, str]:
        """The first reader that claims the pod, and the gang's name."""
        readers = self._readers if self.owners.names_an_operator(pod) else self._plain_readers
        return next((reader, name) for reader in readers if (name := reader.group_of(pod)))

    def read(
        self, reader: Reader, key: str, pods: Sequence[Pod], collected: Mapping[str, str], now: float
    ) -> Declaration | Incomplete:
        """The result's annotations are the group's, else the owner's, else the pod's."""
        pods = sorted(pods, key=rank) if len(pods) > 1 else pods
        declared = reader.read(key, pods)
        if isinstance(declared, Incomplete):
            return declared
        if earlier := self._of_earlier_runs(pods, declared.created):
            return self.read(reader, key, [pod for pod in pods if pod.uid not in earlier], collected, now)
        pod = next((pod for pod in reversed(pods) if not pod.spec.node_name), pods[-1])
        owner = self.owners.of(pod)
        below = {
            **pod.metadata.annotations,
            **_longest_run_time(pods),
            **(owner.annotations if owner else {}),
        }
        if isinstance(reader, OperatorReader):
            below = {key: value for key, value in below.items() if key not in reader.left_to_its_jobs}
        declared.annotations = {
            **below,
            **as_ours(self.owners.top_annotations(pod)),
            **declared.annotations,
        }
        declared.keep_room_for = duration_in(declared.annotations, KEEP_ROOM_FOR)
        declared.requeue_after = duration_in(declared.annotations, REQUEUE_AFTER)
        if label := self.owners.hold_label(pod):
            declared.holds.append(HoldKey.of_label(pod.metadata.namespace, label))
        if not isinstance(reader, LonePod):
            self._count(reader, declared, list(declared.root.all_pods()) or pods, collected, now)
        constrain(declared.root, declared.annotations, self.owners.first_ordinal)
        return declared

    def _count(
        self,
        reader: Reader,
        declared: Declaration,
        pods: Sequence[Pod],
        collected: Mapping[str, str],
        now: float,
    ) -> None:
        """Allow for members that are late or have finished, by their operator's object if we can see it."""
        each = [self.owners.operated(owned[0]) for owned in by_controller(pods)]
        found = next(filter(None, each), None)
        if found and isinstance(reader, OperatorReader):
            self._rosters.declare(declared, found, pods, collected)
            return
        whole = found is not None and not isinstance(reader, OwnerReader) and _is_one_gang(found, each, pods)
        if found and whole and self._rosters.amend(declared, found, pods, collected):
            return
        if not (found and whole) or any(one.late or one.after or one.exclusive for one in found.owner.sets):
            excuse_late(declared, pods, self.owners, now)
        excuse_collected(declared, pods, self.owners, collected)

    def is_of_earlier_run(self, reader: Reader, key: str, gone: Pod, others: Iterable[Pod]) -> bool:
        """Whether a pod that succeeded, and is now being collected, was no member of the others' run."""
        pods = [gone, *(pod for pod in others if not pod.finished)]
        try:
            declared = reader.read(key, pods)
        except ValueError:  # reported when the gang is read
            declared = None
        created = declared.created if isinstance(declared, Declaration) else None
        return gone.uid in self._of_earlier_runs(pods, created)

    def _of_earlier_runs(self, pods: Sequence[Pod], group_created: str | None) -> set[str]:
        """Pods that succeeded under the same group name before this run began. They are not its members.

        They have another owner; or none, and then the group has been made again since.
        """
        succeeded = [pod for pod in pods if has_succeeded(pod)]
        present = {_owner_uid(pod): pod for pod in pods if not pod.finished} if succeeded else {}
        made = [pod.metadata.creation_timestamp for pod in pods if present and _owner_uid(pod) in present]
        made += [owner.created for pod in present.values() if (owner := self.owners.of(pod))]
        began = min(filter(None, made), default="")

        def is_earlier(pod: Pod) -> bool:
            if owner := _owner_uid(pod):
                return owner not in present and _bound_at(pod) < began
            return _bound_at(pod) < (group_created or "")

        return {pod.uid for pod in succeeded if present and is_earlier(pod)}


def _is_one_gang(found: Operated, each: Sequence[Operated | None], pods: Sequence[Pod]) -> bool:
    """A group that a user wrote may have the pods of several owners."""
    names = {
        found.kind.gang_name("", pod.metadata.labels) if pod.metadata.controller else None for pod in pods
    }
    return len(names) == 1 and all(one and one.owner.uid == found.owner.uid for one in each)


def _longest_run_time(pods: Sequence[Pod]) -> dict[str, str]:
    """Each pod is booked for the time that it states, so the gang may borrow room only for the longest."""
    texts = {pod.metadata.annotations.get(EXPECTED_RUNTIME) for pod in pods if not pod.spec.node_name}
    stated = [{EXPECTED_RUNTIME: text} for text in texts if text is not None]
    return max(stated, key=lambda each: expected_runtime(each) or math.inf, default={})


def _owner_uid(pod: Pod) -> str:
    return owner.uid if (owner := pod.metadata.controller) else ""


def _bound_at(pod: Pod) -> str:
    placement = read_placement(pod.metadata.annotations)
    return max(pod.metadata.creation_timestamp or "", format_time(placement.at) if placement else "")
