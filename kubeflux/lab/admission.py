"""What kubelet checks again before it starts a bound pod. Its refusal is final."""

from collections import Counter
from typing import NamedTuple

import msgspec

from kubeflux.lab import amounts
from kubeflux.lab.builders import NUMA_LAYOUT, Manifest
from kubeflux.lab.numa import Layout, Refusal, TopologyManager

_ANY_ADDRESS = "0.0.0.0"


class _Port(NamedTuple):
    number: int
    protocol: str
    address: str

    def clashes(self, other: "_Port") -> bool:
        addresses = {self.address, other.address}
        return self[:2] == other[:2] and (len(addresses) == 1 or _ANY_ADDRESS in addresses)


class Tenant(NamedTuple):
    namespace: str
    name: str
    demand: Counter[str]
    ports: list[_Port]


class Machine:
    """One simulated node and the pods on it, by UID. As on a real node, its NUMA layout is fixed at boot."""

    def __init__(self, node: Manifest) -> None:
        self.node = node
        self.tenants: dict[str, Tenant] = {}
        self._used: Counter[str] = Counter()
        layout = node["metadata"].get("annotations", {}).get(NUMA_LAYOUT)
        try:
            self.numa = TopologyManager(msgspec.json.decode(layout, type=Layout)) if layout else None
        except (ValueError, msgspec.DecodeError) as error:
            raise ValueError(f"node {node['metadata']['name']}: annotation {NUMA_LAYOUT}: {error}") from error

    def admit(self, pod: Manifest) -> Refusal | None:
        tenant = _tenant(pod)
        refusal = self._lacks_room(tenant) or self._is_unsuitable(pod["spec"], tenant)
        if not refusal and self.numa:
            refusal = self.numa.admit(pod["metadata"]["uid"], pod["spec"])
        if not refusal:
            self._move_in(pod["metadata"]["uid"], tenant)
        return refusal

    def adopt(self, pod: Manifest) -> None:
        """Count a pod that already runs, at its present size, whether or not it fits."""
        uid = pod["metadata"]["uid"]
        if uid in self.tenants:
            self._used.subtract(self.tenants[uid].demand)
        elif self.numa:
            self.numa.admit(uid, pod["spec"])
        self._move_in(uid, _tenant(pod))

    def release(self, uid: str) -> None:
        if tenant := self.tenants.pop(uid, None):
            self._used.subtract(tenant.demand)
            if self.numa:
                self.numa.release(uid)

    def _move_in(self, uid: str, tenant: Tenant) -> None:
        self.tenants[uid] = tenant
        self._used.update(tenant.demand)

    def _lacks_room(self, tenant: Tenant) -> Refusal | None:
        allocatable = amounts.parse(self.node["status"].get("allocatable"))
        for resource in sorted(tenant.demand, key=lambda name: (name != "pods", name != "cpu", name)):
            if "/" in resource and resource not in allocatable:
                continue  # kubelet takes it for a cluster-level resource
            asked, used, total = (books[resource] for books in (tenant.demand, self._used, allocatable))
            if asked + used > total:
                asks, in_use, has = (f"{amount / amounts.UNIT:.15g}" for amount in (asked, used, total))
                return Refusal(
                    f"OutOf{resource}", f"it needs {asks} {resource}, and {in_use} of {has} are in use"
                )
        return None

    def _is_unsuitable(self, spec: Manifest, tenant: Tenant) -> Refusal | None:
        if not _selects(spec, self.node["metadata"]):
            return Refusal("NodeAffinity", "the node does not match its selector or affinity")
        for port in tenant.ports:
            if any(port.clashes(taken) for other in self.tenants.values() for taken in other.ports):
                return Refusal("NodePorts", f"host port {port.number} is taken")
        for taint in self.node["spec"].get("taints", ()):
            if taint["effect"] == "NoExecute" and not any(
                _tolerates(t, taint) for t in spec.get("tolerations", ())
            ):
                return Refusal("TaintToleration", f"it does not tolerate the taint {taint['key']}")
        return None


def _tenant(pod: Manifest) -> Tenant:
    ports = [
        _Port(port["hostPort"], port.get("protocol", "TCP"), port.get("hostIP") or _ANY_ADDRESS)
        for container in amounts.lasting_containers(pod["spec"])
        for port in container.get("ports", ())
        if port.get("hostPort")
    ]
    return Tenant(pod["metadata"]["namespace"], pod["metadata"]["name"], amounts.demand(pod), ports)


def _selects(spec: Manifest, node_metadata: Manifest) -> bool:
    labels, fields = node_metadata.get("labels", {}), {"metadata.name": node_metadata["name"]}
    if not spec.get("nodeSelector", {}).items() <= labels.items():
        return False
    affinity = spec.get("affinity", {}).get("nodeAffinity", {})
    if not (required := affinity.get("requiredDuringSchedulingIgnoredDuringExecution")):
        return True
    for term in required["nodeSelectorTerms"]:
        verdicts = [_holds(rule, labels) for rule in term.get("matchExpressions", ())]
        verdicts += [_holds(rule, fields) for rule in term.get("matchFields", ())]
        if verdicts and all(verdicts):
            return True
    return False


def _holds(rule: Manifest, facts: dict[str, str]) -> bool:
    value, values, operator = facts.get(rule["key"]), rule.get("values", ()), str(rule["operator"])
    if operator in ("In", "NotIn"):
        return (value in values) == (operator == "In")
    if operator in ("Exists", "DoesNotExist"):
        return (value is not None) == (operator == "Exists")
    try:
        excess = int(value or "") - int(values[0])
    except ValueError:
        return False
    return excess > 0 if operator == "Gt" else excess < 0


def _tolerates(toleration: Manifest, taint: Manifest) -> bool:
    if any(toleration.get(field) not in (None, "", taint[field]) for field in ("key", "effect")):
        return False
    return toleration.get("operator") == "Exists" or bool(
        toleration.get("value", "") == taint.get("value", "")
    )
