"""What whatif makes of manifests and drains, and how the commands reach a cluster."""

import json
from unittest.mock import AsyncMock, Mock

import pytest
import yaml

from kubeflux.answers.printing import whatif_lines
from kubeflux.answers.snapshot import load_snapshot
from kubeflux.answers.whatif import what_if
from kubeflux.cli import answers
from kubeflux.lab import builders as b
from kuberuntime.errors import Unreachable
from tests.support.commands import kubeflux
from tests.support.snapshots import NOW, running, snapshot

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
TWO = b.nodes(2, gpus=8)


async def suppose(cluster, *documents, **more):
    return await what_if(cluster, [("m.yaml", list(documents))] if documents else [], **more)


def nodes_of(found):
    return sorted(node for gang in found.gangs for node in gang.placement.values())


def replicated(kind, replicas=1, spec=None, **shape):
    template = b.job("w", **shape)["spec"]["template"]
    return b.manifest("apps/v1", kind, "w", spec={"replicas": replicas, "template": template, **(spec or {})})


def apart(key, *values, **more):
    expression = {"key": key, "operator": "In" if values else "Exists", "values": list(values)}
    term = {"labelSelector": {"matchExpressions": [expression]}, "topologyKey": b.HOST, **more}
    return {"podAntiAffinity": {REQUIRED: [term]}}


def owned(pod, kind, name):
    version = "batch/v1" if kind == "Job" else "apps/v1"
    owner = {
        "apiVersion": version,
        "kind": kind,
        "name": name,
        "uid": f"uid-default-{name}",
        "controller": True,
    }
    return pod | {"metadata": pod["metadata"] | {"ownerReferences": [owner]}}


@pytest.mark.parametrize(
    ("kind", "spec", "label", "present"),
    [
        ("Job", {}, ("job-name", "w"), True),
        ("Job", {}, ("batch.kubernetes.io/job-name", "w"), True),
        ("Job", {}, ("controller-uid",), True),
        ("Job", {}, ("batch.kubernetes.io/controller-uid",), True),
        ("Job", {"manualSelector": True}, ("job-name",), False),
        ("Job", {"completionMode": "Indexed"}, ("batch.kubernetes.io/job-completion-index", "1"), True),
        ("Job", {}, ("batch.kubernetes.io/job-completion-index",), False),
        ("Deployment", {}, ("pod-template-hash",), True),
        ("ReplicaSet", {}, ("pod-template-hash",), False),
        ("StatefulSet", {}, ("controller-revision-hash",), True),
        ("StatefulSet", {}, ("statefulset.kubernetes.io/pod-name", "w-1"), True),
        ("StatefulSet", {"ordinals": {"start": 5}}, ("apps.kubernetes.io/pod-index", "6"), True),
    ],
)
async def test_pods_have_the_labels_that_their_controller_adds(kind, spec, label, present):
    shape = {"spec": spec, "affinity": apart(*label)}
    workload = b.job("w", 2, **shape) if kind == "Job" else replicated(kind, 2, **shape)
    assert nodes_of(await suppose(snapshot(TWO), workload)) == (["n0", "n1"] if present else ["n0", "n0"])


@pytest.mark.parametrize(("keys", "expected"), [("matchLabelKeys", ["n0"]), ("mismatchLabelKeys", [])])
async def test_label_keys_narrow_a_selector(keys, expected):
    cluster = snapshot(b.node("n0"), b.pod("old", nodeName="n0", labels={"app": "a", "job-name": "old"}))
    job = b.job("new", labels={"app": "a"}, affinity=apart("app", **{keys: ["job-name"]}))
    assert nodes_of(await suppose(cluster, job)) == expected


def storage_class(name, only_on, mode="WaitForFirstConsumer", default=False):
    return b.manifest(
        "storage.k8s.io/v1",
        "StorageClass",
        name,
        annotations={"storageclass.kubernetes.io/is-default-class": str(default).lower()},
        provisioner="csi.example.com",
        volumeBindingMode=mode,
        allowedTopologies=[{"matchLabelExpressions": [{"key": b.HOST, "values": [only_on]}]}],
    )


def claim(name="data", **spec):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}, **spec}
    return b.manifest("v1", "PersistentVolumeClaim", name, "default", spec=spec)


def volume(name, node, **spec):
    term = {"matchExpressions": [{"key": b.HOST, "operator": "In", "values": [node]}]}
    spec |= {"capacity": {"storage": "1Gi"}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}
    return b.manifest("v1", "PersistentVolume", name, spec={"accessModes": ["ReadWriteOnce"], **spec})


