"""Rules between pods: host ports, affinity, anti-affinity and spread. Each is a counter inside the search.

A counter counts, in each domain of a topology key, either the pods that a selector picks (a census), or the
pods that carry a tag. A host port is a tag, and so is a required anti-affinity term, which also binds the
pods that come later.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

from msgspec.msgpack import decode, encode

from fluxion.pack.model import Bound, Cause, Rule
from kuberuntime import kinds
from kuberuntime.objects.core import Affinity, Pod, PodAffinityTerm, TopologySpreadConstraint
from kuberuntime.objects.meta import LabelSelector
from kuberuntime.pod_resources import ANY_ADDRESS, host_ports
from kuberuntime.selectors import matches_labels
from sidecar.api.wire import Attempt, Member, Shape
from sidecar.facets.base import CompilesPods, Facet
from sidecar.facets.label_index import LabelIndex
from sidecar.facets.node_filters import NodeFilters
from sidecar.facets.node_rules import judge_labels, judge_taints
from sidecar.state.context import Context
from sidecar.state.followers import FollowsNodes, FollowsPods
from sidecar.state.records import BoundPod, NodeInfo, PodInfo, Recipe

_WEIGHT = 2  # of pod affinity, in kube-scheduler's default profile
_SOFT_SPREAD = -20
_UNBLAMED = Cause("", "")  # for a rule or a filter that refuses no pod

Tag: TypeAlias = tuple[Any, ...]
"""("port", address or None for any, protocol, port), or ("anti", namespace, encoded term)."""


@dataclass(slots=True, eq=False)
class _Counter:
    name: Hashable
    id: int
    namespace: str = ""
    terms: Sequence[PodAffinityTerm] = ()
    """A census counts the pods that match all of these. The counter of an "anti" tag repels them."""
    census: bool = False
    spread: bool = False
    """Terminating pods do not count."""
    node_filter: Hashable = None
    users: int = 0
    awaited: bool = False
    """A waiting pod may fit once the count rises."""
    refuses: bool = False
    """A pod with a rule on it was refused, so a change of labels may help that pod."""


class InterPodRules(Facet, CompilesPods, FollowsNodes, FollowsPods):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._book = context.book
        self._filters = NodeFilters(context)
        self._counters: dict[Hashable, _Counter] = {}
        self._selectors: LabelIndex[_Counter] = LabelIndex(context.pods)
        self._borrowed: list[_Counter] = []
        # A counter may be dropped while its gang still waits. Then any change of the kind wakes the queue, once.
        self._wake_on_seat = self._wake_on_labels = False
        self._namespaces = context.cache.digest(kinds.NAMESPACE, lambda namespace: namespace.metadata.labels)
        self._namespaces.subscribe(lambda _old, _new: self._recount())

    # Compiling

    def begin(self, attempt: Attempt) -> None:
        """Members constrain one another, so every counter must exist before any member's key is made."""
        earlier, self._borrowed = self._borrowed, []
        for shape in attempt.shapes:
            if shape.affinity or shape.spread or shape.ports:
                self._borrowed += [counter for counter, _ in self._rules(shape)]
                self._borrowed += map(self._of_tag, _tags(shape.namespace, shape.affinity, shape.ports))
        self._release(earlier)

    def concerns(self, shape: Shape, members: Sequence[Member]) -> bool:
        return bool(self._selectors)

    def key(self, shape: Shape, member: Member) -> Hashable:
        return frozenset(self._matching(shape.namespace, member.labels)) or None

    def prepare(self, recipe: Recipe, key: frozenset[_Counter] | None) -> None:
        shape, matched = recipe.shape, sorted(key or (), key=lambda counter: counter.id)
        held = [self._of_tag(tag) for tag in _tags(shape.namespace, shape.affinity, shape.ports)]
        recipe.marks += [counter.id for counter in held]
        for counter in matched:
            counter.users += 1
            held.append(counter)
            if counter.census:
                recipe.marks.append(counter.id)
            else:
                cause = Cause("affinity", "a pod nearby whose anti-affinity repels this one")
                recipe.rules.append(Rule(counter.id, Bound.AT_MOST, cause))
        if shape.one_per_node:
            held.append(self._of_tag(("port", shape.one_per_node)))
            recipe.marks.append(held[-1].id)
            recipe.rules.append(
                Rule(held[-1].id, Bound.AT_MOST, Cause("resources", "a part of this job already"))
            )
        for counter, rule in self._rules(shape):
            held.append(counter)
            recipe.rules.append(rule(may_go_first=counter in matched))
        recipe.undo.append(partial(self._release, held))

    def refused(self, recipe: Recipe) -> None:
        wanted = {rule.counter for rule in recipe.rules if rule.bound in (Bound.NEEDS, Bound.SKEW)}
        for counter in self._borrowed if recipe.rules else ():
            counter.refuses = True
            counter.awaited |= counter.id in wanted

    def _rules(self, shape: Shape) -> Iterator[tuple[_Counter, partial[Rule]]]:
        """Each counter has been acquired."""

        def rule(
            counter: _Counter, bound: Bound, cause: Cause, **more: int
        ) -> tuple[_Counter, partial[Rule]]:
            return counter, partial(Rule, counter.id, bound, cause, **more)  # type: ignore[arg-type]

        for address, protocol, port in shape.ports:
            cause = Cause("port", f"host port {port}/{protocol} in use")
            for rival in (None,) if address == ANY_ADDRESS else (address, ANY_ADDRESS):
                yield rule(self._of_tag(("port", rival, protocol, port)), Bound.AT_MOST, cause)
        census = partial(self._census, shape.namespace)
        near, apart = (
            (shape.affinity.pod_affinity, shape.affinity.pod_anti_affinity)
            if shape.affinity
            else (None, None)
        )
        for term in near.required if near else ():
            cause = Cause("affinity", f"no pod that the pod affinity needs in their {term.topology_key}")
            yield rule(census(term.topology_key, near.required if near else ()), Bound.NEEDS, cause)
        for term in apart.required if apart else ():
            cause = Cause("affinity", f"a pod in their {term.topology_key} that the anti-affinity avoids")
            yield rule(census(term.topology_key, [term]), Bound.AT_MOST, cause)
        for sign, affinity in ((_WEIGHT, near), (-_WEIGHT, apart)):
            for each in affinity.preferred if affinity else ():
                term = each.pod_affinity_term
                yield rule(
                    census(term.topology_key, [term]), Bound.PREFER, _UNBLAMED, limit=sign * each.weight
                )
        for spread in shape.spread:
            counter = self._spread(shape, spread)
            if spread.when_unsatisfiable == "DoNotSchedule":
                cause = Cause("spread", f"no place within the topology spread over {spread.topology_key}")
                yield rule(
                    counter, Bound.SKEW, cause, limit=spread.max_skew, min_domains=spread.min_domains or 0
                )
            else:
                yield rule(counter, Bound.PREFER, _UNBLAMED, limit=_SOFT_SPREAD)

    # Counters. Whoever gets one from the next three must release it.

    def _of_tag(self, tag: Tag) -> _Counter:
        counter = self._counters.get(tag)
        if counter is None and tag[0] == "port":
            counter = self._add(_Counter(tag, self._book.add_counter(None)))
        elif counter is None:
            term = decode(tag[2], type=PodAffinityTerm)
            counter = self._add(_Counter(tag, self._book.add_counter(term.topology_key), tag[1], [term]))
        counter.users += 1
        return counter

    def _census(self, namespace: str, key: str, terms: Sequence[PodAffinityTerm]) -> _Counter:
        name = encode((namespace, key, terms))
        counter = self._counters.get(name) or self._add(
            _Counter(name, self._book.add_counter(key), namespace, terms, census=True)
        )
        counter.users += 1
        return counter

    def _spread(self, shape: Shape, spread: TopologySpreadConstraint) -> _Counter:
        keys = sorted(
            {
                each.topology_key
                for each in shape.spread
                if each.when_unsatisfiable == spread.when_unsatisfiable
            }
        )
        eligible = Shape(shape.namespace)
        if spread.node_affinity_policy == "Honor":
            eligible.node_selector = shape.node_selector
            eligible.affinity = Affinity(shape.affinity.node_affinity if shape.affinity else None)
        tolerations = shape.tolerations if spread.node_taints_policy == "Honor" else None
        among = encode((keys, eligible.node_selector, eligible.affinity, tolerations))
        selector = None if spread.label_selector == LabelSelector() else spread.label_selector
        name = encode((shape.namespace, spread.topology_key, selector, among))

        def judge(node: NodeInfo) -> tuple[Cause | None, int]:
            affinity = eligible.affinity.node_affinity if eligible.affinity else None
            cause = judge_labels(eligible.node_selector, affinity, node)[0]
            cause = cause or (None if tolerations is None else judge_taints(tolerations, node)[0])
            return _UNBLAMED if cause or not all(key in node.domains for key in keys) else None, 0

        counter = self._counters.get(name)
        if counter is None:
            number = self._book.add_counter(spread.topology_key, self._filters.acquire(among, judge))
            terms = [PodAffinityTerm(selector)]
            counter = self._add(
                _Counter(name, number, shape.namespace, terms, True, spread=True, node_filter=among)
            )
        counter.users += 1
        return counter

    def _add(self, counter: _Counter) -> _Counter:
        self._counters[counter.name] = counter
        if counter.terms:
            self._selectors.add(counter, counter.terms[0].label_selector)
        if counter.census:
            for info in self._selectors.pods_for(counter):
                if self._counts(counter, info):
                    self._book.mark(info.seat, counter.id)
        return counter

    def _release(self, counters: Sequence[_Counter]) -> None:
        for counter in counters:
            counter.users -= 1
            if counter.users:
                continue
            del self._counters[counter.name]
            self._wake_on_seat |= counter.awaited
            self._wake_on_labels |= counter.refuses
            if counter.terms:
                self._selectors.remove(counter)
            self._book.drop_counter(counter.id)
            if counter.node_filter is not None:
                self._filters.release(counter.node_filter)

    # Matching

    def _matching(self, namespace: str, labels: Mapping[str, str]) -> Iterator[_Counter]:
        return (
            counter
            for counter in self._selectors.owners_for(labels)
            if self._picks(counter, namespace, labels)
        )

    def _picks(self, counter: _Counter, namespace: str, labels: Mapping[str, str]) -> bool:
        for term in counter.terms:
            if term.namespace_selector is None:
                in_scope = namespace in (term.namespaces or (counter.namespace,))
            else:
                theirs = self._namespaces.get(namespace) or {}
                in_scope = namespace in term.namespaces or matches_labels(term.namespace_selector, theirs)
            if not (in_scope and matches_labels(term.label_selector, labels)):
                return False
        return True

    def _counts(self, counter: _Counter, info: PodInfo) -> bool:
        leaving = counter.spread and info.pod is not None and info.pod.terminating
        return not leaving and self._picks(counter, info.namespace, info.labels)

    # The cluster

    def node_added(self, node: NodeInfo) -> None:
        self._filters.review([node])

    def node_changed(self, node: NodeInfo) -> None:
        self._filters.review([node])

    def transform(self, pod: Pod) -> Hashable:
        return _tags(pod.metadata.namespace, pod.spec.affinity, host_ports(pod.spec)) or None

    def seated(self, info: PodInfo) -> None:
        for tag in self._tags_of(info):
            self._book.mark(info.seat, self._of_tag(tag).id)
        if self._wake_on_seat:
            self._wake_all()
        if self._selectors:
            self._selectors.add_pod(info)
            self._enrol(info, list(self._selectors.owners_for(info.labels)))

    def bound(self, info: PodInfo) -> None:
        assert info.member is not None
        self._selectors.remove_pod(info, info.member.labels)
        self.seated(info)
        if info.member.labels != info.labels:
            self._enrol(info, list(self._selectors.owners_for(info.member.labels)))

    def changed(self, info: PodInfo, old: BoundPod) -> None:
        assert info.pod is not None
        if (old.labels, old.terminating) == (info.labels, info.pod.terminating):
            return
        if self._wake_on_labels:
            self._wake_all()
        if self._selectors:
            self._selectors.remove_pod(info, old.labels)
            self._selectors.add_pod(info)
            self._enrol(
                info, [*self._selectors.owners_for(old.labels), *self._selectors.owners_for(info.labels)]
            )
            self.context.events.reshaped() if old.labels != info.labels else self.context.events.freed()

    def leaving(self, info: PodInfo) -> None:
        self._selectors.remove_pod(info, info.labels)
        if tags := self._tags_of(info):
            self._release([self._counters[tag] for tag in tags])

    def _tags_of(self, info: PodInfo) -> tuple[Tag, ...]:
        """An assumed pod's tags are held by its recipe."""
        return (info.pod and info.pod.extras[self.index]) or ()

    def _enrol(self, info: PodInfo, counters: Sequence[_Counter]) -> None:
        for counter in counters:
            if not counter.census:
                continue
            if not self._counts(counter, info):
                self._book.unmark(info.seat, counter.id)
                continue
            self._book.mark(info.seat, counter.id)
            if counter.awaited:
                counter.awaited = False
                self.context.events.reshaped()

    def _recount(self) -> None:
        """A namespace's labels changed."""
        affected = [c for c in self._counters.values() if any(term.namespace_selector for term in c.terms)]
        if affected:
            for info in self.context.pods.values():
                self._enrol(info, affected)
        if affected or self._wake_on_labels:
            self._wake_all()

    def _wake_all(self) -> None:
        self._wake_on_seat = self._wake_on_labels = False
        self.context.events.reshaped()


def _tags(
    namespace: str, affinity: Affinity | None, ports: Sequence[tuple[str, str, int]]
) -> tuple[Tag, ...]:
    if not (ports or affinity):
        return ()
    tags: list[Tag] = [("port", each, protocol, port) for at, protocol, port in ports for each in (at, None)]
    if affinity and affinity.pod_anti_affinity:
        tags += [("anti", namespace, encode(term)) for term in affinity.pod_anti_affinity.required]
    return tuple(dict.fromkeys(tags))
