"""Keeps the room that another scheduler has freed for a pod, and named in the pod's `nominatedNodeName`.

As in kube-scheduler, the room is closed to all but pods of a higher priority. A nominee has a seat for its plain
amounts, on top of its victims', which is suspended for each attempt that may ignore it. An assumed pod is
ours, and has its room already.
"""

from collections.abc import Mapping

from msgspec import Struct

from fluxion.pack.model import UNKNOWN
from kuberuntime import kinds
from kuberuntime.objects.core import Pod
from kuberuntime.pod_resources import pod_requests
from sidecar.api.groups import declared_gang
from sidecar.api.ids import GangId
from sidecar.api.teams import team_named_by
from sidecar.api.wire import Attempt
from sidecar.facets.base import CompilesPods, Facet, KeepsTime
from sidecar.state.context import Context
from sidecar.state.followers import FollowsNodes, FollowsPods
from sidecar.state.records import NodeInfo, PodInfo

_NOMINATED = "spec.nodeName=,status.nominatedNodeName!="
_WATCH_LAG = 1.0
"""A bind ends a nomination too, and the watch of bound pods may show that later."""


class _Nominee(Struct, frozen=True, gc=False):
    uid: str
    namespace: str
    name: str
    gang: GangId
    node: str
    priority: int
    requests: Mapping[str, int]
    named_team: str


class Nominees(Facet, CompilesPods, FollowsNodes, FollowsPods, KeepsTime):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._seated: dict[str, PodInfo] = {}  # by uid
        self._ignored: set[int] = set()  # the seats that are suspended
        self._lapses: dict[str, float] = {}  # by uid, the soonest first
        self._nominees = context.cache.digest(kinds.POD, _digest, _NOMINATED, may_lag=True)
        self._nominees.index("node", lambda nominee: (nominee.node,))
        self._nominees.subscribe(self._on_nominee)

    def begin(self, attempt: Attempt) -> None:
        if not self._seated:
            return
        members = {member.uid for leaf in attempt.tree.leaves() for member in leaf.members}
        ignored = {
            each.seat
            for each in self._seated.values()
            if each.priority < attempt.priority or each.uid in members
        }
        if ignored != self._ignored:
            self.context.book.resume(self._ignored - ignored)
            self.context.book.suspend(ignored - self._ignored)
            self._ignored = ignored

    def node_added(self, node: NodeInfo) -> None:
        for nominee in self._nominees.lookup("node", node.name):
            self._seat(nominee)

    def node_removed(self, node: NodeInfo) -> None:
        for uid in [uid for uid, each in self._seated.items() if each.node is node]:
            self._free(uid)

    def seated(self, info: PodInfo) -> None:
        self._free(info.uid)

    def bound(self, info: PodInfo) -> None:
        self._free(info.uid)

    def tick(self, now: float) -> float | None:
        for uid in [uid for uid, due in self._lapses.items() if due <= now]:
            self._free(uid)
        return next(iter(self._lapses.values()), None)

    def _on_nominee(self, old: _Nominee | None, new: _Nominee | None) -> None:
        if new is not None:
            self._free(new.uid)
            self._seat(new)
        elif old is not None and old.uid in self._seated:
            self._lapses[old.uid] = self.context.clock() + _WATCH_LAG
            self.context.events.alarm()

    def _seat(self, nominee: _Nominee) -> None:
        context, node = self.context, self.context.nodes.get(nominee.node)
        if node is None or nominee.uid in context.pods:
            return
        shape = context.book.add_shape({**nominee.requests, "pods": 1})
        seat = context.book.seat(node.vertex, shape, UNKNOWN, nominee.priority)
        context.book.drop_shape(shape)  # the seat keeps what it needs
        self._seated[nominee.uid] = context.by_seat[seat] = PodInfo(
            nominee.uid,
            nominee.namespace,
            nominee.name,
            {},
            node,
            seat,
            nominee.priority,
            UNKNOWN,
            nominee.gang,
        )
        context.use.charge(context.by_seat[seat], nominee.requests, nominee.named_team)
        context.events.moved()

    def _free(self, uid: str) -> None:
        if (info := self._seated.pop(uid, None)) is None:
            return
        self._lapses.pop(uid, None)
        self._ignored.discard(info.seat)
        del self.context.by_seat[info.seat]
        self.context.book.free(info.seat)
        self.context.events.freed()


def _digest(pod: Pod) -> _Nominee | None:
    meta, node = pod.metadata, pod.status.nominated_node_name
    if meta.deletion_timestamp or pod.finished:
        return None
    gang = declared_gang(pod) or GangId("Pod", meta.namespace, meta.name)
    return _Nominee(
        meta.uid,
        meta.namespace,
        meta.name,
        gang,
        node,
        pod.spec.priority,
        pod_requests(pod),
        team_named_by(pod),
    )
