"""What the real API server and Job controller make of our deletions."""

from unittest.mock import Mock, patch

import pytest

from kubeflux.lab import builders as b
from kubeflux.shim.cache import GangCache
from kubeflux.shim.disruption import Disruptor, Target, released
from kubeflux.shim.turns import Turns
from kubeflux.shim.writes import fence
from kuberuntime import kinds
from kuberuntime.cache import StaticCache
from kuberuntime.errors import Conflict

COUNT_THEM = {"rules": [{"action": "Count", "onPodConditions": [{"type": "DisruptionTarget"}]}]}


@pytest.mark.parametrize(
    ("spec", "failures"), [({"backoffLimit": 0}, 0), ({"podFailurePolicy": COUNT_THEM}, 2)]
)
async def test_a_preempted_job_counts_no_failure_unless_its_policy_says_so(cluster, spec, failures):
    await cluster.priority("high", 100)
    await cluster.create(b.nodes(2, gpus=8), b.job("a", 2, gpus=8, spec=spec))
    cluster.start_scheduler()
    first = await cluster.bound("a-", 2)
    await cluster.create(b.pod("vip", gpus=1, priorityClassName="high"))
    await cluster.eventually(lambda: len(cluster.evicted("a-")) == 2, "both pods are preempted")
    await cluster.finish(*first, phase="Failed")
    await cluster.bound("vip")
    if failures:
        await cluster.poll(kinds.JOB, "a", lambda job: job["status"].get("failed") == failures)
        return
    await cluster.remove(*first, "vip")
    await cluster.eventually(lambda: len(cluster.placed("a-").keys() - first) == 2, "the Job runs again")
    assert "failed" not in (await cluster.get(kinds.JOB, "a"))["status"]


async def test_a_fence_voids_a_delete_in_flight_and_not_the_next(cluster):
    client, key, cache = cluster.client, "default/p", StaticCache()
    await cluster.create(b.pod("p", nodeName="n0"))
    target = Target(key, (await client.get(kinds.POD, key)).uid)
    disruptor = Disruptor(
        client,
        cache,
        GangCache(cache, []),
        {"kubeflux": Mock()},
        "me",
        lambda: 0,
        Mock(),
        False,
        Turns(Mock()),
    )
    with patch.object(client, "delete") as in_flight:
        await disruptor.delete_any([target], released("too slow"))
    await fence(client, key, target.uid, bound=True)
    with pytest.raises(Conflict):
        await client.delete(*in_flight.call_args.args, **in_flight.call_args.kwargs)
    assert await disruptor.delete_any([target], released("too slow")) == set()
    assert (await client.get(kinds.POD, key)).metadata.deletion_timestamp
