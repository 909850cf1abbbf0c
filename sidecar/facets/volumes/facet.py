"""Puts a pod's PersistentVolumeClaims into the match."""

from collections import Counter
from collections.abc import Hashable, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

import xxhash
from msgspec import Struct
from msgspec.msgpack import decode, encode

from fluxion.devices.book import DeviceBook
from fluxion.devices.model import Claim, OnSite, Option
from fluxion.pack.model import Cause
from fluxion.volumes.mounts import AttachLimits, Mounts, SoleUse
from kuberuntime import kinds
from kuberuntime.keys import SELECTED_NODE
from kuberuntime.objects.core import NodeSelector, Pod
from kuberuntime.objects.storage import (
    CSINode,
    PersistentVolume,
    PersistentVolumeClaim,
    PersistentVolumeClaimSpec,
    VolumeAttachment,
)
from kuberuntime.pod_resources import volume_claim_names
from kuberuntime.selectors import matches_node
from kuberuntime.volume_matching import is_promised
from sidecar.api.wire import Attempt, Member, Seat, Shape
from sidecar.facets.awaited import Awaited
from sidecar.facets.base import Assigns, CompilesPods, Facet, Unmet
from sidecar.facets.node_filters import NodeFilters
from sidecar.facets.volumes.migration import Disk, disk_of, driver_of, migrated_disk
from sidecar.facets.volumes.offers import Offers, reach_of, zones_of
from sidecar.state.context import Context
from sidecar.state.followers import FollowsNodes, FollowsPods
from sidecar.state.node_index import NAME
from sidecar.state.records import NodeInfo, PodInfo, Recipe

_BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
_OUT_OF_REACH = Cause("volume", "no access to the pod's volume")


class _Where(Struct, frozen=True, gc=False):
    reach: NodeSelector | None = None
    zones: tuple[tuple[str, tuple[str, ...]], ...] = ()
    node: str = ""


class _Ask(Struct, frozen=True, gc=False):
    """One claim of a member. Members whose own claims are alike have equal asks."""

    where: _Where
    unbound: bytes | None = None
    """The spec of a claim that the search must find a volume for."""
    shared: str = ""
    """The uid of such a claim, if other pods use it too."""
    attached: tuple[int, int] | None = None
    sole: int = 0


class _Mounted(Struct, frozen=True, gc=False):
    """What is kept of a bound pod's volumes."""

    claims: tuple[str, ...]
    inline: tuple[Disk, ...]


