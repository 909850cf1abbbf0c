"""Who has a seat on which node. Nothing else seats or frees a pod, but for other schedulers' nominees.

An assumed pod has room held for it. A bound pod is a fact, and is seated whether or not it fits. When an assumed
pod is seen bound, it becomes that fact in place, so nothing counts twice or is free in between.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from fluxion.ledger import Hold, Ledger, first_jobid
from sidecar.api.ids import GangId, HoldKey, HoldKind
from sidecar.api.room import NOBODY
from sidecar.api.wire import Attempt, Member
from sidecar.state.context import Context
from sidecar.state.followers import FollowsPods
from sidecar.state.records import BoundPod, NodeInfo, PodInfo, Recipe

_KEPT_SIZES = 4096

PodHold: TypeAlias = Hold[dict[str, int]]
"""Its room is the seat of each assumed pod, by uid."""


class AlreadyBound(Exception):
    pass


class Allocations:
    def __init__(self, context: Context, followers: Sequence[FollowsPods]) -> None:
        self.ledger: Ledger[dict[str, int]] = Ledger(first_jobid=first_jobid(context.clock()))
        self.by_seat = context.by_seat
        self.priorities: Counter[int] = Counter()
        """Of the bound pods."""
        self.homeless: set[str] = set()
        """The uids of pods that are bound to a node which is not there."""
        self._book, self._events, self._pods = context.book, context.events, context.pods
        self._followers = followers
        self._sizes: dict[tuple[tuple[str, int], ...], int] = {}
        self._newest_jobid = 0
        self._watched_jobid, self._watched_below = 0, NOBODY
        self._use, self._teams = context.use, context.teams
        context.teams.subscribe(self._events.reshaped)
        context.teams.subscribe(lambda: self._events.alarm())
        self._teams_edition = self._regroupings = -1

    def follow_teams(self) -> None:
        """Catch up with changes of the Teams. Call before each decision: a burst then costs once."""
        if self._teams_edition == self._teams.edition:
            return
        regrouped = self._regroupings != self._teams.regroupings
        self._teams_edition, self._regroupings = self._teams.edition, self._teams.regroupings
        for info in self.by_seat.values() if self._use.adopt_classes() or regrouped else ():
            was = info.team
            self._use.recharge(info)
            if info.team != was and info.pod:
                for follower in self._followers:
                    follower.changed(info, info.pod)
        self._use.adopt_limits()

    def follow_classes(self, classes: Mapping[str, str]) -> None:
        """Takes the DeviceClass of each extended resource, on which a Team may have a limit."""
        self._use.classes, self._teams_edition = classes, -1
        self.follow_teams()

    def tell_of_binds_below(self, priority: int) -> None:
        """An assumed pod cannot be preempted, so its bind is news to a preemptor that has just been refused."""
        self._watched_jobid, self._watched_below = self._newest_jobid, max(self._watched_below, priority)

    def follow(self, follower: FollowsPods) -> None:
        """It hears of the pods that are seated already, too."""
        self._followers = [*self._followers, follower]
        for info in self._pods.values():
            follower.seated(info)

    def assume(
        self,
        hold: PodHold,
        member: Member,
        recipe: Recipe,
        node: NodeInfo,
        seat: int,
        priority: int,
        end: float,
        gang: GangId,
        team: str = "",
    ) -> PodInfo:
        namespace = recipe.shape.namespace
        assumed = PodInfo(member.uid, namespace, member.name, member.labels, node, seat, priority, end, gang)
        assumed.member, assumed.recipe, assumed.jobid, assumed.team = member, recipe, hold.jobid, team
        assumed.nominated = isinstance(hold.key, HoldKey) and hold.key.kind is HoldKind.NOMINATION
        self._newest_jobid = max(self._newest_jobid, hold.jobid)
        recipe.pins += 1
        hold.room[assumed.uid] = seat
        self._enter(assumed)
        return assumed

    def assumed(self, uid: str) -> PodInfo | None:
        info = self._pods.get(uid)
        return info if info is not None and info.pod is None else None

    def assumed_in(self, hold: PodHold | None) -> list[PodInfo]:
        return [self._pods[uid] for uid in hold.room] if hold else []

    def is_bound(self, uid: str) -> bool:
        return uid in self.homeless or (uid in self._pods and self._pods[uid].pod is not None)

    def usable_by(self, attempt: Attempt) -> list[PodInfo]:
        """The assumed pods whose room the attempt may use: its own members, and what was held for them."""
        holds = map(self.ledger.find, (attempt.key, *attempt.replaces))
        usable = {each.uid: each for hold in holds for each in self.assumed_in(hold)}
        usable.update({uid: each for uid in attempt.vacated if (each := self.assumed(uid))})
        for leaf in attempt.tree.leaves():
            for member in leaf.members:
                if member.uid in self._pods or member.uid in self.homeless:
                    if self.is_bound(member.uid):
                        raise AlreadyBound(f"pod {member.name} has just been bound")
                    usable[member.uid] = self._pods[member.uid]
        return list(usable.values())

    def cancel(self, hold: PodHold) -> None:
        for assumed in self.assumed_in(hold):
            self.remove(assumed)
        self.ledger.cancel(hold.jobid)

    def add_pod(self, pod: BoundPod, node: NodeInfo, end: float) -> None:
        assumed = self.assumed(pod.uid)
        if assumed is not None and self.may_be_bound(assumed):
            self._events.confirmed(pod.uid)
        assumed = assumed or self._expecting(pod, node)
        if assumed is not None and assumed.node is node:
            self._occupy(assumed, pod, end)
            return
        if assumed is not None:
            self.remove(assumed)
        seat = self._book.seat(node.vertex, self._size(pod.requests), end, pod.priority)
        self.priorities[pod.priority] += 1
        self._enter(
            PodInfo(
                pod.uid, pod.namespace, pod.name, pod.labels, node, seat, pod.priority, end, pod.gang, pod
            )
        )
        self._events.moved()

    def change_pod(self, info: PodInfo, pod: BoundPod, end: float) -> None:
        old, info.pod, info.labels, info.gang = info.pod, pod, pod.labels, pod.gang
        assert old is not None
        if pod.requests != old.requests:
            self._book.resize(info.seat, self._size(pod.requests))
            self._events.freed()
        self.set_end(info, end)
        if (pod.requests, pod.named_team, pod.extras) != (old.requests, old.named_team, old.extras):
            self._use.recharge(info)
        for follower in self._followers:
            follower.changed(info, old)

    def set_end(self, info: PodInfo, end: float, quietly: bool = False) -> None:
        if end != info.end:
            if abs(end - info.end) > 1 and not quietly:  # a bind takes a moment, and that is no news
                self._events.moved()
            info.end = end
            self._book.set_end(info.seat, end)

    def remove(self, info: PodInfo, quietly: bool = False) -> None:
        """Free a pod's seat. `quietly` is for room that has already gone to someone else."""
        for follower in self._followers:
            follower.leaving(info)
        if info.pod is None:
            self._detach(info)
        else:
            self.priorities[info.priority] -= 1
            if not self.priorities[info.priority]:
                del self.priorities[info.priority]
        self._book.free(info.seat)
        del self._pods[info.uid], info.node.pods[info.uid], self.by_seat[info.seat]
        if not quietly:
            self._events.vacated(info.node)

    def may_be_bound(self, info: PodInfo) -> bool:
        """Whether it is an assumed pod that a shim may be binding."""
        hold = self.ledger.get(info.jobid)
        return hold is not None and hold.expires is None

    def _enter(self, info: PodInfo) -> None:
        self._pods[info.uid] = info.node.pods[info.uid] = self.by_seat[info.seat] = info
        self._use.recharge(info)
        for follower in self._followers:
            follower.seated(info)

    def _occupy(self, assumed: PodInfo, pod: BoundPod, end: float) -> None:
        assert assumed.recipe is not None
        if pod.requests != assumed.recipe.shape.requests:
            self._book.resize(assumed.seat, self._size(pod.requests))
            self._events.freed()
        if assumed.jobid <= self._watched_jobid and pod.priority < self._watched_below:
            self._events.vacated(assumed.node)
        held_as = assumed.uid
        del self._pods[held_as], assumed.node.pods[held_as]
        self._pods[pod.uid] = assumed.node.pods[pod.uid] = assumed
        assumed.uid, assumed.namespace, assumed.name, assumed.labels = (
            pod.uid,
            pod.namespace,
            pod.name,
            pod.labels,
        )
        assumed.pod, assumed.gang, assumed.priority = pod, pod.gang, pod.priority
        self.priorities[pod.priority] += 1
        self._use.recharge(assumed)
        for follower in self._followers:
            follower.bound(assumed)
        self._detach(assumed, held_as)
        self.set_end(assumed, end)

    def _detach(self, assumed: PodInfo, held_as: str = "") -> None:
        """Take the seat out of its hold, which ends with its last seat."""
        hold = self.ledger.get(assumed.jobid)
        assert hold is not None and assumed.recipe is not None
        del hold.room[held_as or assumed.uid]
        if not hold.room:
            self.ledger.cancel(hold.jobid)
        assumed.recipe.pins -= 1
        assumed.member, assumed.recipe, assumed.jobid, assumed.nominated = None, None, 0, False

    def _expecting(self, pod: BoundPod, node: NodeInfo) -> PodInfo | None:
        """The room that a client took for this pod's group, on its node if there is one."""
        hold = self.ledger.find(HoldKey.of_group(pod.group)) if pod.group else None
        if hold is None:
            return None
        here = (each for each in node.pods.values() if each.jobid == hold.jobid)
        return next(here, None) or self._pods[next(iter(hold.room))]

    def _size(self, requests: Mapping[str, int]) -> int:
        key = tuple(requests.items())
        shape = self._sizes.get(key)
        if shape is None:
            if len(self._sizes) >= _KEPT_SIZES:
                self._book.drop_shape(self._sizes.pop(next(iter(self._sizes))))
            shape = self._sizes[key] = self._book.add_shape({**requests, "pods": 1})
        return shape
