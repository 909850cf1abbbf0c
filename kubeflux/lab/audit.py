"""Watches a cluster for what no scheduler may cause: an overbooked node, or a device given out twice."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from kubeflux.lab import amounts
from kuberuntime.kinds import Json
from kuberuntime.store import Store


class Audit:
    """Judges binds alone; a test may overfill a node with pods that it creates already placed.

    The pod and node watches are not ordered with each other, so use is compared at the end, against the most
    that each node ever offered. Set `enabled = False` in a test that overbooks on purpose.
    """

    def __init__(self, pods: Store[Json], nodes: Store[Json]) -> None:
        self.enabled = True
        self._demands: defaultdict[str, dict[str, Counter[str]]] = defaultdict(dict)
        self._peaks: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._offers: defaultdict[str, Counter[str]] = defaultdict(Counter)
        nodes.subscribe(self._on_node)
        pods.subscribe(self._on_pod)

    def _on_node(self, _: Json | None, node: Json | None) -> None:
        if node:
            self._offers[node["metadata"]["name"]] |= amounts.parse(node["status"].get("allocatable"))

    def _on_pod(self, old: Json | None, new: Json | None) -> None:
        pod = new or old
        if not pod or not (node := pod["spec"].get("nodeName")):
            return
        demands, uid = self._demands[node], pod["metadata"]["uid"]
        if new is None or amounts.is_finished(new):
            demands.pop(uid, None)
            return
        demands[uid] = amounts.demand(new)
        if old and not old["spec"].get("nodeName"):
            self._peaks[node] |= Counter(
                {key: sum(each[key] for each in demands.values()) for key in demands[uid]}
            )

    def faults(self, claims: Iterable[Json] = ()) -> list[str]:
        overbooked = [
            f"{resource} on {node} was overbooked by {excess / amounts.UNIT:g}"
            for node, peak in self._peaks.items()
            for resource, excess in (peak - self._offers[node]).items()
            if node in self._offers
        ]
        held = [
            (f"{result['driver']}/{result['pool']}/{result['device']}", "shareID" in result)
            for claim in claims
            for result in claim["status"].get("allocation", {}).get("devices", {}).get("results", ())
            if not result.get("adminAccess")
        ]
        given = Counter(device for device, _ in held)
        whole = dict.fromkeys(device for device, is_share in held if not is_share)
        doubled = [f"device {device} is in {given[device]} claims" for device in whole if given[device] > 1]
        return overbooked + doubled if self.enabled else []
