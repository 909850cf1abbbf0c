"""The readers in order of precedence, and what applies to a gang however it was declared."""

from collections.abc import Sequence

from kubeflux.shim.gangs.model import Declaration, Incomplete, Reader, Role, Sources
from kubeflux.shim.gangs.podgroup import PodGroupReader
from kubeflux.shim.gangs.rank import rank
from kuberuntime import kinds
from kuberuntime.objects.apps import Job
from kuberuntime.objects.core import Pod

REQUIRED_TOPOLOGY = "kubeflux.io/required-topology"
PREFERRED_TOPOLOGY = "kubeflux.io/preferred-topology"


class LonePod:
    kind = "Pod"

    def group_of(self, pod: Pod) -> str | None:
        return pod.metadata.name

    def read(self, key: str, pods: Sequence[Pod]) -> Declaration | Incomplete:
        return Declaration(Role(1, pods))


class Readers:
    def __init__(self, sources: Sources) -> None:
        self._jobs = sources.cache.store(kinds.JOB)
        self._readers: list[Reader] = [PodGroupReader(sources), LonePod()]

    def gang_of(self, pod: Pod) -> tuple[Reader, str]:
        """The first reader that claims the pod, and the gang's name."""
        return next((reader, name) for reader in self._readers if (name := reader.group_of(pod)))

    def job_of(self, pod: Pod) -> Job | None:
        owner = pod.metadata.controller
        if owner is None or owner.kind != "Job":
            return None
        return self._jobs.get(f"{pod.metadata.namespace}/{owner.name}")

    def read(self, reader: Reader, key: str, pods: Sequence[Pod]) -> Declaration | Incomplete:
        """The result's annotations are the group's, else the owning Job's, else the pod's."""
        pods = sorted(pods, key=rank) if len(pods) > 1 else pods
        declared = reader.read(key, pods)
        if isinstance(declared, Incomplete):
            return declared
        pod = next((pod for pod in pods if not pod.spec.node_name), pods[0])
        job = self.job_of(pod)
        asks = {
            **pod.metadata.annotations,
            **(job.metadata.annotations if job else {}),
            **declared.annotations,
        }
        declared.annotations = asks
        declared.root.required = declared.root.required or asks.get(REQUIRED_TOPOLOGY) or None
        declared.root.preferred = declared.root.preferred or asks.get(PREFERRED_TOPOLOGY) or None
        return declared
