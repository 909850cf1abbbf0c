"""GPUs that are partitioned or shared."""

import asyncio

import pytest

from kubeflux.answers.snapshot import Snapshot, load_snapshot
from kubeflux.answers.whatif import what_if
from kubeflux.config import Config
from kubeflux.lab import builders as b
from kuberuntime import kinds
from sidecar.api.teams import DEVICES
from tests.support import cards
from tests.support.cards import partition, share
from tests.support.manifests import lasting
from tests.support.sim.hardware import CLAIM, Cards, uses
from tests.support.sim.scenarios import scenario

HOUR = 3600


async def install(sim, nodes=1, **hardware):
    Cards(sim)
    sim.server.create(b.nodes(nodes), b.device_class())
    for index in range(nodes):
        sim.server.create(cards.pool(f"n{index}", **hardware))
    await sim.settle()


def claimant(name, *requests, constraints=(), **shape):
    return [b.resource_claim(name, *requests, constraints=constraints), b.pod(name, **uses(name), **shape)]


async def in_turn(sim, *steps):
    for each in steps:
        sim.server.create(*each)
        await sim.settle()


def results(sim, name):
    return sim.server.objects[CLAIM][f"default/{name}"].status.allocation.devices.results


def where(sim, name):
    return [f"{each.pool}/{each.device}" for each in results(sim, name)]


@pytest.mark.parametrize("apart", [False, True], ids=["counters-beside-devices", "counters-apart"])
@scenario()
async def test_a_partition_is_free_only_while_its_counters_are(sim, apart):
    await install(sim, partitioned=1, apart=apart)
    await in_turn(
        sim, claimant("a", partition(1)), claimant("b", partition(1)), claimant("half", partition(2))
    )
    await in_turn(sim, claimant("whole", partition(4)))
    assert sim.placed().keys() == {"a", "b", "half"}
    assert "too few free devices" in sim.why("whole")
    assert results(sim, "a")[0].share_id is None
    sim.remove("a", "b", "half")
    await sim.settle()
    assert where(sim, "whole") == ["n0/mig-0-4-0"]


@scenario()
async def test_partitions_wait_for_the_slice_with_their_counters_and_outlast_its_return(sim):
    await install(sim, nodes=0)
    devices, counters = cards.pool("n0", partitioned=1, apart=True)
    await in_turn(sim, [b.node("n0"), devices], claimant("whole", partition(4)))
    assert not sim.placed()
    await in_turn(sim, [counters])
    sim.server.remove(kinds.RESOURCE_SLICE, "n0-1")
    await in_turn(sim, claimant("late", partition(1)), [counters])
    assert sim.placed().keys() == {"whole"}


@scenario()
async def test_partitions_on_several_nodes_draw_on_one_counter(sim):
    sim.server.create(b.device_class())
    (published,) = cards.pool("n0", partitioned=1)
    spec = published["spec"]
    spec["perDeviceNodeSelection"] = bool(spec.pop("nodeName"))
    for device in spec["devices"]:
        device["nodeName"] = "n1" if device["name"] == "mig-0-4-0" else "n0"
    await in_turn(sim, [b.nodes(2), published], claimant("whole", partition(4)), claimant("a", partition(1)))
    assert sim.placed() == {"whole": "n1"}
    sim.remove("whole")
    sim.server.remove(CLAIM, "default/whole")
    await sim.settle()
    assert sim.placed() == {"a": "n0"}


RANGE = {"default": "10Gi", "validRange": {"min": "10Gi", "max": "50Gi", "step": "20Gi"}}
VALUES = {"default": "20Gi", "validValues": ["20Gi", "40Gi"]}


@pytest.mark.parametrize(
    ("policy", "asked", "consumed"),
    [
        ({}, None, "80Gi"),
        ({}, 7, "7Gi"),
        ({}, 81, None),
        (RANGE, None, "10Gi"),
        (RANGE, 1, "10Gi"),
        (RANGE, 11, "30Gi"),
        (RANGE, 50, "50Gi"),
        (RANGE, 51, None),
        (VALUES, 21, "40Gi"),
        (VALUES, 41, None),
    ],
)
@scenario()
async def test_a_request_is_rounded_up_to_the_policy(sim, policy, asked, consumed):
    await install(sim, shareable=1, **policy)
    await in_turn(sim, claimant("a", share(asked) if asked else b.device_request()))
    if consumed is None:
        assert "too few free devices that would do" in sim.why("a")
    else:
        assert results(sim, "a")[0].consumed_capacity == {"memory": consumed}


@scenario()
async def test_a_device_that_cannot_be_shared_is_given_whole_if_it_is_large_enough(sim):
    await install(sim, nodes=0)
    plain = b.resource_slice("n0", [b.device("small", memory="16Gi"), b.device("large", memory="80Gi")])
    await in_turn(sim, [b.node("n0"), plain], claimant("a", share(20)), claimant("b", share(20)))
    assert sim.placed().keys() == {"a"}
    assert [(each.device, each.share_id, each.consumed_capacity) for each in results(sim, "a")] == [
        ("large", None, {})
    ]