def bound(name, to):
    made = claim(name, volumeName=to, storageClassName="late")
    made["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
    return made


def ephemeral(template):
    return [{"name": "data", "ephemeral": {"volumeClaimTemplate": template}}]


MOUNTING = b.job("j", volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}])


@pytest.mark.parametrize(
    "workload",
    [
        pytest.param(lambda made: [MOUNTING, made], id="claim"),
        pytest.param(
            lambda made: [replicated("StatefulSet", spec={"volumeClaimTemplates": [made]})], id="set"
        ),
        pytest.param(lambda made: [b.job("j", volumes=ephemeral(made))], id="ephemeral"),
        pytest.param(lambda made: [b.pod("p", volumes=ephemeral(made))], id="ephemeral-of-a-pod"),
    ],
)
@pytest.mark.parametrize(
    ("named", "expected"), [(None, ["n1"]), ("late", ["n2"]), ("early", ["n3"]), ("missing", []), ("", [])]
)
async def test_new_claims_get_their_class(workload, named, expected, tmp_path):
    classes = [
        storage_class("standard", "n1", default=True),
        storage_class("late", "n2"),
        storage_class("early", "n3", "Immediate"),
    ]
    (tmp_path / "s.json").write_bytes(snapshot(b.nodes(4), classes).dump())
    found = await suppose(load_snapshot(tmp_path / "s.json", None), *workload(claim(storageClassName=named)))
    assert nodes_of(found) == expected


async def test_a_claim_binds_to_a_volume_in_another_file():
    files = [
        ("a", [MOUNTING, claim(storageClassName="manual")]),
        ("b", [volume("v", "n1", storageClassName="manual")]),
    ]
    assert nodes_of(await what_if(snapshot(TWO), files)) == ["n1"]


async def test_a_claim_that_exists_keeps_its_volume():
    cluster = snapshot(TWO, storage_class("late", "n0"), volume("v", "n1"), bound("data", "v"))
    assert nodes_of(await suppose(cluster, MOUNTING, claim(storageClassName="late"))) == ["n1"]


async def test_an_evicted_pods_ephemeral_volume_is_made_anew():
    pod = owned(running("j-x", "n0", volumes=ephemeral(claim())), "Job", "j")
    cluster = snapshot(
        TWO, b.job("j"), pod, storage_class("late", "n1"), volume("v", "n0"), bound("j-x-data", "v")
    )
    assert nodes_of(await suppose(cluster, drained=["n0"])) == ["n1"]


@pytest.mark.parametrize(("kind", "group"), [("ReplicaSet", None), ("Job", None), ("Job", "g")])
async def test_another_schedulers_evicted_pod_takes_room_again(kind, group):
    owner = b.job("w", 2) if kind == "Job" else replicated(kind, 2)
    pods = [owned(running(f"w-{i}", f"n{i}", scheduler="other", group=group), kind, "w") for i in (0, 1)]
    cluster = snapshot(b.nodes(3, gpus=8), owner, b.pod_group("g", 2), pods)
    found = await suppose(cluster, b.job("j", gpus=8), drained=["n0"])
    assert [(each.gang, each.placement) for each in found.gangs] == [
        ("Pod default/w-0", {"w-0": "n2"}),
        ("Job default/j", {}),
    ]


async def test_added_nodes_add_up():
    found = await suppose(snapshot(b.node("n0", gpus=8)), b.job("j", 4, gpus=8), added=[("n0", 1), ("n0", 2)])
    assert nodes_of(found) == ["n0", "n0-new1", "n0-new2", "n0-new3"]


async def test_a_bundle_may_nest_lists_and_hold_kinds_that_make_no_pods():
    rest = [
        b.manifest("rbac.authorization.k8s.io/v1", "ClusterRole", "r"),
        b.manifest("networking.k8s.io/v1", "Ingress", "i"),
        b.manifest("autoscaling/v2", "HorizontalPodAutoscaler", "h"),
        b.manifest("v1", "ResourceQuota", "q"),
        {"kind": "List", "items": None},
    ]
    bare = {key: b.job("j")[key] for key in ("metadata", "spec")}
    jobs = {"apiVersion": "batch/v1", "kind": "JobList", "items": [bare]}
    assert nodes_of(await suppose(snapshot(b.node("n0")), {"kind": "List", "items": [*rest, jobs]})) == ["n0"]


