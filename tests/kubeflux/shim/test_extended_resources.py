"""Pods that ask for an amount of a resource which a DRA driver serves."""

from contextlib import suppress
from unittest.mock import patch

import pytest

from kubeflux.answers.dry_run import DryRun
from kubeflux.answers.snapshot import Snapshot, load_snapshot
from kubeflux.config import Config
from kubeflux.lab import builders as b
from kuberuntime import kinds
from kuberuntime.errors import ApiError, Conflict, NotFound
from kuberuntime.extended_resources import IMPLICIT, extended_claim_of, served_requests
from sidecar.api.teams import DEVICES
from tests.kubeflux.shim.test_late_writes import delay_first_write
from tests.support import cards
from tests.support.manifests import allocated, lasting, running, using
from tests.support.sim.hardware import CLAIM, devices_of
from tests.support.sim.scenarios import scenario

CLASS = b.device_class(extended_resource=b.GPU)


def served(name, devices):
    return [b.node(name), b.resource_slice(name, devices)]


def given(sim):
    """The devices of each pod that names a claim."""
    named = {pod.metadata.name: extended_claim_of(pod) for pod in sim.server.pods()}
    return {pod: devices_of(sim.server.get(CLAIM, f"default/{name}")) for pod, name in named.items() if name}


def of_another_scheduler(name, node, runtime=None):
    mapping = {"containerName": "main", "resourceName": b.GPU, "requestName": "gpu"}
    status = {"extendedResourceClaimStatus": {"resourceClaimName": name, "requestMappings": [mapping]}}
    return [running(name, node, runtime, gpus=1) | {"status": status}, allocated(name, node)]


@pytest.mark.parametrize(
    ("init", "main", "expected"),
    [
        pytest.param([], [1, 0, 2], [(1, [0]), (2, [2])], id="a-request-each"),
        pytest.param([1], [4, 2], [(4, [1]), (2, [2, 0])], id="init-borrows-the-least-that-will-do"),
        pytest.param([2, 3], [1, 1], [(3, [1, 0]), (1, [2]), (1, [3])], id="inits-share"),
        pytest.param([-2, 2], [1], [(2, [0]), (2, [1]), (1, [2])], id="a-running-sidecar-lends-nothing"),
    ],
)
def test_the_requests_of_its_claim(init, main, expected):
    inits = [b.container(gpus=abs(n), restartPolicy="Always" if n < 0 else "") for n in init]
    pod = b.typed(b.pod("p", initContainers=inits, containers=[b.container(gpus=n) for n in main]))
    found = served_requests(pod.spec, {b.GPU: "gpu"})
    assert [(each.request.exactly.count, each.containers) for each in found] == expected


@scenario()
async def test_a_gang_spans_a_plugin_and_a_driver_and_only_the_driver_gets_a_claim(sim):
    sim.server.create(CLASS, b.node("plugin", gpus=2), b.resource_slice("plugin", 2), served("dra", 2))
    sim.server.create(b.pod_group("a", 2))
    sim.server.create(b.pod(f"a-{rank}", group="a", gpus=2) for rank in range(2))
    await sim.settle()
    sim.server.create(b.pod("late", gpus=1))
    await sim.settle()
    on = {node: pod for pod, node in sim.placed().items()}
    assert on.keys() == {"plugin", "dra"}
    assert given(sim) == {on["dra"]: {"dra/gpu-0", "dra/gpu-1"}}
    sim.server.set_phase(on["dra"], "Succeeded")
    await sim.settle()
    assert sim.placed("late") == {"late": "dra"}
    assert len(sim.server.list(CLAIM)) == 1


@scenario()
async def test_amounts_implicit_names_and_claims_draw_on_the_same_devices(sim):
    sim.server.create(CLASS, served("n0", 3), b.resource_claim("c"), b.resource_claim("d"))
    sim.server.create(b.pod("all", gpus=1, extra={f"{IMPLICIT}gpu": 1}, **using("c")))
    await sim.settle()
    sim.server.create(b.pod("amount", gpus=1), b.pod("claim", **using("d")))
    await sim.settle()
    assert sim.placed() == {"all": "n0"}
    assert len(given(sim)["all"] | devices_of(sim.server.get(CLAIM, "default/c"))) == 3


