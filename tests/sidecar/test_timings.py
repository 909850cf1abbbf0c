"""A pod's run time is its group's, else its owner's, else its own."""

import pytest

from kubeflux.lab import builders as b
from kuberuntime import kinds
from kuberuntime.cache import StaticCache
from sidecar.api.settings import Settings
from sidecar.engine import Engine


def stating(api_version, kind, **fields):
    manifest = b.manifest(api_version, kind, "g", "default", **fields)
    manifest["metadata"]["annotations"] = {b.EXPECTED_RUNTIME: "10m"}
    return manifest


def member(owner=None, annotations=(), **spec):
    pod = b.pod("p", nodeName="n0", annotations={b.EXPECTED_RUNTIME: "10h", **dict(annotations)}, **spec)
    if owner:
        reference = {"apiVersion": owner[0], "kind": owner[1], "name": "g", "uid": "g", "controller": True}
        pod["metadata"]["ownerReferences"] = [reference]
    return pod


JOB, REPLICA_SET, STATEFUL_SET = ("batch/v1", "Job"), ("apps/v1", "ReplicaSet"), ("apps/v1", "StatefulSet")
POD_GROUP, GROVE = ("scheduling.x-k8s.io/v1alpha1", "PodGroup"), ("scheduler.grove.io/v1alpha1", "PodGang")
LABELLED_JOB = b.job("g", 1)
LABELLED_JOB["metadata"]["labels"] = {b.GROUP_LABEL: "g"}
CASES = {
    "podgroup": (stating(*POD_GROUP), [member(group="g")]),
    "podgroup-of-the-owner": (stating(*POD_GROUP), [LABELLED_JOB, member(JOB)]),
    "volcano": (
        stating("scheduling.volcano.sh/v1beta1", "PodGroup"),
        [member(annotations={"scheduling.k8s.io/group-name": "g"})],
    ),
    "grove": (stating(*GROVE), [member(labels={"grove.io/podgang": "g"})]),
    "grove-by-reference": (
        stating(*GROVE, spec={"podgroups": [{"podReferences": [{"name": "p"}]}]}),
        [member()],
    ),
    "native": (
        stating("scheduling.k8s.io/v1alpha2", "PodGroup"),
        [member(schedulingGroup={"podGroupName": "g"})],
    ),
    "workload": (
        stating("scheduling.k8s.io/v1alpha1", "Workload"),
        [member(workloadRef={"name": "g", "podGroup": "workers"})],
    ),
    **{owner[1]: (stating(*owner), [member(owner)]) for owner in (JOB, REPLICA_SET, STATEFUL_SET)},
}


@pytest.mark.parametrize(("source", "others"), CASES.values(), ids=CASES)
def test_a_group_or_owner_overrules_the_pod_for_as_long_as_it_exists(source, others):
    cache = StaticCache(map(b.typed, [b.node("n0"), *others]))
    (tenant,) = Engine(cache, Settings()).context.pods.values()
    kind, runtimes = kinds.lookup(source["apiVersion"], source["kind"]), []
    for change in (lambda: cache.put(b.typed(source), kind), lambda: cache.remove(kind, "default/g")):
        change()
        runtimes.append(tenant.end - tenant.pod.started)
    assert runtimes == [600, 36000]