@pytest.mark.parametrize(
    ("asked", "problem"), [("lots", "'lots' is not a quantity"), ("-1", "memory is negative")]
)
@scenario()
async def test_a_bad_amount_is_told_to_its_pod(sim, asked, problem):
    await install(sim, shareable=1)
    request = share(1)
    request["exactly"]["capacity"]["requests"]["memory"] = asked
    await in_turn(sim, claimant("a", request))
    assert f"request gpu: capacity.requests: {problem}" in sim.why("a")


@scenario()
async def test_requests_share_a_device_unless_they_must_be_distinct(sim):
    await install(sim, nodes=0)
    gpus = [cards.shareable_gpu(f"gpu-{n}") | {"attributes": {"index": {"int": n}}} for n in range(2)]
    pair, distinct = (share(10, "x"), share(10, "y")), [{"distinctAttribute": f"{b.DRIVER}/index"}]
    await in_turn(sim, [b.node("n0"), b.resource_slice("n0", gpus)], claimant("a", *pair))
    await in_turn(sim, claimant("b", *pair, constraints=distinct))
    assert [len(set(where(sim, name))) for name in "ab"] == [1, 2]
    assert len({each.share_id for name in "ab" for each in results(sim, name)}) == 4


@scenario()
async def test_a_gang_gets_all_of_its_shares_or_none(sim):
    await install(sim, shareable=2)
    for name, sizes in {"over": (50, 50, 50), "tight": (24, 24, 24, 24, 32, 32)}.items():
        members = [claimant(f"{name}-{n}", share(gib), group=name) for n, gib in enumerate(sizes)]
        await in_turn(sim, [b.pod_group(name, len(sizes)), *members])
    assert "room for 2 of 3 pods" in sim.why("over-0")
    assert len(sim.placed("tight")) == 6


@pytest.mark.parametrize("restarted", [None, "sidecar"])
@scenario()
async def test_a_share_counts_once_between_its_claims_write_and_its_pods_bind(sim, restarted):
    await install(sim, shareable=1)
    bind, waiting = sim.call_server, asyncio.Event()

    async def slow_to_bind(sender, request):
        if "slow" in repr(request) and "inding" in repr(request):
            await waiting.wait()
        return await bind(sender, request)

    sim.call_server = slow_to_bind
    members = [b.pod(f"slow-{n}", group="slow", **uses("both")) for n in range(2)]
    await in_turn(sim, [b.pod_group("slow", 2), b.resource_claim("both", share(40)), *members])
    assert where(sim, "both") == ["n0/gpu-0"]
    if restarted:
        sim.kill(restarted)
        sim.start_sidecar()
    await in_turn(sim, claimant("next", share(40)), claimant("extra", share(1)))
    assert sim.placed().keys() == {"next"}
    waiting.set()
    await sim.settle()
    assert sim.placed().keys() == {"slow-0", "slow-1", "next"}


@pytest.mark.parametrize("restarted", [False, True])
@scenario()
async def test_shares_stay_counted_while_their_slice_goes_and_comes_back_changed(sim, restarted):
    await install(sim, shareable=1)
    await in_turn(sim, claimant("a", share(30)), claimant("b", share(30)))
    sim.server.remove(kinds.RESOURCE_SLICE, "n0-0")
    if restarted:
        sim.kill("sidecar")
        sim.start_sidecar()
    await in_turn(sim, claimant("over", share(30)), cards.pool("n0", shareable=1, default="10Gi"))
    await in_turn(sim, claimant("rest", share(20)))
    await sim.settle(15)
    assert sim.placed().keys() == {"a", "b", "rest"}


@scenario()
async def test_shares_are_reserved_by_amount(sim):
    await install(sim, shareable=1)
    for name, gib, runtime in [
        ("old", 40, "1h"),
        ("big", 60, "1h"),
        ("long", 30, "3h"),
        ("beside", 20, "3h"),
    ]:
        await in_turn(sim, claimant(name, share(gib), annotations=lasting(runtime)))
    await in_turn(sim, claimant("short", share(20), annotations=lasting("10m")))
    assert sim.placed().keys() == {"old", "beside", "short"}
    assert sim.estimate("big") == pytest.approx(HOUR, abs=15)


@scenario()
async def test_a_preemptor_evicts_only_the_shares_that_it_needs(sim):
    await install(sim, shareable=1)
    await in_turn(sim, *(claimant(f"low-{n}", share(20)) for n in range(4)))
    await in_turn(sim, claimant("high", share(30), priority=10))
    assert len(sim.evicted()) == 2
    sim.remove(*sim.evicted())
    await sim.settle()
    assert "high" in sim.placed()


