"""The objects that own pods, and the gang that each one is."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from kubeflux.workloads.model import Declaration, Incomplete, Reader, Role, Sources
from kubeflux.workloads.operator_kind import OperatorKind
from kubeflux.workloads.owner_kind import (
    GROUP_SIZE,
    Address,
    Owner,
    OwnerKind,
    controller_of,
    minimum_of,
    opts_out,
)
from kubeflux.workloads.unseen import UnseenOwners
from kuberuntime import kinds
from kuberuntime.kinds import Kind
from kuberuntime.objects.core import Pod
from kuberuntime.store import Store
from sidecar.api.annotations import HOLD

_DEEPEST = 6  # ends a circle of owners


class Operated(NamedTuple):
    """The operator's object that says which pods a gang has."""

    kind: OperatorKind[Any]
    owner: Owner
    top: Owner
    """The one that its user wrote."""


class Owners:
    def __init__(self, sources: Sources, owner_kinds: Iterable[OwnerKind[Any]]) -> None:
        self._regroup, self._reread = sources.regroup, sources.reread
        self.kinds = {each.name: each for each in owner_kinds}
        self._operators = {
            _type_of(each.api): each for each in self.kinds.values() if isinstance(each, OperatorKind)
        }
        self._by_label = [(each.name_label, key) for key, each in self._operators.items() if each.name_label]
        self._stores = {
            _type_of(each.api): sources.cache.digest(each.api, each.owner) for each in self.kinds.values()
        }
        self._jobs = self._stores[_type_of(kinds.JOB)]
        self._jobs.index("parent", lambda owner: (owner.parent,) if owner.parent else ())
        self.unseen = UnseenOwners(sources)
        self.unread_successes: Mapping[str, int] = {}
        """By a Job's uid, how many of its succeeded pods exist but are not given to readers."""
        for store in self._stores.values():
            store.index("controller", lambda owner: (owner.controller,) if owner.controller else ())
        for store in self._stores.values():
            store.subscribe(self._on_owner)

    def of(self, pod: Pod) -> Owner | None:
        """Its controller, with the labels of that one's."""
        owner = self.get(controller_of(pod.metadata))
        if owner and (above := self.above(owner)):
            return replace(owner, labels={**owner.labels, **above.labels})
        return owner

    def store(self, kind: Kind[Any]) -> Store[Owner]:
        return self._stores[_type_of(kind)]

    def chain(self, pod: Pod) -> list[Address]:
        """From its controller up to the first owner that we cannot see; then the one that its labels name."""
        meta = pod.metadata
        found, address = list[Address](), controller_of(meta)
        while address and len(found) < _DEEPEST:
            found.append(address)
            address = owner.controller if (owner := self.get(address)) else None
        for label, kind in self._by_label if found else ():
            if name := meta.labels.get(label):
                found.append((*kind, f"{meta.namespace}/{name}"))
        return found

    def names_an_operator(self, pod: Pod) -> bool:
        """Whether or not we can see that operator's object."""
        return bool(pod.metadata.owner_references) and any(
            each[:2] in self._operators for each in self.chain(pod)
        )

    def operated(self, pod: Pod) -> Operated | None:
        chain = (each for each in self.chain(pod) if each[:2] in self._operators)
        seen = [(self._operators[each[:2]], owner) for each in chain if (owner := self.get(each))]
        makers = [each for each in seen if not each[0].delegates]
        return Operated(*makers[-1], seen[-1][1]) if makers else None

    def top_annotations(self, pod: Pod) -> Mapping[str, str]:
        """Those of the operators' objects above it."""
        found = self.operated(pod)
        return {**found.owner.annotations, **found.top.annotations} if found else {}

    def hold_label(self, pod: Pod) -> str | None:
        """Its own, else that of its top owner, which may have no template to put it in."""
        if (label := pod.metadata.labels.get(HOLD)) or not pod.metadata.owner_references:
            return label
        return found.top.labels.get(HOLD) if (found := self.operated(pod)) else None

    def jobs_below(self, owner: Owner) -> list[Owner]:
        address = (*_type_of(self.kinds[owner.kind].api), owner.key)
        return [job for job in self._jobs.lookup("controller", address) if job.controller_uid == owner.uid]

    def above(self, owner: Owner) -> Owner | None:
        return self.get(owner.controller)

    def get(self, address: Address | None) -> Owner | None:
        store = self._stores.get(address[:2]) if address else None
        return store.get(address[2]) if address and store is not None else None

    def has(self, kind: Kind[Any], key: str) -> bool:
        return key in self._stores[_type_of(kind)]

    def jobs_under(self, parent: str) -> list[Owner]:
        return self._jobs.lookup("parent", parent)

    def jobs_of(self, pods: Iterable[Pod]) -> list[Owner]:
        """The Jobs of a gang's pods, and their siblings in the same group, which may have no pod left."""
        jobs: dict[str, Owner] = {}
        for pod, *_ in by_controller(pods):
            job, reference = self.of(pod), pod.metadata.controller
            if job and reference and (job.kind, job.uid) == ("Job", reference.uid) and job.uid not in jobs:
                siblings = self.jobs_under(job.parent) if job.group else []
                jobs |= {each.uid: each for each in (job, *siblings) if each.group == job.group}
        return list(jobs.values())

    def first_ordinal(self, pod: Pod) -> int:
        return owner.first_ordinal if (owner := self.of(pod)) else 0

    def label(self, pod: Pod, key: str) -> str | None:
        """The owner's, else the pod's own."""
        owner = self.of(pod) if pod.metadata.owner_references else None
        return (owner.labels.get(key) if owner else None) or pod.metadata.labels.get(key)

    def _on_owner(self, old: Owner | None, new: Owner | None) -> None:
        if new is None:  # its pods stay together until they go too
            return
        for sibling in self.jobs_under(new.parent) if new.group or new.succeeded else ():
            self._reread(sibling.uid)
        if old and replace(old, succeeded=new.succeeded, given_up=new.given_up, ended=new.ended) == new:
            self._reread(new.uid)
            return
        for uid in dict.fromkeys(self._uids_from(new, len(self._stores))):
            self._regroup(uid)

    def _uids_from(self, owner: Owner, depth: int) -> Iterator[str]:
        """Its own, and those of the owners below it. `depth` ends a circle of owners."""
        yield owner.uid
        address = (*_type_of(self.kinds[owner.kind].api), owner.key)
        for store in self._stores.values() if depth else ():
            for below in store.lookup("controller", address):
                yield from self._uids_from(below, depth - 1)


