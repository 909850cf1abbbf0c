"""The scheduler and the commands with fewer rights than the chart gives."""

import asyncio

from kubeflux.answers.snapshot import take_snapshot
from kubeflux.lab import builders as b
from kuberuntime import informer
from kuberuntime.client import Client
from kuberuntime.credentials import load_credentials
from kuberuntime.informers import InformerCache
from kuberuntime.kinds import POD_GROUP, Kind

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
