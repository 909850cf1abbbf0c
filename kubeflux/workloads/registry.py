"""Every kind of workload. A new kind is one file beside this one, its line here, and its rule in the chart's RBAC.

For the sidecar to follow edits of an operator's stated run time, it also has a line in `sidecar.policy.timings`.
"""

from typing import Any

from kubeflux.workloads import (
    apps,
    grove,
    job,
    jobset,
    kubeflow,
    kueue,
    lws,
    mpijob,
    native,
    podgroup,
    pytorchjob,
    ray,
    spark,
    tfjob,
    trainjob,
    volcano,
    volcano_job,
)
from kubeflux.workloads.kind import WorkloadKind
from kubeflux.workloads.owner_kind import OwnerKind
from kuberuntime.kinds import Kind

KINDS: list[WorkloadKind] = [
    grove.KIND,
    native.POD_GROUP,
    native.WORKLOAD,
    podgroup.KIND,
    volcano.KIND,
    kueue.KIND,
    trainjob.KIND,
    jobset.KIND,
    pytorchjob.KIND,
    tfjob.KIND,
    mpijob.KIND,
    ray.JOB,
    ray.CLUSTER,
    volcano_job.KIND,
    kubeflow.KIND,
    lws.KIND,
    spark.KIND,
    job.KIND,
    apps.DEPLOYMENT,
    apps.REPLICA_SET,
    apps.STATEFUL_SET,
]
"""The first that claims a pod has it: groups, then operators, then the controllers that operators use."""


def owner_kinds() -> list[OwnerKind[Any]]:
    return [kind.owner for kind in KINDS if kind.owner]


def owner_kind(api: Kind[Any]) -> OwnerKind[Any] | None:
    return next((each for each in owner_kinds() if each.api == api), None)
