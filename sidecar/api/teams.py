"""The tree of Teams as it takes effect, and who belongs to which. The shim and the sidecar each keep one.

A mistake in a Team is data, and has a safe meaning, so that it stops nobody else.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from kuberuntime import kinds
from kuberuntime.cache import Cache
from kuberuntime.objects.core import Pod
from kuberuntime.objects.kubeflux import TeamSpec
from kuberuntime.objects.meta import ResourceList
from kuberuntime.quantity import amount, format_amount
from kuberuntime.selectors import matches_labels
from sidecar.api.annotations import TEAM, parse_duration

NO_TEAM = ""
DEVICES = ".deviceclass.resource.k8s.io/devices"
"""After the name of a DeviceClass, as in a ResourceQuota."""
KAI_QUEUE = "kai.scheduler/queue"
_VOLCANO_QUEUES = ("scheduling.volcano.sh/queue-name", "volcano.sh/queue-name")
_DEFAULT_QUEUES = ("default", "default-queue")  # operators write these unasked


class Mistake(NamedTuple):
    reason: str
    """Cycle, MissingParent, Unreadable, QuotaAboveLimit, ChildrenAboveQuota or QuotasAboveCluster."""
    message: str


@dataclass(slots=True)
class TeamInfo:
    """One Team as it takes effect. Amounts are in the units of pods' requests."""

    name: str
    parent: str = NO_TEAM
    quota: dict[str, int] = field(default_factory=dict)
    """Of a resource that only its children name, it has their sum."""
    limit: dict[str, int] = field(default_factory=dict)
    weight: float = 1.0
    min_runtime: float = 0.0
    """Its own, else its nearest ancestor's."""
    line: tuple[str, ...] = ()
    """Itself, its parent, and so on up."""
    children: list[str] = field(default_factory=list)
    mistakes: list[Mistake] = field(default_factory=list)

    def judged(self, resources: Collection[str], devices: Collection[str]) -> list[str]:
        """A quota of CPUs must not shield GPUs that are promised to others, so it is a quota of 0 of the `devices`."""
        return [name for name in resources if name in self.quota or name in devices]

    def covers(
        self, demand: Mapping[str, float], used: Callable[[str], float], devices: Collection[str]
    ) -> bool:
        """Whether its quota names some of the demand, and has room for it."""
        return not self.quota.keys().isdisjoint(demand) and all(
            demand[name] + used(name) <= self.quota.get(name, 0) for name in self.judged(demand, devices)
        )


