"""What the shim and the sidecar say to each other. Private: both ends are of one release.

A shim works in a session. Opening one ends every earlier session, so a late call from a shim that froze,
or one whose reply was lost, is refused and changes nothing. After any failure the shim opens a new one.
"""

from collections.abc import AsyncIterator, Iterator
from enum import StrEnum
from typing import Any, Protocol

from msgspec import Struct

from kuberuntime.objects.core import Affinity, PodSpec, Toleration, TopologySpreadConstraint
from sidecar.api.ids import GangId, HoldKey
from sidecar.api.room import Room

VERSION = 16
"""Raise it with every change of a message: an unknown field would be dropped without a word."""

MAX_IMAGINED = 100_000
"""The most pods in a gang that does not exist yet: a client's, a hold's, or one that is only supposed."""


class SessionLost(ConnectionError):
    """The sidecar is away, has restarted, or serves a newer session. The call may have taken effect."""


def check_versions(shim: int, sidecar: int) -> None:
    if shim != sidecar:
        raise SessionLost(
            f"the shim speaks version {shim} of their protocol, and the sidecar version {sidecar}; "
            "run both from one release"
        )


class Message(Struct, omit_defaults=True, gc=False):
    pass


# A gang


class Opinion(Message):
    """What a user's Filter or Score plugin thinks of the nodes. One that it has not seen is refused."""

    plugin: str
    scores: dict[str, int]
    """The nodes that it admits. Higher is better."""
    refused: dict[str, str] = {}


class Shape(Message):
    """What identical pods need from a node, as the PreFilter plugins compiled it."""

    namespace: str
    requests: dict[str, int] = {}
    tolerations: list[Toleration] = []
    node_selector: dict[str, str] = {}
    affinity: Affinity | None = None
    spread: list[TopologySpreadConstraint] = []
    ports: list[tuple[str, str, int]] = []
    """Host address, protocol and port."""
    containers: PodSpec | None = None
    """Only the containers' and the pod's resources: what kubelet aligns with NUMA zones."""
    opinions: list[Opinion] = []
    avoid: list[str] = []
    """Nodes whose kubelet has lately refused a member."""
    spreading: bool = False
    one_per_node: str = ""
    """No two pods that give the same name here share a node."""
    only: list[str] = []
    """If there are any, the only nodes that will do."""
    devices: list[tuple[str, str]] = []
    """The driver and name of each device to hold on the node, without a claim."""


class Member(Message):
    """A pod. Where room is held for pods yet to be made, `uid` is any name that is unique in the attempt."""

    uid: str
    name: str
    labels: dict[str, str] = {}
    claims: list[str] = []
    """ResourceClaims, by name."""
    claim_templates: list[str] = []
    """ResourceClaimTemplates, for a pod that does not exist yet."""
    volumes: list[str] = []
    """PersistentVolumeClaims, by name."""
    late: bool = False
    """It stands in for a member that is yet to be made. Its room is preempted with its gang's pods."""


class Part(Message):
    """A gang, or a part of one: either members of one shape, in rank order, or further parts."""

    minimum: int
    """The fewest pods to place under this part."""
    shape: int | None = None
    """An index into the attempt's shapes."""
    members: list[Member] = []
    parts: list["Part"] = []
    required: str | None = None
    preferred: str | None = None
    beside: list[str] = []
    """Nodes where this part already runs."""

    def asks_for_topology(self) -> bool:
        return bool(self.required or self.preferred) or any(part.asks_for_topology() for part in self.parts)

    def leaves(self) -> Iterator["Part"]:
        if self.shape is not None:
            yield self
        for part in self.parts:
            yield from part.leaves()


class Reclaim(Message):
    """While the gang has a reservation, it may preempt those that have borrowed room and kept it too long."""

    since: float
    """When it began to wait. It has lent nothing to pods that started earlier."""
    after: float
    """How far past its stated run time a borrower must be."""


