"""Sorts the pods below an operator's object into gangs. `Rosters` gives those their roles."""

from collections.abc import Sequence
from typing import Any

from kubeflux.workloads.model import Declaration, Incomplete, Reader, Role, Sources
from kubeflux.workloads.operator_kind import OperatorKind
from kubeflux.workloads.owner_kind import Address, Owner, opts_out
from kubeflux.workloads.owners import Owners
from kuberuntime.objects.core import Pod
from sidecar.api.ids import GangId


class OperatorReader(Reader):
    def __init__(self, kind: OperatorKind[Any], sources: Sources, owners: Owners) -> None:
        self.kind, self._kind, self._owners, self._changed = kind.name, kind, owners, sources.changed
        self._type, self._store = (kind.api.api_version, kind.api.kind), owners.store(kind.api)
        self.left_to_its_jobs = kind.left_to_its_jobs
        self._store.subscribe(self._on_owner)

    def group_of(self, pod: Pod) -> str | None:
        reference = pod.metadata.controller
        if reference is None or (address := self._address(pod)) is None:
            return None
        if not self._kind.is_member(pod.metadata.labels):
            return None
        if self._owners.get(address):
            between = owner.annotations if (owner := self._owners.of(pod)) else {}
            if opts_out(self._owners.top_annotations(pod), between, pod.metadata.annotations):
                return None
        elif not (
            self._store.forbidden
            or address[2] in self._store.unreadable
            or self._owners.unseen.may_yet_show(self._kind.api, reference.uid)
        ):
            return None
        return self._kind.gang_name(address[2].partition("/")[2], pod.metadata.labels)

    def read(self, key: str, pods: Sequence[Pod]) -> Declaration | Incomplete:
        address, api = self._address(pods[-1]), self._kind.api
        key = address[2] if address else key
        if self._store.forbidden:
            return Incomplete(
                f"the scheduler may not read {self.kind} {key}, so it cannot tell which pods start together; add to "
                f"its ClusterRole: {{apiGroups: [{api.group}], resources: [{api.plural}], verbs: [list, watch]}}"
            )
        if owner := self._store.get(key):
            return Declaration(Role(len(pods), pods), created=owner.created)
        why = self._store.unreadable.get(key)
        return Incomplete(f"{self.kind} {key} " + (f"cannot be read: {why}" if why else "does not exist"))

    def _address(self, pod: Pod) -> Address | None:
        return next((each for each in self._owners.chain(pod) if each[:2] == self._type), None)

    def _on_owner(self, old: Owner | None, new: Owner | None) -> None:
        """Where a pod owns pods, no chain of owners leads down to them."""
        if new:
            self._changed(GangId(self.kind, new.key.partition("/")[0], new.name))
