import asyncio
import uuid

import pytest

from kuberuntime.errors import NotLeader
from kuberuntime.kinds import LEASE
from kuberuntime.leader import LeaderElector

PATIENT = {"lease_duration": 600, "renew_deadline": 500}  # so that only a release can end a term


def lease(name, holder, seconds):
    spec = {
        "holderIdentity": holder,
        "leaseDurationSeconds": seconds,
        "renewTime": "2000-01-01T00:00:00.000000Z",
    }
    return {"metadata": {"namespace": "default", "name": name, "labels": {"kept": "yes"}}, "spec": spec}


@pytest.fixture
def name():
    return f"lease-{uuid.uuid4()}"


async def test_a_stopping_leader_hands_over_through_the_watch(cluster, background, until, name):
    first, second = (
        LeaderElector(cluster.client, "default", name, who, **PATIENT, retry_period=400) for who in "ab"
    )
    term = background(first.run())
    await first.elected()
    background(second.run())
    await asyncio.sleep(0.3)
    first.check()
    with pytest.raises(NotLeader):
        second.check()
    term.cancel()
    await until(lambda: second.leading)
    assert not first.leading
    spec = (await cluster.client.get(LEASE, f"default/{name}")).spec
    assert (spec.holder_identity, spec.lease_transitions) == ("b", 1)


async def test_a_dead_holder_is_waited_out_by_our_own_clock(cluster, background, name):
    await cluster.client.create(LEASE, lease(name, "dead", 1))
    elector = LeaderElector(cluster.client, "default", name)
    began = asyncio.get_running_loop().time()
    background(elector.run())
    await elector.elected()
    assert asyncio.get_running_loop().time() - began >= 0.99
    assert (await cluster.client.get(LEASE, f"default/{name}")).metadata.labels == {"kept": "yes"}


async def test_deleting_the_lease_does_not_make_a_second_leader(server, background, until):
    server.reply(lease("l", "other", 600))
    for _ in range(20):
        server.reply(status=404)
    background(LeaderElector(server.client, "default", "l", retry_period=0.01).run())
    await until(lambda: len(server.requests) >= 8)
    assert {each.method for each in server.requests} == {"GET"}


async def test_a_leader_whose_lease_was_taken_stops(cluster, background, name):
    elector = LeaderElector(cluster.client, "default", name, **PATIENT, retry_period=0.05)
    term = background(elector.run())
    await elector.elected()
    await cluster.client.patch(LEASE, f"default/{name}", {"spec": {"holderIdentity": "other"}})
    with pytest.raises(NotLeader, match="lost"):
        await term
    assert not elector.leading


async def test_a_leader_that_cannot_renew_stops(server, background):
    server.reply(status=404)
    server.reply(lease("l", "me", 2))
    server.reply(lease("l", "me", 2))
    elector = LeaderElector(server.client, "default", "l", "me", renew_deadline=0.5, retry_period=0.1)
    with pytest.raises(NotLeader, match="lost"):
        await background(elector.run())