class Attempt(Message):
    key: HoldKey
    """Names the hold. An attempt with the key of a hold gets that hold."""
    gang: GangId
    shapes: list[Shape]
    tree: Part
    priority: int = 0
    runtime: float | None = None
    service: bool = False
    """The pods do not run to completion."""
    min_resources: dict[str, int] = {}
    """The cluster must have this much free in all (a PodGroup's minResources). It is not held."""
    replaces: list[HoldKey] = []
    """Holds that were taken for these pods. Each member may use, and uses up, one assumed pod of its size."""
    vacated: list[str] = []
    """Uids of members that were deleted before they were bound, or stood in for late ones. So may their room."""
    survivors: list[str] = []
    """Uids of the members that run, if they are too few. They cannot end before these pods have started."""
    optional: bool = False
    """The gang runs without these pods, so they get no reservation and no estimate."""
    drain: bool = False
    """It has waited long enough to keep nodes even behind pods whose end is unknown."""
    preempt: bool = False
    urgent: bool = False
    """It is half bound, or has preempted, so no reservation stands in its way."""
    ttl: float | None = None
    """The hold lapses after so many seconds. Without one it lasts until its pods are seen, or released."""
    reclaim: Reclaim | None = None
    team: str = ""
    crowd: bool = False
    """Its members are lone pods, which only choose their victims together."""


# The answers


class Seat(Message):
    """Where one member goes, and what must be written before it is bound there."""

    uid: str
    node: str
    zones: dict[str, dict[str, int]] = {}
    """What kubelet is predicted to take from each NUMA zone."""
    claims: dict[str, dict[str, Any]] = {}
    """The `status.allocation` of each ResourceClaim that is not allocated yet."""
    volumes: dict[str, str] = {}
    """For each unbound PersistentVolumeClaim, its PersistentVolume; "" to have one provisioned."""
    after: list[str] = []
    """The uids of pods that kubelet must admit first, for `zones` to come true."""
    classes: dict[str, str] = {}
    """The DeviceClass of each extended resource that a DRA driver serves there. Their claim is yet to be made."""


class Placed(Message, tag=True):
    jobid: int
    seats: list[Seat]
    closeness: float = 1.0
    borrows: bool = False
    """It goes ahead of a gang that has a reservation, on a stated run time."""


class Verdict(StrEnum):
    NEVER = "never"
    """No pod's end would help: only a change of nodes, devices, volumes or claims."""
    NOT_NOW = "not now"
    GAVE_UP = "gave up"
    """A fit may exist. The gang is planned for, and preempts, as if none did."""
    ERROR = "error"
    """A requirement could not be evaluated."""

    @property
    def is_hopeless(self) -> bool:
        return self in (Verdict.NEVER, Verdict.ERROR)


class Victim(Message):
    uid: str
    namespace: str
    name: str
    node: str
    gang: GangId
    terminating: bool = False
    whole: bool = False
    """Its whole gang goes. Otherwise it is an extra, or was going before any preemptor named it."""


class Grounds(Struct, frozen=True):
    """What a start rests on."""

    basis: str = "stated"
    """Or "learned", or "unknown" for a guess that no finished run supports."""
    runs: int = 0
    """How many it was learned from."""


class Refused(Message, tag=True):
    verdict: Verdict
    cause: str
    """One word of a small set, for metrics: resources, taint, topology, reserved..."""
    message: str
    revision: int
    start: float | None = None
    """The estimated start, in seconds since 1970."""
    reserved: bool = False
    """Room is being kept for it."""
    behind: list[GangId] = []
    """The jobs that it waits for; when `start` is None, those whose end is unknown."""
    nodes: int = 0
    """How many it will have at its start."""
    endless: bool = False
    """It waits behind pods that do not run to completion, so it has no plan."""
    preemptible: bool = False
    """It asked to preempt, and would fit without the pods of lower priority, or is waiting out its victims."""
    general: bool = False
    """No member's labels, claims or volumes played a part, so any gang of these shapes would be refused."""
    wants: list[dict[str, int]] | None = None
    """A pod's end helps only if it leaves its node with one of these amounts free. None if any end might."""
    only: list[str] | None = None
    """Nor does an end help unless it is on one of these nodes. None if it may be on any."""
    awaited: list[Victim] = []
    """The gang has preempted, and that choice stands: these victims have yet to end."""
    grounds: Grounds = Grounds()
    likely: float | None = None
    """Its learned run time, if it states none."""
    careful: float | None = None
    """If reserved room is all that it lacks: the careful run time that was too long."""
    reclaim_at: float | None = None
    """When a borrower that it waits for will next be due to give way."""
    limited_by: str = ""
    """The team whose limit it waits for, so that no new node would help."""