@scenario()
async def test_a_share_is_one_device_to_its_team(sim):
    await install(sim, shareable=1)
    await in_turn(
        sim, [b.team("a", limit={f"gpu{DEVICES}": 2})], *(claimant(name, share(10)) for name in "abc")
    )
    assert sim.placed().keys() == {"a", "b"}


@pytest.mark.parametrize("small", [share(20), partition(1)], ids=["share", "partition"])
@scenario()
async def test_no_gpu_is_broken_while_a_broken_one_will_do(sim, small):
    sim.server.create(b.pod("busy", cpu=20, nodeName="n0"))
    await install(sim, nodes=2, shareable=2 * ("capacity" in small["exactly"]), partitioned=2)
    await in_turn(sim, claimant("a", small, nodeSelector={b.HOST: "n1"}))
    await in_turn(sim, *(claimant(name, small) for name in "bcd"))
    assert len({where(sim, name)[0][:8] for name in "abcd"}) == 1


@pytest.mark.parametrize(
    ("preferred", "cards_used"), [(None, {"n0/gpu-0", "n1/gpu-0"}), ("n0", {"n0/gpu-0", "n0/gpu-1"})]
)
@scenario()
async def test_a_gang_uses_up_broken_gpus_first_unless_it_prefers_a_node(sim, preferred, cards_used):
    await install(sim, nodes=2, shareable=2)
    await in_turn(sim, *(claimant(node, share(60), nodeSelector={b.HOST: node}) for node in ("n0", "n1")))
    term = {"matchExpressions": [{"key": b.HOST, "operator": "In", "values": [preferred or "none"]}]}
    wish = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": term}]}
    members = [claimant(f"a-{n}", share(20), group="a", affinity={"nodeAffinity": wish}) for n in range(2)]
    await in_turn(sim, [b.pod_group("a", 2), *members])
    assert {*where(sim, "a-0"), *where(sim, "a-1")} == cards_used


@pytest.mark.parametrize("home", ["n0", "n1"], ids=["one-node", "two-nodes"])
@pytest.mark.parametrize("card", [{"partitioned": 1}, {"shareable": 1}], ids=["partitioned", "shareable"])
@scenario()
async def test_a_claim_for_a_whole_gpu_spares_one_that_could_be_divided(sim, home, card):
    await install(sim, nodes=0)
    slices = {"n0": cards.pool("n0", **card)[0], "n1": b.resource_slice("n1", [])}
    slices[home]["spec"]["devices"].append(b.device("plain", quarters=4))
    whole = partition(4) if "partitioned" in card else b.device_request()
    await in_turn(sim, [b.nodes(2), *slices.values()], claimant("a", whole), claimant("b", whole))
    assert where(sim, "a") == [f"{home}/plain"]
    assert sim.placed()["b"] == "n0"


@pytest.mark.parametrize("nodes", [1, 2], ids=["cards-of-one-node", "two-nodes"])
@pytest.mark.parametrize(("usual", "chosen"), [(30, "roomy"), (20, "tight")])
@scenario()
async def test_a_share_leaves_what_the_usual_pod_can_use(sim, nodes, usual, chosen):
    """Of 30Gi and 35Gi left, 5Gi should come from the larger only where pods ask for 30Gi."""
    await install(sim, nodes, shareable=2 // nodes)
    for _ in range(2):
        names = [f"{usual}-{len(sim.server.objects.get(CLAIM, ()))}-{n}" for n in range(4)]
        await in_turn(sim, [claimant(name, share(usual)) for name in names])
        sim.remove(*names)
    await in_turn(
        sim, claimant("tight", share(50)), claimant("roomy", share(45)), claimant("small", share(5))
    )
    assert where(sim, "small") == where(sim, chosen)


async def test_whatif_sees_shares_and_partitions_in_a_snapshot_and_on_added_nodes(tmp_path):
    claim, pod = claimant("old", share(60), nodeName="n0")
    held = {"request": "gpu", "driver": b.DRIVER, "pool": "n0", "device": "gpu-0", "shareID": "one"}
    claim["status"] = {
        "allocation": {"devices": {"results": [held | {"consumedCapacity": {"memory": "60Gi"}}]}}
    }
    manifests = [b.node("n0"), b.device_class(), *cards.pool("n0", 1, 1, apart=True), claim, pod]
    objects = [(kinds.lookup(each["apiVersion"], each["kind"]), b.typed(each)) for each in manifests]
    (tmp_path / "s.json").write_bytes(Snapshot(1_800_000_000.0, Config(), objects).dump())
    snapshot = load_snapshot(tmp_path / "s.json", None)

    async def starts(*requests, added=()):
        documents = [each for n, request in enumerate(requests) for each in claimant(f"p{n}", request)]
        answer = await what_if(snapshot, [("new.yaml", documents)], added=added)
        return [bool(row.placement) for row in answer.gangs]

    assert await starts(share(20), share(1), partition(4), partition(1)) == [True, False, True, False]
    assert await starts(share(80), partition(4), partition(4), added=[("n0", 1)]) == [True] * 3