class Teams:
    """False while the cluster has no Team. The tree is worked out when it is next read, so a burst costs once."""

    def __init__(self, cache: Cache) -> None:
        self.edition = 0
        """Rises with every change of a Team's spec, or of who is admitted."""
        self.regroupings = 0
        """Rises only with those that may put a pod in another team, or a team under another."""
        self._tree: dict[str, TeamInfo] | None = None
        self._promised: frozenset[str] | None = None
        self._admitting: dict[str, dict[str, None]] = {}
        self._listeners: list[Callable[[], object]] = []
        self._specs = cache.digest(kinds.TEAM, lambda team: team.spec)
        self._namespaces = cache.digest(kinds.NAMESPACE, lambda namespace: namespace.metadata.labels)
        self._specs.index("selects", lambda spec: (spec.namespace_selector is not None,))
        self._specs.subscribe(self._on_spec)
        self._namespaces.subscribe(self._on_namespace)

    def __len__(self) -> int:
        return len(self._specs)

    def __iter__(self) -> Iterator[TeamInfo]:
        """Parents before their children."""
        return iter(self._current().values())

    def get(self, name: str) -> TeamInfo | None:
        return self._current().get(name)

    def line(self, name: str) -> tuple[str, ...]:
        """The team and its ancestors. Empty for work with no team."""
        return team.line if (team := self.get(name)) else ()

    def promised(self) -> frozenset[str]:
        """The resources that any quota names."""
        if self._promised is None:
            self._promised = frozenset(name for team in self for name in team.quota)
        return self._promised

    def subscribe(self, listener: Callable[[], object]) -> None:
        self._listeners.append(listener)

    def admitting(self, namespace: str) -> Collection[str]:
        """First those that list the namespace, then the deepest in the tree, then by name."""
        if (found := self._admitting.get(namespace)) is None:
            labels = self._namespaces.get(namespace) or {}
            ranks = [
                (namespace not in spec.namespaces, -len(self.line(name)), name)
                for name, spec in self._specs.items()
                if namespace in spec.namespaces or matches_labels(spec.namespace_selector, labels)
            ]
            found = self._admitting[namespace] = dict.fromkeys(name for *_, name in sorted(ranks))
        return found

    def team_of(self, namespace: str, named: str = "") -> str:
        """Of a pod that has room already, and so must count somewhere whatever it names."""
        admitting = self.admitting(namespace) if self._specs else ()
        return named if named in admitting else next(iter(admitting), NO_TEAM)

    def choose(self, namespace: str, label: str = "", queue: str = "") -> str:
        """Of a pod that waits. Raises ValueError if it names a Team that it may not use."""
        if not self._specs:
            return NO_TEAM
        named = label or (queue if queue in self._specs else "")
        if named and named not in self.admitting(namespace) and (label or named not in _DEFAULT_QUEUES):
            if named in self._specs:
                raise ValueError(f"Team {named} does not admit the namespace {namespace}")
            why = self._specs.unreadable.get(named)
            raise ValueError(f"Team {named} cannot be read: {why}" if why else f"Team {named} does not exist")
        return self.team_of(namespace, named)

    def above_cluster(self, capacity: Mapping[str, int]) -> dict[str, Mistake]:
        """By top-level team. Their quotas stand, since nodes may yet come, but cannot all be met at once.

        A resource that `capacity` leaves out is not judged.
        """
        roots, found = [each for each in self if not each.parent], dict[str, Mistake]()
        for name, total in _summed_quotas(roots).items():
            if total > (has := capacity.get(name, total)):
                said = f"the quotas of {name} add up to {format_amount(name, total)}, "
                mistake = Mistake(
                    "QuotasAboveCluster", f"{said}and the cluster has {format_amount(name, has)}"
                )
                found |= {each.name: mistake for each in roots if each.quota.get(name)}
        return found

    def _current(self) -> dict[str, TeamInfo]:
        if self._tree is None:
            self._tree = build_tree(dict(self._specs.items()))
        return self._tree

    def _on_spec(self, old: TeamSpec | None, new: TeamSpec | None) -> None:
        before, after = (
            each and (each.parent, each.namespaces, each.namespace_selector) for each in (old, new)
        )
        self._changed(regroups=before != after)

    def _on_namespace(self, old: Mapping[str, str] | None, new: Mapping[str, str] | None) -> None:
        selectors = (spec.namespace_selector for spec in self._specs.lookup("selects", True))
        if any(matches_labels(each, old or {}) != matches_labels(each, new or {}) for each in selectors):
            self._changed(regroups=True)

    def _changed(self, regroups: bool) -> None:
        self.regroupings += regroups
        self.edition, self._tree, self._promised = self.edition + 1, None, None
        if regroups:
            self._admitting = {}
        for listener in self._listeners:
            listener()


def is_device(resource: str) -> bool:
    return "/" in resource


def queue_named_by(pod: Pod) -> str:
    """KAI's or Volcano's."""
    notes = pod.metadata.annotations
    return (
        pod.metadata.labels.get(KAI_QUEUE)
        or notes.get(_VOLCANO_QUEUES[0])
        or notes.get(_VOLCANO_QUEUES[1], "")
    )


def team_named_by(pod: Pod) -> str:
    return pod.metadata.labels.get(TEAM) or queue_named_by(pod)