class OwnerReader(Reader):
    """Each object of one kind is a gang, of the pods below it."""

    def __init__(self, kind: OwnerKind[Any], owners: Owners) -> None:
        self.kind, self._kind, self._owners = kind.name, kind, owners
        self._type, self._through = _type_of(kind.api), [_type_of(each) for each in kind.through]

    def group_of(self, pod: Pod) -> str | None:
        reference = pod.metadata.controller
        if reference is None or (address := self._address(pod)) is None:
            return None
        name, owner = address[2].partition("/")[2], self._owners.get(address)
        if owner is None:
            return name if self._owners.unseen.may_yet_show(self._kind.api, reference.uid) else None
        if opts_out(self._owners.top_annotations(pod), owner.annotations, pod.metadata.annotations):
            return None
        return name if self._kind.gang_by_default or self._owners.label(pod, GROUP_SIZE) else None

    def read(self, key: str, pods: Sequence[Pod]) -> Declaration | Incomplete:
        owner = self._owners.get((*self._type, key))
        if owner is None:
            return Incomplete(f"{self.kind} {key} does not exist")
        if not self._through:  # leave out the pods of an earlier object of that name
            pods = [
                pod for pod in pods if (mine := pod.metadata.controller) and mine.uid == owner.uid
            ] or pods
        at_once = 1 if owner.ordered else max(owner.size - owner.optional, 1)
        minimum = minimum_of(at_once, self._owners.label(pods[-1], GROUP_SIZE))
        root = self._by_role(minimum, dict(owner.roles), pods) if owner.roles else Role(minimum, pods)
        return Declaration(root, owner.annotations, owner.created)

    def _address(self, pod: Pod) -> Address | None:
        """Of the owner of this kind, in the chain above the pod."""
        address = controller_of(pod.metadata)
        for _ in self._through:
            if address and address[:2] in self._through:
                between = self._owners.get(address)
                address = between.controller if between else None
        return address if address and address[:2] == self._type else None

    def _by_role(self, minimum: int, minimums: dict[str, int], pods: Sequence[Pod]) -> Role:
        """The roles' minimums count only if the gang's covers them all."""
        members: dict[str, list[Pod]] = {name: [] for name in minimums}
        for pod in pods:
            members.setdefault(pod.metadata.labels.get(self._kind.role_label, ""), []).append(pod)
        needed = minimums if minimum >= sum(minimums.values()) else {}
        return Role(
            minimum, roles=[Role(needed.get(name, 0), each, name=name) for name, each in members.items()]
        )


def _type_of(kind: Kind[Any]) -> tuple[str, str]:
    return kind.api_version, kind.kind


def by_controller(pods: Iterable[Pod]) -> Iterable[list[Pod]]:
    """Pods that have none are left out."""
    owned: dict[str, list[Pod]] = {}
    for pod in pods:
        if reference := pod.metadata.controller:
            owned.setdefault(reference.uid, []).append(pod)
    return owned.values()
