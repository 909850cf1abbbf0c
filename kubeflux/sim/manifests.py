"""The objects that stand for a log's jobs and its cluster."""

import math
import re

import msgspec
from msgspec.structs import replace
from xxhash import xxh32_hexdigest

from kubeflux.sim.jobs import Cluster, Job
from kuberuntime import keys, kinds
from kuberuntime.objects.core import (
    Container,
    Node,
    NodeStatus,
    Pod,
    PodSpec,
    PodStatus,
    ResourceRequirements,
)
from kuberuntime.objects.meta import Object, ObjectMeta, ResourceList, format_time
from sidecar.api.annotations import EXPECTED_RUNTIME, POD_GROUP, TEAM

_GPU = "nvidia.com/gpu"
_CONTAINER = "main"
_NAME_LENGTH = 40  # leaves room for a digest, a job's number and a rank


def nodes(cluster: Cluster) -> list[Node]:
    offered = _whole_node(cluster) | {"pods": max(cluster.gpus, 110)}
    names = (f"n{number}" for number in range(cluster.nodes))
    status = NodeStatus(offered, offered)
    return [Node(ObjectMeta(name, labels={keys.HOSTNAME: name}), status=status) for name in names]


def gang(
    number: int, job: Job, cluster: Cluster, stated: float | None, scheduler: str, team: str | None = None
) -> tuple[Object, list[Pod]]:
    """A PodGroup and its pods. Of how long they will run, they say only what is `stated`.

    `team` is the one that they name, in place of the job's own.
    """
    namespace = namespace_of(job, team)
    name = f"{_slug(job.name)}-{number:07}".lstrip("-")
    asks = {} if stated is None else {EXPECTED_RUNTIME: f"{math.ceil(stated)}s"}
    group = kinds.POD_GROUP.from_dict(
        {
            "metadata": {"name": name, "namespace": namespace, "annotations": asks},
            "spec": {"minMember": job.pods},
        }
    )
    wanted: ResourceList = {_GPU: job.gpus_per_pod} if job.gpus_per_pod else _whole_node(cluster)
    main = Container(_CONTAINER, ResourceRequirements(wanted, wanted))
    spec = PodSpec(scheduler, containers=(main,), restart_policy="Never")
    team = as_name(job.team) if team is None else team
    labels = {POD_GROUP: name} | ({TEAM: team} if team else {})
    meta = ObjectMeta(namespace=namespace, labels=labels)
    return group, [Pod(replace(meta, name=f"{name}-{rank}"), spec) for rank in range(job.pods)]


def namespace_of(job: Job, team: str | None) -> str:
    """Among Teams, a user's jobs with no team are kept apart, since a namespace's Team would take them in."""
    namespace = as_name(job.user or job.team or "default")
    return f"{namespace}--no-team" if team == "" else namespace


def succeeded(start: float, end: float) -> PodStatus:
    began = format_time(start)
    state = {"terminated": {"exitCode": 0, "startedAt": began, "finishedAt": format_time(end)}}
    containers = [{"name": _CONTAINER, "state": state}]
    return msgspec.convert(
        {"phase": "Succeeded", "startTime": began, "containerStatuses": containers}, PodStatus
    )


def as_name(text: str) -> str:
    """A name that Kubernetes would take. Texts that differ get names that differ."""
    name = _slug(text)
    return name if name == text else f"{name}-{xxh32_hexdigest(text.encode())}".lstrip("-")


def _slug(text: str) -> str:
    return re.sub("[^a-z0-9]+", "-", text.lower())[:_NAME_LENGTH].strip("-")


def _whole_node(cluster: Cluster) -> ResourceList:
    return {_GPU: cluster.gpus} if cluster.gpus else {"cpu": 1}