class Volumes(Facet, CompilesPods, Assigns, FollowsNodes, FollowsPods):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._book, self._filters, cache = context.book, NodeFilters(context), context.cache
        self._binder = DeviceBook(Cause("volume", "no volume to bind, and none that can be made"))
        self._limits = AttachLimits(Cause("volume", "reached the limit of attached volumes"))
        self._sole = SoleUse(Cause("volume", "no use of a ReadWriteOncePod volume that another pod has"))
        self._awaited = Awaited(context)
        self._offers = Offers(context, self._binder.inventory, self._awaited)
        self._drivers: dict[str, int] = {}  # those that some node has a limit for
        self._allocations: dict[str, int] = {}
        self._demands: dict[Recipe, int] = {}
        self._users: dict[str, set[str]] = {}  # the uids of the pods of each claim
        self._inline_users: set[str] = set()  # the uids of the pods that name an in-tree disk directly
        self._attachments: dict[str, int] = {}
        self._in_attempt: Counter[str] = Counter()
        self._attempt: Attempt | None = None
        self._binding: dict[str, PodInfo] = {}  # the assumed pod that chose the volume of each unbound claim
        self._stale: set[str] = set()  # pods whose mounts must be booked again
        self._claims, self._classes = (
            cache.store(kinds.PERSISTENT_VOLUME_CLAIM),
            cache.store(kinds.STORAGE_CLASS),
        )
        self._csi_nodes, self._attached = cache.store(kinds.CSI_NODE), cache.store(kinds.VOLUME_ATTACHMENT)
        self._attached.index("node", lambda each: (each.spec.node_name,))
        self._stale_nodes: set[str] = set()
        self._claims.subscribe(self._on_claim)
        self._offers.volumes.subscribe(self._on_volume)
        self._classes.subscribe(lambda _old, _new: self._on_class())
        self._csi_nodes.subscribe(self._on_csi_node)
        self._attached.subscribe(self._on_attachment)

    # Compiling

    def begin(self, attempt: Attempt) -> None:
        self._attempt = attempt
        names = (name for leaf in attempt.tree.leaves() for member in leaf.members for name in member.volumes)
        self._in_attempt = Counter(names) if len(self._claims) else self._in_attempt
        if self._in_attempt:
            self._settle()

    def concerns(self, shape: Shape, members: Sequence[Member]) -> bool:
        return any(map(attrgetter("volumes"), members))

    def key(self, shape: Shape, member: Member) -> Hashable:
        return tuple(self._ask(shape.namespace, name, member) for name in member.volumes) or None

    def _ask(self, namespace: str, name: str, member: Member) -> _Ask:
        key = f"{namespace}/{name}"
        claim = self._claims.get(key)
        self._awaited.add(("claim", key), member.uid)
        if claim is None or claim.metadata.deletion_timestamp or claim.status.phase == "Lost":
            state = "does not exist" if claim is None else "is lost, or being deleted"
            raise Unmet("volume", f"PersistentVolumeClaim {key} {state}")
        alone = self._in_attempt[name] == 1 and self._users.get(key, set()) <= {member.uid}
        mount = self._mount(claim)
        if mount:
            self._awaited.add("attachments", member.uid)
        attached = mount and (mount[0], 0 if alone else mount[1])
        sole = _hash(key) if "ReadWriteOncePod" in claim.spec.access_modes else 0
        if claim.spec.volume_name and _BIND_COMPLETED in claim.metadata.annotations:
            self._awaited.add(("volume", claim.spec.volume_name), member.uid)
            if (volume := self._offers.volumes.get(claim.spec.volume_name)) is None:
                raise Unmet("volume", f"the volume of PersistentVolumeClaim {key} does not exist")
            return _Ask(_Where(reach_of(volume), zones_of(volume)), attached=attached, sole=sole)
        storage = self._classes.get(claim.spec.storage_class_name or "")
        if storage is None and claim.spec.storage_class_name and not claim.spec.volume_name:
            missing = f"its StorageClass {claim.spec.storage_class_name} does not exist"
            raise Unmet("volume", f"PersistentVolumeClaim {key} is not bound yet, and {missing}")
        if claim.spec.volume_name or storage is None or storage.volume_binding_mode != "WaitForFirstConsumer":
            raise Unmet("volume", f"PersistentVolumeClaim {key} is not bound yet")
        if any(is_promised(volume, claim) for volume in self._offers.volumes.lookup("claim", key)):
            raise Unmet("volume", f"PersistentVolumeClaim {key} is being bound")
        if (first := self._binding.get(key)) and self._attempt and first.gang != self._attempt.gang:
            raise Unmet("volume", f"PersistentVolumeClaim {key} is being bound for another pod", for_now=True)
        self._awaited.add(("class", storage.metadata.name), member.uid)
        self._offers.settle()
        where = _Where(node=claim.metadata.annotations.get(SELECTED_NODE, ""))
        return _Ask(where, encode(claim.spec), "" if alone else claim.uid, attached, sole)

    def prepare(self, recipe: Recipe, key: tuple[_Ask, ...] | None) -> None:
        asks = key or ()
        for where in {ask.where for ask in asks} - {_Where()}:
            anchors = [(NAME, where.node)] if where.node else self.context.labels.anchors_of(where.reach)
            self._filters.confine(recipe, where, partial(_judge, where), anchors, _OUT_OF_REACH)
        if claims := [self._claim_for(ask, ask.unbound, recipe) for ask in asks if ask.unbound]:
            number = self._demands[recipe] = self._binder.add_demand(claims)
            recipe.demands.append((self._binder, number))
            recipe.undo += [partial(self._binder.drop_demand, number), partial(self._demands.pop, recipe)]
        attached, sole = (
            [ask.attached for ask in asks if ask.attached],
            [(0, ask.sole) for ask in asks if ask.sole],
        )
        for layer, volumes in ((self._limits, attached), (self._sole, sole)):
            if volumes:
                number = layer.add_demand(volumes)
                recipe.demands.append((layer, number))
                recipe.undo.append(partial(layer.drop, number))

    def _claim_for(self, ask: _Ask, encoded: bytes, recipe: Recipe) -> Claim:
        spec = decode(encoded, type=PersistentVolumeClaimSpec)
        storage = self._classes.get(spec.storage_class_name or "")
        options: list[Option | OnSite] = (
            [] if ask.where.node else [Option(self._offers.existing(recipe, encoded, spec))]
        )
        if storage and (ask.where.node or storage.provisioner != "kubernetes.io/no-provisioner"):
            options.append(OnSite(self._offers.new(recipe, encoded, spec, storage)))
        if ask.shared and ask.shared not in self._allocations:
            self._allocations[ask.shared] = self._binder.add_allocation()
        return Claim((tuple(options),), shared=self._allocations.get(ask.shared))

    def fill(self, gang: Sequence[tuple[PodInfo, Seat]]) -> None:
        for assumed, seat in gang if self._demands else ():
            if assumed.member and assumed.recipe and assumed.recipe in self._demands:
                asks: Any = assumed.recipe.keys[self.index]
                ticket = self._book.ticket(assumed.seat, self._binder)
                assert ticket is not None
                names = [name for name, ask in zip(assumed.member.volumes, asks, strict=True) if ask.unbound]
                for name, (pick,) in zip(
                    names, self._binder.picks(ticket, self._demands[assumed.recipe]), strict=True
                ):
                    seat.volumes[name] = "" if pick.device is None else self._offers.names[pick.device]
                if not (self._attempt and self._attempt.ttl):  # nothing is bound for a hold
                    self._note_binding(assumed, seat)

    def _note_binding(self, assumed: PodInfo, seat: Seat) -> None:
        self._binding.update({f"{assumed.namespace}/{name}": assumed for name in seat.volumes})

    def restore(self, assumed: PodInfo, seat: Seat) -> None:
        self._note_binding(assumed, seat)
        if chosen := [self._offers.number(name) for name in seat.volumes.values() if name]:
            self._binder.set_allocation(allocation := self._binder.add_allocation(), chosen)
            self._book.attach(assumed.seat, self._binder, self._binder.join([allocation]))
            self._binder.drop_allocation(allocation)

    # The cluster. Mounts are booked late, because they rest on four watches that have no order.

    def node_added(self, node: NodeInfo) -> None:
        self._filters.review([node])
        self._offers.node_changed(node)
        if self._drivers:
            self._stale_nodes.add(node.name)

    def node_changed(self, node: NodeInfo) -> None:
        self.node_added(node)

    def node_removed(self, node: NodeInfo) -> None:
        self._offers.node_removed(node)
        self._stale_nodes.discard(node.name)
        self._unmount_attachments(node)

    def _unmount_attachments(self, node: NodeInfo) -> None:
        if (ticket := self._attachments.pop(node.name, None)) is not None:
            self._limits.drop(ticket)

    def transform(self, pod: Pod) -> Hashable:
        if not pod.spec.volumes:
            return None
        claims = tuple(volume_claim_names(pod))
        inline = tuple(filter(None, map(migrated_disk, pod.spec.volumes)))
        return _Mounted(claims, inline) if claims or inline else None

    def seated(self, info: PodInfo) -> None:
        for key in self._claims_of(info):
            self._users.setdefault(key, set()).add(info.uid)
            self._stale.add(info.uid)
        if self._inline_disks_of(info):
            self._inline_users.add(info.uid)
            self._stale.add(info.uid)

    def bound(self, info: PodInfo) -> None:
        if info.member and info.member.volumes:
            self._awaited.forget(info.member.uid)
            self._forget(info.member.uid, [f"{info.namespace}/{name}" for name in info.member.volumes])
        self.seated(info)

    def leaving(self, info: PodInfo) -> None:
        if (claims := self._claims_of(info)) or info.uid in self._inline_users:
            self._forget(info.uid, claims)

    def _forget(self, uid: str, claims: Sequence[str]) -> None:
        self._stale.discard(uid)
        self._inline_users.discard(uid)
        for key in claims:
            if (first := self._binding.get(key)) and (first.uid == uid or first.pod):
                del self._binding[key]
            self._users.get(key, set()).discard(uid)
            if not self._users.get(key):
                self._users.pop(key, None)

    def _claims_of(self, info: PodInfo) -> list[str]:
        mounted = self._mounted_by(info)
        names = (mounted and mounted.claims) if info.pod else info.member and info.member.volumes
        return [f"{info.namespace}/{name}" for name in names] if names else []

    def _inline_disks_of(self, info: PodInfo) -> tuple[Disk, ...]:
        return mounted.inline if (mounted := self._mounted_by(info)) else ()

    def _mounted_by(self, info: PodInfo) -> _Mounted | None:
        return info.pod.extras[self.index] if info.pod else None

    def _mount(self, claim: PersistentVolumeClaim) -> tuple[int, int] | None:
        """The driver and the volume, if that driver has limits."""
        if volume := self._offers.volumes.get(claim.spec.volume_name):
            return self._mount_of(disk_of(volume.spec))
        storage = self._classes.get(claim.spec.storage_class_name or "")
        return self._mount_of(Disk(driver_of(storage), claim.uid)) if storage else None

    def _mount_of(self, disk: Disk | None) -> tuple[int, int] | None:
        if disk is None or disk.driver not in self._drivers:
            return None
        return self._drivers[disk.driver], _hash(disk.handle)

    def _settle(self) -> None:
        while self._stale:
            info = self.context.pods[self._stale.pop()]
            claims = [claim for key in self._claims_of(info) if (claim := self._claims.get(key))]
            mounts = (*map(self._mount, claims), *map(self._mount_of, self._inline_disks_of(info)))
            self._remount(info, self._limits, [mount for mount in mounts if mount])
            sole = [claim.metadata.key for claim in claims if "ReadWriteOncePod" in claim.spec.access_modes]
            self._remount(info, self._sole, [(0, _hash(key)) for key in sole])
            if sole:
                self._book.touch()
        while self._stale_nodes:
            if node := self.context.nodes.get(self._stale_nodes.pop()):
                self._limit(node)

    def _remount(self, info: PodInfo, layer: Mounts, volumes: list[tuple[int, int]]) -> None:
        if volumes:
            if (old := self._book.detach(info.seat, layer)) is not None:
                layer.drop(old)
            self._book.attach(info.seat, layer, layer.mount(info.node.vertex, volumes))

    def _limit(self, node: NodeInfo) -> None:
        csi_node = self._csi_nodes.get(node.name)
        limits = {
            each.name: each.allocatable.count
            for each in (csi_node.spec.drivers if csi_node else ())
            if each.allocatable
        }
        for name, driver in self._drivers.items():
            self._limits.set_limit(node.vertex, driver, limits.get(name))
        self._unmount_attachments(node)
        names = (
            each.spec.source.persistent_volume_name or "" for each in self._attached.lookup("node", node.name)
        )
        mounts = [
            mount
            for name in names
            if (volume := self._offers.volumes.get(name)) and (mount := self._mount_of(disk_of(volume.spec)))
        ]
        self._attachments[node.name] = self._limits.mount(node.vertex, mounts)
        self._book.touch(node.vertex)

    def _on_claim(self, old: PersistentVolumeClaim | None, new: PersistentVolumeClaim | None) -> None:
        if old and (new is None or new.spec.volume_name) and old.uid in self._allocations:
            self._binder.drop_allocation(self._allocations.pop(old.uid))
        if new:
            self._stale.update(self._users.get(new.metadata.key, ()))
        if claim := new or old:
            self._awaited.changed(("claim", claim.metadata.key))

    def _on_volume(self, old: PersistentVolume | None, new: PersistentVolume | None) -> None:
        if new and (reference := new.spec.claim_ref):
            self._stale.update(self._users.get(f"{reference.namespace}/{reference.name}", ()))
        for volume in filter(None, (old, new)):
            self._awaited.changed(("volume", volume.metadata.name))
            if reference := volume.spec.claim_ref:
                self._awaited.changed(("claim", f"{reference.namespace}/{reference.name}"))

    def _on_class(self) -> None:
        self.edition = object()
        self.context.events.reshaped()

    def _on_csi_node(self, old: CSINode | None, new: CSINode | None) -> None:
        for each in new.spec.drivers if new else ():
            if each.allocatable and each.allocatable.count is not None and each.name not in self._drivers:
                self._drivers[each.name] = self._limits.add_driver()
                self._stale.update(self._inline_users, *self._users.values())
        self._outdate((new or old or CSINode()).metadata.name)
        if self._drivers and (old and old.spec) != (new and new.spec):
            self.context.events.reshaped()

    def _on_attachment(self, old: VolumeAttachment | None, new: VolumeAttachment | None) -> None:
        if (old and old.spec) != (new and new.spec):
            self._outdate((new or old or VolumeAttachment()).spec.node_name)
            if self._drivers and old:
                self._awaited.changed("attachments")

    def _outdate(self, node: str) -> None:
        if self._drivers and node in self.context.nodes:
            self._stale_nodes.add(node)


def _hash(text: str) -> int:
    return xxhash.xxh64_intdigest(text.encode()) or 1


def _judge(where: _Where, node: NodeInfo) -> tuple[Cause | None, int]:
    zoned = any(key in node.labels for key, _ in where.zones)
    reaches = (
        where.node in ("", node.name)
        and matches_node(where.reach, node.name, node.labels)
        and not (zoned and any(node.labels.get(key) not in values for key, values in where.zones))
    )
    return None if reaches else _OUT_OF_REACH, 0