def build_tree(specs: Mapping[str, TeamSpec]) -> dict[str, TeamInfo]:
    """Parents come before their children."""
    teams = {name: _read(name, specs[name]) for name in sorted(specs)}
    _cut_bad_links(teams)
    for team in teams.values():
        if team.parent:
            teams[team.parent].children.append(team.name)
    downwards = [each for each in teams.values() if not each.parent]
    for team in downwards:
        team.line = (team.name, *(teams[team.parent].line if team.parent else ()))
        if team.parent and not specs[team.name].min_runtime:
            team.min_runtime = teams[team.parent].min_runtime
        downwards += [teams[name] for name in team.children]
    for team in reversed(downwards):
        for name, total in _summed_quotas([teams[each] for each in team.children]).items():
            team.quota.setdefault(name, min(total, team.limit.get(name, total)))
    for team in downwards:
        _fit_children(team, [teams[each] for each in team.children])
    return {team.name: team for team in downwards}


def _read(name: str, spec: TeamSpec) -> TeamInfo:
    team = TeamInfo(name, spec.parent)
    team.quota, team.limit = _amounts(team, "quota", spec.quota), _amounts(team, "limit", spec.limit)
    if 0 <= spec.weight < float("inf"):
        team.weight = spec.weight
    else:
        team.mistakes.append(
            Mistake("Unreadable", f"weight: {spec.weight} is not 0 or more, so it counts as 1")
        )
    try:
        team.min_runtime = parse_duration(spec.min_runtime or "0s")
    except ValueError as error:
        team.mistakes.append(Mistake("Unreadable", f"minRuntime: {error}, so it is ignored"))
    for resource, most in team.limit.items():
        if team.quota.get(resource, 0) > most:
            quota, limit = (format_amount(resource, each) for each in (team.quota[resource], most))
            said = f"its quota of {quota} {resource} is above its limit, so it counts as {limit}"
            team.mistakes.append(Mistake("QuotaAboveLimit", said))
            team.quota[resource] = most
    return team


def _amounts(team: TeamInfo, field_name: str, written: ResourceList) -> dict[str, int]:
    """A quota that cannot be read promises nothing, and such a limit allows nothing."""
    amounts = {}
    for resource, quantity in written.items():
        try:
            if (value := amount(resource, quantity)) < 0:
                raise ValueError(f"{quantity!r} is below 0")
        except ValueError as error:
            value = 0
            team.mistakes.append(
                Mistake("Unreadable", f"{field_name} of {resource}: {error}, so it counts as 0")
            )
        amounts[resource] = value
    return amounts


def _cut_bad_links(teams: dict[str, TeamInfo]) -> None:
    """A team whose parent is missing, or that is in a cycle, stands at the top."""
    for team in teams.values():
        if team.parent and team.parent not in teams:
            said = f"its parent {team.parent} does not exist, so it stands at the top"
            team.mistakes.append(Mistake("MissingParent", said))
            team.parent = NO_TEAM
    seen: set[str] = set()
    for name in teams:
        path, at = [], name
        while at and at not in seen:
            seen.add(at)
            path.append(at)
            at = teams[at].parent
        cycle = path[path.index(at) :] if at in path else []
        for each in cycle:
            said = f"its parents form a cycle ({', '.join(cycle[:8])}), so it stands at the top"
            teams[each].mistakes.append(Mistake("Cycle", said))
            teams[each].parent = NO_TEAM


def _fit_children(parent: TeamInfo, children: list[TeamInfo]) -> None:
    """Children cannot be promised more than their parent has, so their quotas shrink in proportion."""
    for name, total in _summed_quotas(children).items():
        if total > (has := parent.quota[name]):
            said = f"its children's quotas of {name} add up to {format_amount(name, total)}, "
            said += f"so they shrink in proportion to its {format_amount(name, has)}"
            parent.mistakes.append(Mistake("ChildrenAboveQuota", said))
            for child in children:
                if name in child.quota:
                    child.quota[name] = child.quota[name] * has // total


def _summed_quotas(teams: list[TeamInfo]) -> Counter[str]:
    total: Counter[str] = Counter()
    for team in teams:
        total.update(team.quota)
    return total