# The calls


class Restated(Message):
    """Seats that the shim may have bound, and that no sidecar has confirmed."""

    attempt: Attempt
    seats: list[Seat]


class Open(Message):
    shim: str
    """Differs for each process. Assumed pods that the same shim does not restate are released."""
    serial: int = 1
    """Rises with each of the shim's calls. A late one would release the room that was taken since."""
    restated: list[Restated] = []
    fenced: list[str] = []
    """Uids of orphans for which no earlier bind can land any more. Their room is released."""
    fenced_in: str = ""
    """The session that named those orphans. After any other, they may have been assumed anew."""
    version: int = 1
    history: str = ""
    """The key of the ConfigMap that keeps this scheduler's learned run times."""


class Orphan(Message):
    """A pod that an earlier shim assumed, and may still bind."""

    uid: str
    namespace: str
    name: str
    node: str
    volumes: list[str] = []
    """Its PersistentVolumeClaims, which that shim may be binding too."""


class Standing(Message):
    """What the order between teams rests on. Each team's amounts include its descendants'."""

    used: dict[str, dict[str, int]] = {}
    past: dict[str, dict[str, float]] = {}
    """What each has had beyond its quota, as the amounts that would weigh the same if it had them now."""
    capacity: dict[str, int] = {}


class Opened(Message):
    """Sent once the sidecar's watches have caught up with a consistent read."""

    session: str
    """The sidecar's epoch and a number."""
    orphans: list[Orphan] = []
    version: int = 1
    standing: Standing | None = None
    """None if the cluster has no Team."""


class Match(Message):
    """Attempts in queue order. A refused one is given a start while there are estimates left to give."""

    session: str
    attempts: list[Attempt]
    replan: bool = False
    """Drop every reservation first."""
    reservations: int = 0
    """How many gangs may have room kept for them. 0 turns backfill planning off."""
    estimates: int = 0
    """How many gangs may have a start worked out between two replans, those with room kept among them."""


class Matched(Message):
    """The outcomes stop after one that is `preemptible`, so that no later gang takes room that it counts on.

    They also stop once the call has taken long. The shim sends the other attempts again.
    """

    outcomes: list[Placed | Refused]


class Minimum(Message):
    """So many of these pods must stay, or else their whole gang goes."""

    minimum: int
    uids: list[str]


class Running(Message):
    gang: GangId
    minimums: list[Minimum]
    """The first covers the whole gang, in rank order."""
    spared: bool = False
    priority: int | None = None
    """Its group's own, if it has one."""


class Preempt(Message):
    """Safe to repeat: pods that are terminating, or were named as victims before, are taken first, for free."""

    session: str
    attempt: Attempt
    running: list[Running] = []
    """Our gangs that have bound pods, but for single pods that the sidecar takes for such too."""
    undeletable: list[str] = []
    """Uids of pods that the API server has lately refused to delete."""
    changes_only: bool = False
    """`running` and `ended` amend what the last Preempt of this session said."""
    ended: list[GangId] = []
    peers: list[Attempt] = []
    """Lone pods like the attempt's, which are next in the queue."""


class Preempted(Message):
    """With seats, the attempt's key now holds that room, on top of the victims. Without, nothing would help."""

    seats: list[Seat] = []
    victims: list[Victim] = []
    lagging: bool = False
    """The key keeps the room that it has: earlier victims have gone, and may not be shown free yet."""
    start: float | None = None
    """When the victims should have ended, if they are deleted now."""
    unfinished: bool = False
    """The choice is taking long, and goes on when the same is asked again."""
    why: str = ""
    """For the victims' Events, if there is more to say than that they are outranked."""
    peers: list["Preempted"] = []
    """For the first so many of the request's, which now hold room too; or, without seats, find no victims either."""