@pytest.mark.parametrize(
    ("pool", "pods"),
    [(cards.pool("n0", shareable=1, default="30Gi"), 2), (cards.pool("n0", shareable=1), 1)],
    ids=["a-default-share", "no-default"],
)
@scenario()
async def test_a_shareable_device_serves_its_default_share_whatever_the_numa_zones(sim, pool, pods):
    sim.server.create(CLASS, b.node("n0"), b.nrt("n0", [{"cpu": 16}] * 2), pool)
    sim.server.create(b.pod(f"p{number}", gpus=1) for number in range(3))
    await sim.settle()
    assert list(given(sim).values()) == [{"n0/gpu-0"}] * pods


@pytest.mark.parametrize("last", ["Node", "ResourceSlice", "DeviceClass"])
@scenario()
async def test_a_waiting_pod_wakes_whichever_comes_last(sim, last):
    objects = [CLASS, *served("n0", 1)]
    sim.server.create(b.node("full", gpus=1), running("old", "full", gpus=1), b.pod("p", gpus=1))
    sim.server.create(each for each in objects if each["kind"] != last)
    await sim.settle()
    sim.server.create(each for each in objects if each["kind"] == last)
    await sim.settle()
    assert sim.placed("p") == {"p": "n0"}


@scenario()
async def test_of_two_classes_with_one_name_the_newer_serves(sim):
    sim.server.create(CLASS, served("old", 1), b.node("new"), b.resource_slice("new", 1, driver="new.io"))
    await sim.settle()
    sim.server.create(b.device_class("next", driver="new.io", extended_resource=b.GPU))
    await sim.settle()
    sim.server.create(b.pod("p", gpus=1), b.pod("q", gpus=1))
    await sim.settle()
    assert list(sim.placed().values()) == ["new"]


@scenario()
async def test_a_class_that_cannot_be_evaluated_fails_only_pods_that_no_plugin_could_serve(sim):
    broken = CLASS | {"spec": CLASS["spec"] | {"selectors": [{"cel": {"expression": "unknown(device)"}}]}}
    sim.server.create(broken, served("n0", 1), b.pod("p", gpus=1))
    await sim.settle()
    assert "DeviceClass gpu: cannot compile" in sim.why("p")
    sim.server.create(b.node("plugin", gpus=1))
    await sim.settle(15)
    assert sim.placed() == {"p": "plugin"}


@scenario()
async def test_another_schedulers_pod_counts_once_on_its_node_and_for_its_team(sim):
    sim.server.create(CLASS, served("n0", 2), b.team("a", limit={b.GPU: 2, f"gpu{DEVICES}": 2}))
    sim.server.create(of_another_scheduler("old", "n0"), b.pod("p", gpus=1))
    await sim.settle()
    assert given(sim) == {"old": {"n0/gpu-0"}, "p": {"n0/gpu-1"}}
    used = sim.allocator.engine.context.use.of("a")
    assert {name: amount for name, amount in used.items() if "/" in name and amount} == {
        b.GPU: 2,
        f"gpu{DEVICES}": 2,
    }


@pytest.mark.parametrize("name", [b.GPU, f"{IMPLICIT}gpu"])
@pytest.mark.parametrize("history", ["limit first", "pod first", "restart"])
@scenario()
async def test_a_limit_on_a_class_covers_its_extended_names(sim, name, history):
    limit = {f"gpu{DEVICES}": 2}
    sim.server.create(CLASS, served("n0", 4), b.team("a", limit=limit if history != "pod first" else {}))
    sim.server.create(b.pod("old", extra={name: 1}))
    await sim.settle()
    if history == "pod first":
        sim.server.patch(kinds.TEAM, "a", {"spec": {"limit": limit}})
    elif history == "restart":
        sim.kill("sidecar")
        sim.start_sidecar()
    sim.server.create(b.resource_claim("c"), b.pod("claim", **using("c")))
    await sim.settle(15)
    sim.server.create(b.pod("over", extra={name: 1}))
    await sim.settle()
    assert sim.placed().keys() == {"old", "claim"}
    assert "limit" in sim.why("over")
    sim.remove("old")
    await sim.settle()
    assert "over" in sim.placed()


