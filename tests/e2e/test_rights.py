"""The scheduler and the commands with fewer rights than the chart gives."""

import asyncio
import json
from contextlib import suppress

from kubeflux.answers.snapshot import take_snapshot
from kubeflux.lab import builders as b
from kubeflux.workloads import pytorchjob
from kubeflux.workloads.registry import KINDS, owner_kinds
from kuberuntime import informer, kinds
from kuberuntime.client import Client
from kuberuntime.credentials import load_credentials
from kuberuntime.errors import NotFound
from kuberuntime.informers import InformerCache
from kuberuntime.kinds import POD_GROUP, Kind
from tests.support.commands import kubeflux
from tests.support.manifests import lasting, owned, volcano_group

ROLE = Kind("rbac.authorization.k8s.io", "v1", "clusterroles", "ClusterRole", False, dict)


async def allow_on_groups(cluster, *verbs):
    """And nothing on any other custom resource."""
    rules = (await cluster.client.get(ROLE, "kubeflux"))["rules"]
    rules = [
        rule for rule in rules if not any("x-k8s" in each or ".sh" in each for each in rule["apiGroups"])
    ]
    rules += [{"apiGroups": [POD_GROUP.group], "resources": ["podgroups"], "verbs": ["get", *verbs]}]
    await cluster.client.patch(ROLE, "kubeflux", {"rules": rules})


async def test_a_pod_says_that_its_group_is_forbidden_until_it_is_not(cluster):
    await allow_on_groups(cluster)
    await cluster.create(b.node("n0"), b.gang("a", 2), b.pod("lone"))
    cluster.start_scheduler()
    await cluster.bound("lone")
    await cluster.waiting("a-", 2, reason="WaitingForGang", naming="may not read PodGroup default/a")
    await cluster.create(b.pod("b-0", group="absent"))
    await cluster.waiting("b-", reason="WaitingForGang", naming="may not read PodGroup default/absent")
    await allow_on_groups(cluster, "list", "watch")
    await cluster.bound("a-", 2)
    await cluster.waiting("b-", reason="WaitingForGang", naming="does not exist")


async def test_a_right_may_go_and_come(cluster, monkeypatch):
    monkeypatch.setattr(informer, "_WATCH_SECONDS", (1, 1))
    await cluster.create(b.pod_group("a"))
    async with Client(load_credentials(cluster.confined)) as client:
        cache, heard = InformerCache(client), []
        groups = cache.store(POD_GROUP)
        groups.on_forbidden(lambda: heard.append((bool(groups.forbidden), len(groups))))
        running = asyncio.create_task(cache.run())
        await cache.synced()
        await allow_on_groups(cluster, "list")
        await cluster.eventually(lambda: groups.forbidden and not len(groups))
        late = cache.digest(POD_GROUP, lambda group: group.spec)
        await cache.synced()
        await cache.catch_up()
        assert ("cannot watch" in late.forbidden, cache.last_heard()) == (True, {})

        await allow_on_groups(cluster)
        await cluster.eventually(lambda: forbidden_in_snapshot(client))
        await allow_on_groups(cluster, "list", "watch")
        await cluster.eventually(lambda: not groups.forbidden)
        assert (heard, len(late)) == ([(True, 1), (False, 1)], 1)
        running.cancel()


async def forbidden_in_snapshot(client):
    return (await take_snapshot(client, None)).cache().store(POD_GROUP).forbidden


def definition(kind):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": kind.group,
        "scope": "Namespaced",
        "names": {"plural": kind.plural, "kind": kind.kind},
        "versions": [{"name": kind.version, "served": True, "storage": True, "schema": schema}],
    }
    return b.manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", str(kind), spec=spec)


async def viewer(cluster):
    """Like the built-in `view`, it cannot read operators' kinds."""
    rbac, rule = (
        "rbac.authorization.k8s.io/v1",
        {"apiGroups": ["", "batch", "apps"], "resources": ["*"], "verbs": ["list"]},
    )
    subjects = [{"kind": "ServiceAccount", "name": "viewer", "namespace": "default"}]
    await cluster.create(
        b.manifest("v1", "ServiceAccount", "viewer"),
        b.manifest(rbac, "Role", "viewer", rules=[rule]),
        b.manifest(
            rbac, "RoleBinding", "viewer", roleRef={"kind": "Role", "name": "viewer"}, subjects=subjects
        ),
    )
    return await cluster.kubeconfig_of("default", "viewer")


async def test_the_charts_rights_serve_the_scheduler_and_one_namespaces_serve_a_researcher(cluster):
    """Other tests prove the rights for Teams, windows, taint rules and extended resources, under the same account."""
    torch, names = pytorchjob.KIND.owner.api, ["kubeflux", "volcano"]
    await asyncio.to_thread(cluster.plane.install, map(definition, (torch, kinds.VOLCANO_POD_GROUP)))
    await cluster.allow(
        ",".join(f"config.profiles[{i}].schedulerName={name}" for i, name in enumerate(names))
    )
    template = {"spec": b.pod("", gpus=8)["spec"]}
    spec = {"pytorchReplicaSpecs": {"Master": {"replicas": 1, "template": template}}}
    train = b.manifest(torch.api_version, torch.kind, "train", annotations=lasting("1h"), spec=spec)
    train, *_ = await cluster.create(
        train, b.node("n0", gpus=8), b.team("a"), volcano_group("g", minMember=1)
    )
    await cluster.occupy("old", "n0", gpus=8, annotations=lasting("1h"))
    await cluster.mark_running("old", ago=600)
    scheduler = cluster.start_scheduler(config={"profiles": [{"schedulerName": name} for name in names]})
    master = b.pod("train-master-0", gpus=8, labels={"training.kubeflow.org/replica-type": "master"})
    await cluster.create(owned(master, torch.api_version, torch.kind, "train", train["metadata"]["uid"]))
    await cluster.poll(
        kinds.VOLCANO_POD_GROUP, "g", lambda group: group.get("status") == {"phase": "Inqueue"}
    )

    async def told(words):
        about = f"regarding.uid={train['metadata']['uid']}"
        return any(words in each["note"] for each in await cluster.list(kinds.EVENT, fields=about))

    await cluster.eventually(lambda: told("Expected to start"), "the PyTorchJob says until when it waits")
    await cluster.poll(
        kinds.POD, "train-master-0", lambda pod: "position" in str(pod["metadata"]["annotations"])
    )
    theirs = "--kubeconfig", await viewer(cluster)
    queue, refused = await asyncio.gather(
        kubeflux("queue", *theirs, "-o", "json"), kubeflux("teams", *theirs, status=2)
    )
    (row,) = json.loads(queue.out)["waiting"]
    assert (row["gang"], row["position"], row["team"]) == ("PyTorchJob default/train", 1, "a")
    assert "kubeflux queue -n" in refused.err

    await cluster.finish("old")
    await cluster.eventually(lambda: told("Started 1 pod"), "the PyTorchJob says that it started")
    await asyncio.to_thread(scheduler.terminate)  # it saves what it has learned and counted
    assert "orbidden" not in scheduler.output()
    async with Client(load_credentials(cluster.confined)) as client:
        for name in "history", "usage":
            await client.update(
                kinds.CONFIG_MAP, await client.get(kinds.CONFIG_MAP, f"kube-system/kubeflux-{name}")
            )
        for kind in (*(each.api for each in owner_kinds()), *(api for each in KINDS for api in each.groups)):
            with suppress(NotFound):  # rights are checked first, even for an absent kind
                await client.list(kind)