class Release(Message):
    """Safe to repeat, and never frees a bound pod."""

    session: str
    holds: list[HoldKey] = []
    assumed: list[str] = []
    """By pod uid."""


class Explain(Message):
    """Changes nothing."""

    session: str
    attempt: Attempt
    ahead: list[Attempt] | None = None
    """The blocked gangs before it, which would have their turn at any new room first. None if they are too many."""


class Removal(Message):
    nodes: int
    cause: str
    message: str


class Explained(Message):
    needs: list[str]
    removed: list[Removal] = []
    nearest_miss: str | None = None
    remedies: list[str] = []
    start: float | None = None
    """After every gang that has been planned for so far."""
    behind: list[GangId] = []
    nodes: int = 0
    notes: list[str] = []


class Queued(Message):
    attempt: Attempt
    start: float | None = None
    """As a search has found it."""
    only: list[str] = []
    """If there are any, the only nodes that will do."""
    intricate: bool = False
    """It waits for more than amounts: for devices, zones, a domain, or a rule between pods."""


class Forecast(Message):
    """Gangs in queue order, behind those of the calls before. It changes nothing in the books."""

    session: str
    gangs: list[Queued]
    afresh: bool = False
    """They are the head of the queue."""


class Start(Message):
    at: float | None = None
    grounds: Grounds = Grounds()


class Forecasted(Message):
    """The starts stop once the call has taken long."""

    starts: list[Start]


class Census(Message):
    """Asks for these schedulers' bound pods, and for all others that will end."""

    session: str
    schedulers: list[str] | None
    """None asks for no pods."""


class Bound(Message, array_like=True):
    uid: str
    gang: GangId
    node: str
    start: float
    end: float | None
    team: str = ""


class Counted(Message):
    nodes: int
    pods: list[Bound]
    used: dict[str, dict[str, int]] = {}
    """By team, with its descendants. "" is work with no team."""
    capacity: dict[str, int] = {}
    """What the cluster has, of the nodes' resources that a quota names."""


class Question(Message):
    """A user's, which the sidecar passes on to its shim: about one gang, or with no name, about them all."""

    namespace: str = ""
    name: str = ""
    number: int = 0
    teams: bool = False
    """It is about the teams instead."""


class Answer(Message):
    session: str
    number: int
    body: bytes = b""
    """JSON."""
    error: str = ""


class Changes(Message):
    """Cluster events since the last message. The first three are the revisions at which each last happened."""

    freed: int = 0
    """A NOT_NOW of an earlier revision may no longer stand."""
    reshaped: int = 0
    """Nor may any other refusal."""
    moved: int = 0
    """Room was taken from outside, or an end moved, so estimates may have."""
    confirmed: list[str] = []
    """Uids of pods that the sidecar has seen bound. They need no restating."""
    lost: list[str] = []
    """Uids of assumed pods whose node has gone. They are not to be bound, and stay until they are released."""
    questions: list[Question] = []
    freed_anywhere: int = 0
    """The last revision of `freed` that `room` does not describe."""
    room: Room = {}
    """Of the nodes that pods have left, and those that have come or changed."""
    vacated: list[str] = []
    """The names of those nodes."""
    woken: list[str] = []
    """Uids of waiting pods whose claims or volumes have changed."""
    used: dict[str, dict[str, int]] = {}
    """All that each team now has, with its descendants, for those whose use has changed. "" is work with no team.

    A session begins with every team's.
    """
    standing: Standing | None = None
    """Once a minute at most, unless Teams or nodes have changed."""


class Allocator(Protocol):
    """The sidecar, as the shim sees it. Every method may raise SessionLost."""

    async def open(self, request: Open) -> Opened: ...
    async def match(self, request: Match) -> Matched: ...
    async def preempt(self, request: Preempt) -> Preempted: ...
    async def release(self, request: Release) -> None: ...
    async def explain(self, request: Explain) -> Explained: ...
    async def forecast(self, request: Forecast) -> Forecasted: ...
    async def census(self, request: Census) -> Counted: ...
    async def answer(self, request: Answer) -> None: ...
    def changes(self, session: str) -> AsyncIterator[Changes]: ...