@pytest.mark.parametrize(
    ("document", "said"),
    [
        (b.manifest("apps/v1", "DaemonSet", "d"), "DaemonSet d: we cannot tell which pods"),
        (b.manifest("batch/v1", "CronJob", "c"), "CronJob c: we cannot tell which pods"),
        (b.manifest("v1", "ReplicationController", "r"), "ReplicationController r: we cannot tell"),
        (
            b.manifest("serving.knative.dev/v1", "Service", "s", spec={"containers": []}),
            "Service s: we cannot tell which pods",
        ),
        (b.manifest("batch/v1", "Job", "j"), "Job j: spec.template.spec.containers: "),
        (b.pod("p", containers=[]), "Pod p: spec.containers: "),
        (b.job(""), "document 1: Job: metadata.name is missing"),
        (b.job("My_Job"), "Job My_Job: metadata.name: expected lower-case"),
        (b.job("j", -1), "Job j: spec.parallelism: -1 is negative"),
        (b.job("j", "2"), "Job j: Expected `int`, got `str` - at `$.spec.parallelism`"),
        (replicated("Deployment", -1), "Deployment w: spec.replicas: -1 is negative"),
        (
            b.job("j", cpu="lots"),
            "Job j: spec.template.spec.containers[0].resources.requests.cpu: 'lots' is not",
        ),
        (b.pod("p", memory="-1Gi"), "Pod p: spec.containers[0].resources.requests.memory: -1Gi is negative"),
        (
            claim(resources={"requests": {"storage": "1GB"}}),
            "PersistentVolumeClaim data: spec.resources.requests",
        ),
        (
            b.job("j", asks={b.EXPECTED_RUNTIME: "soon"}),
            f"Job j: metadata.annotations.{b.EXPECTED_RUNTIME}: 'soon'",
        ),
        (
            b.job("j", asks={"kubeflux.io/slice-topology": "x"}),
            "Job default/j: a size in kubeflux.io/slice-topology",
        ),
        (b.job("j", priorityClassName="x"), "Job default/j: PriorityClass x does not exist"),
    ],
)
async def test_a_refusal_names_the_file_the_object_and_the_field(document, said):
    with pytest.raises(ValueError) as refused:
        await suppose(snapshot(TWO), document)
    assert str(refused.value).startswith(f"m.yaml: {said}")


@pytest.mark.parametrize(
    ("document", "why"),
    [
        (b.pod_group("g", 2), []),
        (b.job("j", 0), ["Job default/j asks for 0 pods."]),
        (
            b.pod("p", nodeName="n0"),
            ["Pod default/p has the nodeName n0, so no scheduler checks that it fits."],
        ),
    ],
)
async def test_a_manifest_with_no_waiting_pod_says_so(document, why):
    lines = list(whatif_lines(await suppose(snapshot(TWO), document), NOW))
    assert lines[:-1] == [*why, "The manifests make no pod that waits to be scheduled."]


async def test_a_gang_is_named_once():
    found = await suppose(snapshot(TWO), b.pod_group("g", 2), b.pod("p", group="g"))
    assert next(whatif_lines(found, NOW)) == "PodGroup default/g: it needs 2 pods, and has 1 ready."
    found.gangs[0].message = "PodGroup default/g: a reason"
    assert next(whatif_lines(found, NOW)) == "PodGroup default/g: a reason."


async def test_the_namespace_is_the_contexts_unless_one_is_given(cluster, tmp_path):
    config = yaml.safe_load(cluster.kubeconfig.read_text())
    config["contexts"][0]["context"]["namespace"] = "research"
    (tmp_path / "config").write_text(json.dumps(config))
    await cluster.create(b.node("n0"))
    job, live = json.dumps(b.job("j", namespace="")), ["--kubeconfig", tmp_path / "config"]
    assert "Job research/j" in (await kubeflux("whatif", "-f", "-", *live, stdin=job)).out
    assert "Job other/j" in (await kubeflux("whatif", "-f", "-", "-n", "other", *live, stdin=job)).out
    assert "namespace research" in (await kubeflux("explain", "j", *live, status=2)).err


async def test_a_watch_outlasts_failures_once_it_has_begun(monkeypatch, capsys):
    asker = Mock(
        status=AsyncMock(side_effect=["first", *[Unreachable("down")] * 2, TimeoutError(), "second"])
    )
    monkeypatch.setattr(answers, "_REFRESH", 0)
    watch = answers._refreshed(asker)
    assert [await anext(watch), await anext(watch)] == ["first", "second"]
    assert capsys.readouterr().err.splitlines() == [
        "kubeflux: down; trying again",
        "kubeflux: the API server did not answer in time; trying again",
        "kubeflux: the cluster answers again",
    ]