@scenario()
async def test_its_devices_are_estimated_reserved_and_preempted(sim):
    sim.server.create(CLASS, served("n0", 2), b.pod("old", gpus=1, annotations=lasting("1h")))
    await sim.settle()
    sim.server.create(b.pod("big", gpus=2))
    await sim.settle()
    sim.server.create(b.pod("long", gpus=1, annotations=lasting("2h")))
    await sim.settle()
    assert sim.estimate("big") == pytest.approx(3600, abs=10)
    assert "reserved" in sim.why("long")
    sim.server.create(b.pod("urgent", gpus=2, priority=9))
    await sim.settle()
    assert sim.evicted() == ["old"]
    sim.remove("old")
    await sim.settle()
    assert given(sim) == {"urgent": {"n0/gpu-0", "n0/gpu-1"}}


@scenario()
async def test_a_gang_that_does_not_start_leaves_no_claim_and_no_status(sim):
    sim.server.refuses.add("p")
    sim.server.create(CLASS, served("n0", 1), b.pod("p", gpus=1))
    await sim.settle(0.5)
    assert "not today" in sim.why("p")
    assert (sim.server.list(CLAIM), given(sim)) == ([], {})


@pytest.mark.parametrize("dead", [[], ["shim"], ["sidecar", "shim"]], ids=["timeout", "shim", "both"])
@scenario()
async def test_an_allocation_in_doubt_cannot_land_once_its_gpu_is_anothers(sim, dead):
    sim.server.create(CLASS, served("n0", 1), b.pod("a", gpus=1))
    land = await delay_first_write(sim, lambda kind, change: kind is CLAIM and "status" in change, dead)
    sim.server.create(b.pod("b", gpus=1))
    await sim.settle()
    with suppress(Conflict, NotFound):
        land()
    assert [devices for each in sim.server.list(CLAIM) if (devices := devices_of(each))] == [{"n0/gpu-0"}]
    assert given(sim) == {"b": {"n0/gpu-0"}}


@scenario()
async def test_a_new_shim_removes_the_claims_of_pods_that_ended_or_were_never_bound(sim):
    sim.server.create(CLASS, served("n0", 2), b.pod("ended", gpus=1))
    await sim.settle()
    with patch.object(sim.server, "post", side_effect=lambda *_, **__: sim.kill("shim")):
        sim.server.create(b.pod("unbound", gpus=1))
        await sim.settle()
    assert len(given(sim)) == 2
    sim.server.set_phase("ended", "Succeeded")
    sim.server.remove(kinds.NODE, "n0")
    sim.server.create(b.node("plugin", gpus=1))
    sim.start_shim()
    await sim.settle()
    assert sim.placed("unbound") == {"unbound": "plugin"}
    assert (sim.server.list(CLAIM), extended_claim_of(sim.server.pod("unbound"))) == ([], "")


@scenario()
async def test_a_server_that_drops_the_status_gets_no_claim_and_no_bind(sim):
    apply = sim.server.patch

    def dropping(kind, key, change, **options):
        change.get("status", {}).pop("extendedResourceClaimStatus", None)
        return apply(kind, key, change, **options)

    with patch.object(sim.server, "patch", dropping):
        sim.server.create(b.device_class(), served("n0", 1), b.pod("p", extra={f"{IMPLICIT}gpu": 1}))
        await sim.settle()
    assert "DRAExtendedResource gate is off" in sim.why("p")
    assert (sim.server.list(CLAIM), sim.placed()) == ([], {})


@scenario()
async def test_a_refused_claim_is_reported(sim):
    with patch.object(sim.server, "create_one", side_effect=ApiError(403, "Forbidden", "exceeded quota")):
        sim.server.create(CLASS, served("n0", 1), b.pod("p", gpus=1))
        await sim.settle()
    assert "exceeded quota" in sim.why("p")


async def test_a_snapshot_explains_it_and_counts_the_nodes_that_would_help(tmp_path):
    manifests = [CLASS, *served("n0", 2), *of_another_scheduler("old", "n0"), b.pod("p", gpus=2)]
    objects = [(kinds.lookup(each["apiVersion"], each["kind"]), b.typed(each)) for each in manifests]
    (tmp_path / "s.json").write_bytes(Snapshot(0.0, Config(), objects).dump())
    kept = load_snapshot(tmp_path / "s.json", None)
    found = await DryRun(kept.cache(), kept.config, kept.taken).explain("default", "p")
    assert found.nearest_miss == f"n0 lacks 1 {b.GPU}"
    assert "needs 1 more node like n0" in found.remedies
