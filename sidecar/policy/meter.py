"""Enters bound pods in the ledger of usage, and tells the shim how the teams stand. With no Team it does nothing."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple

from kuberuntime.objects.core import Pod
from kuberuntime.objects.meta import find_condition, parse_time
from sidecar.api.annotations import parse_duration
from sidecar.api.teams import DEVICES
from sidecar.api.usage import Account, own_work_of
from sidecar.api.wire import Standing
from sidecar.policy.usage import Seconds, UsageLedger
from sidecar.state.bound_pods import BoundPods
from sidecar.state.context import Context
from sidecar.state.followers import FollowsNodes
from sidecar.state.records import BoundPod, NodeInfo, PodInfo

_TELLS_EVERY = 60.0
_PRESENT = 1 / 28
"""What a team has now weighs as much as having had it for this part of a half-life: 6 hours of 7 days."""
_MOST_PAST = 1 / 14
"""No more is held against a team than the whole cluster for this part of a half-life: 12 hours of 7 days."""


class _Metered(NamedTuple):
    account: Account
    requests: Mapping[str, int]
    claims: Mapping[Hashable, Mapping[str, int]]


class Meter(FollowsNodes):
    def __init__(self, context: Context, pods: BoundPods) -> None:
        self._context, self._pods, self._teams = context, pods, context.teams
        self._half_life = parse_duration(context.settings.usage_half_life)
        self.ledger = UsageLedger(self._half_life, context.clock(), self._beyond_quotas)
        self._metered: dict[str, _Metered] = {}
        self._claims: Counter[tuple[Account, Hashable]] = Counter()
        self._seen: set[str] = set()  # while an earlier process's ledger is awaited
        self._not_before = 0.0  # when the last Team was deleted
        self._offered: dict[str, Mapping[str, int]] = {}
        self._capacity: Counter[str] = Counter()
        self._due = math.inf
        self._started = False

    def start(self) -> Standing | None:
        """A session opens. Before the first, the watches may show a pod ahead of the Team that it belongs to."""
        if not self._started:
            self._started = True
            self._context.use.on_charge, self._context.events.standing = self._on_charge, self._standing
            self._pods.store.subscribe(self._on_pod)
            self._teams.subscribe(self.outdated)
            for info in self._context.pods.values() if self._teams else ():
                self._on_charge(info)
        self.outdated()
        return self._standing()

    def outdated(self) -> None:
        self._due = -math.inf

    def count_finished(self, pods: Iterable[Pod]) -> None:
        """Those that ended while nobody looked. Their claims are gone, so their DRA devices are not counted."""
        for pod in pods:
            ready = find_condition(pod.status.conditions, "Ready")
            if pod.finished and pod.spec.node_name and ready and ready.last_transition_time:
                ended, bound = parse_time(ready.last_transition_time), self._pods.digest(pod)
                if ended > max(bound.started, self.ledger.through) and pod.uid not in self._seen:
                    account = Account(self._teams.team_of(bound.namespace, bound.named_team), bound.namespace)
                    self.ledger.note(account, bound.requests, 1, bound.started)
                    self.ledger.note(account, bound.requests, -1, min(ended, self._context.clock()))

    def node_added(self, node: NodeInfo) -> None:
        self.node_removed(node)
        self._offered[node.name] = node.allocatable
        self._capacity.update(node.allocatable)

    def node_changed(self, node: NodeInfo) -> None:
        if node.allocatable != self._offered.get(node.name):
            self.node_added(node)

    def node_removed(self, node: NodeInfo) -> None:
        self._capacity.subtract(self._offered.pop(node.name, {}))
        self.outdated()

    def _on_charge(self, info: PodInfo) -> None:
        if info.pod is None:
            return
        now, old = self._context.clock(), self._metered.get(info.uid)
        if (charge := self._context.book.accounts.charges.get(info.seat)) is None:
            self._not_before = now
            self._end(info.uid)
            return
        if (new := _Metered(Account(info.team, info.namespace), info.pod.requests, charge.shared)) != old:
            self._metered[info.uid] = new
            self._note(new, 1, now if old else min(max(info.pod.started, self._not_before), now))
            if old:
                self._note(old, -1, now)
            if self.ledger.awaits_stored:
                self._seen.add(info.uid)
            else:
                self._seen.clear()

    def _on_pod(self, old: BoundPod | None, new: BoundPod | None) -> None:
        if old and (new is None or new.uid != old.uid):
            self._end(old.uid)

    def _end(self, uid: str) -> None:
        if old := self._metered.pop(uid, None):
            self._note(old, -1, self._context.clock())

    def _note(self, metered: _Metered, sign: int, at: float) -> None:
        """A claim counts from its first pod's start to its last pod's end."""
        self.ledger.note(metered.account, metered.requests, sign, at)
        for claim, devices in metered.claims.items():
            before = self._claims.pop(key := (metered.account, claim), 0)
            if before + sign:
                self._claims[key] = before + sign
            if not (before and before + sign):
                self.ledger.note(metered.account, devices, sign, at)

    def _beyond_quotas(self, used: Mapping[str, Seconds], elapsed: float) -> dict[str, Seconds]:
        """Each team's use with its descendants', less its quota. Use within quota is not held against it."""
        beyond: dict[str, dict[str, float]] = {}
        for name, seconds in used.items():
            if team := self._teams.get(name):
                for each in (*team.line, *[own_work_of(name)] * bool(team.children)):
                    total = beyond.setdefault(each, {})
                    for resource, amount in seconds.items():
                        total[resource] = total.get(resource, 0) + amount
        for name, total in beyond.items():
            for resource, amount in team.quota.items() if (team := self._teams.get(name)) else ():
                total[resource] = max(total.get(resource, 0) - amount * elapsed, 0)
        return {**beyond}

    def _standing(self) -> Standing | None:
        """None unless the shim is due to be told."""
        if not self._teams or (now := self._context.clock()) < self._due:
            return None
        self._due = now + _TELLS_EVERY
        self.ledger.advance(now)
        used = {team.name: dict(self._context.use.of(team.name)) for team in self._teams}
        capacity = self._capacity_for(set().union(*used.values(), *self.ledger.past.values()))
        most = {name: amount * self._half_life * _MOST_PAST for name, amount in capacity.items()}
        for weights in self._siblings():
            self.ledger.forgive(weights, most)
        present = self._half_life * _PRESENT
        past = {
            team: {name: seconds / present for name, seconds in its.items()}
            for team, its in self.ledger.past.items()
            if present
        }
        return Standing(used, past, capacity)

    def _siblings(self) -> Iterable[Mapping[str, float]]:
        """Each set of teams that take turns with each other, with their weights."""
        by_parent: dict[str, dict[str, float]] = {}
        for team in self._teams:
            by_parent.setdefault(team.parent, {own_work_of(team.parent): 1})[team.name] = team.weight
        return by_parent.values()

    def _capacity_for(self, in_use: set[str]) -> dict[str, int]:
        """A device class is taken to have the devices of the driver of its name, or else of all drivers."""
        drivers = self._context.use.devices_by_driver()
        classes = {name: drivers.total() for name in in_use if name.endswith(DEVICES)}
        nodes = {name: amount for name, amount in self._capacity.items() if amount and name != "pods"}
        return nodes | classes | {driver + DEVICES: count for driver, count in drivers.items()}
