"""The queue's order, scheduling gates, what a pod's spec asks of a node, and the Binding."""

from collections.abc import Mapping

from kubeflux.framework import Gang, Pod, Status
from kubeflux.shim.cycle import CycleState, Rejected
from kubeflux.workloads.templates import IMAGINED, spread_of
from kuberuntime import kinds
from kuberuntime.api import Api
from kuberuntime.objects.core import Container, PodSpec
from kuberuntime.pod_resources import claim_names, host_ports, pod_requests, volume_claim_names

_IN_TREE = (
    "aws_elastic_block_store",
    "azure_disk",
    "gce_persistent_disk",
    "iscsi",
    "rbd",
    "cinder",
    "portworx_volume",
    "vsphere_volume",
)


class PrioritySort:
    def sort_key(self, gang: Gang) -> tuple[int, float]:
        return -gang.priority, gang.created + gang.deferral


class SchedulingGates:
    def pre_enqueue(self, pod: Pod) -> Status | None:
        if gates := pod.spec.scheduling_gates:
            return Status.unschedulable(f"pod {pod.metadata.name} has the scheduling gate {gates[0].name}")
        return None


class NodeResources:
    per_shape = True

    def pre_filter(self, cycle: CycleState, pod: Pod) -> None:
        spec = pod.spec
        cycle.shape.requests = pod_requests(pod)
        cycle.shape.containers = PodSpec(
            containers=tuple(Container(resources=each.resources) for each in spec.containers),
            init_containers=tuple(
                Container(resources=each.resources, restart_policy=each.restart_policy)
                for each in spec.init_containers
            ),
            resources=spec.resources,
        )


class NodeRules:
    per_shape = True

    def pre_filter(self, cycle: CycleState, pod: Pod) -> None:
        cycle.shape.tolerations = list(pod.spec.tolerations)
        cycle.shape.node_selector = pod.spec.node_selector
        cycle.shape.affinity = pod.spec.affinity


class PodRules:
    per_shape = True

    def pre_filter(self, cycle: CycleState, pod: Pod) -> None:
        cycle.shape.ports = host_ports(pod.spec)
        cycle.shape.spread = spread_of(pod)


class ResourceClaims:
    def pre_enqueue(self, pod: Pod) -> Status | None:
        if pod.spec.resource_claims and None in claim_names(pod) and not pod.uid.startswith(IMAGINED):
            return Status.unschedulable(f"a ResourceClaim of pod {pod.metadata.name} has not been made yet")
        return None

    def pre_filter(self, cycle: CycleState, pod: Pod) -> None:
        if pod.spec.resource_claims:
            cycle.member.claims = [name for name in claim_names(pod) if name]
            if pod.uid.startswith(IMAGINED):
                templates = (each.resource_claim_template_name for each in pod.spec.resource_claims)
                cycle.member.claim_templates = [name for name in templates if name]


class VolumeClaims:
    def pre_filter(self, cycle: CycleState, pod: Pod) -> None:
        for volume in pod.spec.volumes:
            if any(getattr(volume, kind) is not None for kind in _IN_TREE):
                message = f"volume {volume.name} is an inline in-tree disk, whose limits we cannot check; use a claim"
                raise Rejected(message, cause="volume")
        if pod.spec.volumes:
            cycle.member.volumes = volume_claim_names(pod)


class DefaultBinder:
    def __init__(self, api: Api, timeout: float) -> None:
        self._api, self._timeout = api, timeout

    async def bind(self, cycle: CycleState, pod: Pod, node: str, annotations: Mapping[str, str]) -> None:
        """The version makes the bind void once the pod has changed, which is what `fence` relies on."""
        meta = pod.metadata
        binding = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {
                "name": meta.name,
                "uid": meta.uid,
                "resourceVersion": meta.resource_version,
                "annotations": annotations,
            },
            "target": {"kind": "Node", "name": node},
        }
        await self._api.post(kinds.POD, meta.key, binding, subresource="binding", timeout=self._timeout)
