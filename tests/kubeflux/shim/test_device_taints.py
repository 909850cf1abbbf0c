"""Taints in slices, DeviceTaintRules, and tolerations."""

import pytest

from kubeflux.answers.dry_run import DryRun
from kubeflux.answers.snapshot import Snapshot
from kubeflux.answers.whatif import what_if
from kubeflux.config import Config
from kubeflux.lab import builders as b
from kuberuntime import kinds
from kuberuntime.objects.dra import DeviceToleration
from tests.support.manifests import using
from tests.support.sim.hardware import CLAIM, devices_of
from tests.support.sim.scenarios import scenario

RULE = kinds.DEVICE_TAINT_RULES[-1]
CLUSTER = [b.node("n0"), b.device_class(), b.resource_slice("n0", [b.device("d", numa=0)])]


def claimant(name, **exactly):
    request = {"name": "gpu", "exactly": {"deviceClassName": "gpu", **exactly}}
    return [b.resource_claim(name, request), b.pod(name, **using(name))]


def cel(expression):
    return {"selectors": [{"cel": {"expression": expression}}]}


def rule(**fields):
    return b.device_taint_rule("sick", **fields)


@pytest.mark.parametrize(
    ("given", "repels"),
    [
        (rule(), True),
        (rule() | {"apiVersion": "resource.k8s.io/v1beta2"}, True),
        (rule() | {"spec": {"taint": {"key": "sick", "effect": "NoSchedule"}}}, False),
        (rule(driver=b.DRIVER, pool="n0", device="d", effect="NoExecute"), True),
        (rule(effect="None"), False),
        (rule(effect="OfALaterRelease"), False),
        *((rule(**{field: "other"}), False) for field in ("driver", "pool", "device", "deviceClassName")),
        (rule(deviceClassName="gpu"), True),
        (rule(**cel(f"device.attributes['{b.DRIVER}'].numa == 0")), True),
        (rule(**cel(f"device.attributes['{b.DRIVER}'].absent == 0")), False),
        (rule(**cel("unknown(device)")), True),
    ],
)
@scenario()
async def test_which_rules_keep_a_device_from_a_pod(sim, given, repels):
    sim.server.create(CLUSTER, given, claimant("p"))
    await sim.settle()
    assert sim.placed() == ({} if repels else {"p": "n0"})


@scenario()
async def test_a_rule_takes_effect_on_a_known_device_and_its_end_wakes_the_gang(sim):
    sim.server.create(b.node("n0"), b.device_class(), b.resource_slice("n0", 2), claimant("first"))
    await sim.settle()
    sim.server.create(rule())
    await sim.settle()
    sim.server.create(claimant("second"))
    await sim.settle()
    assert sim.placed() == {"first": "n0"}
    sim.server.remove(RULE, "sick")
    await sim.settle()
    assert devices_of(sim.server.get(CLAIM, "default/second")) == {"n0/gpu-1"}


@scenario()
async def test_a_rule_follows_its_class(sim):
    sim.server.create(CLUSTER, b.device_class("suspect"), rule(deviceClassName="suspect"), claimant("p"))
    await sim.settle()
    assert sim.placed() == {}
    sim.server.remove(kinds.DEVICE_CLASS, "suspect")
    await sim.settle()
    assert sim.placed() == {"p": "n0"}


@scenario()
async def test_tolerations_are_copied_whole_into_the_allocation(sim):
    toleration = {"key": "sick", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 0}
    sim.server.create(CLUSTER, rule(effect="NoExecute"), claimant("p", tolerations=[toleration]))
    await sim.settle()
    (result,) = sim.server.get(CLAIM, "default/p").status.allocation.devices.results
    assert result.tolerations == (DeviceToleration("sick", "Exists", "", "NoExecute", 0),)


@scenario()
async def test_nobody_is_preempted_for_a_tainted_device(sim):
    sim.server.create(b.node("n0"), b.device_class(extended_resource=b.GPU), b.resource_slice("n0", 1))
    sim.server.create(b.pod("old", gpus=1))
    await sim.settle()
    sim.server.create(rule())
    await sim.settle()
    sim.server.create(b.pod("urgent", gpus=1, priority=9))
    await sim.settle()
    assert (sim.placed(), sim.evicted()) == ({"old": "n0"}, [])


def snapshot(*manifests):
    objects = [(kinds.lookup(each["apiVersion"], each["kind"]), b.typed(each)) for each in manifests]
    return Snapshot(0.0, Config(), objects)


async def test_explain_names_the_taint_and_whatif_tries_a_changed_rule():
    taken = snapshot(*CLUSTER, rule(), *claimant("p"))
    found = await DryRun(taken.cache(), taken.config, taken.taken).explain("default", "p")
    assert "it does not tolerate the taint sick:NoSchedule, on 1 device that it selects" in found.notes
    answer = await what_if(taken, [("rule.yaml", [rule(effect="None")])])
    assert [each.gang for each in answer.sooner] == ["Pod default/p"]
