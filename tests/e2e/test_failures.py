"""Crashes and handovers, on a real API server. The simulation tries many more orders of events."""

import asyncio

import aiohttp
import pytest

from kubeflux.lab import builders as b
from kubeflux.lab.processes import free_port
from kuberuntime import kinds
from kuberuntime.errors import ApiError
from tests.support.chart import ROOT
from tests.support.commands import kubeflux

POLICIES = "admissionregistration.k8s.io/v1"


async def refuse_binds_of(cluster, name):
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/binding"]}
    spec = {
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": f"request.name != '{name}'", "message": "not today"}],
    }
    binding = b.manifest(
        POLICIES,
        "ValidatingAdmissionPolicyBinding",
        "no",
        spec={"policyName": "no", "validationActions": ["Deny"]},
    )
    await cluster.create(b.manifest(POLICIES, "ValidatingAdmissionPolicy", "no", spec=spec), binding)

    async def in_force():
        with pytest.raises(ApiError) as refusal:  # the pod does not exist yet
            await cluster.bind(name, "nowhere")
        return "not today" in str(refusal.value)

    await cluster.eventually(in_force, "admission has loaded the policy")
    return await cluster.kind_of(binding)


def start(cluster, *names):
    flags = {"sidecar": "--listen", "shim": "--sidecar"}
    for name in names:
        cluster.spawn(name, "--kubeconfig", cluster.confined, flags[name], cluster.address)


def sessions(cluster):
    """The log goes on across restarts."""
    return cluster.spawned["shim"].output().count('"event":"scheduling"')


async def test_a_half_bound_gang_with_claims_outlasts_every_restart(control_plane_factory):
    cluster = await control_plane_factory(controllers=["resourceclaim-controller"])
    refusal = await refuse_binds_of(cluster, "a-1")
    claims = {"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "one"}]}
    await cluster.create(b.nodes(2), b.device_class(), b.resource_slice("n0", 1), b.resource_slice("n1", 1))
    await cluster.create(b.resource_claim_template("one"), b.gang("a", 2, **claims))
    start(cluster, "sidecar", "shim")
    await cluster.waiting("a-1", reason="SchedulerError", naming="not today")
    await cluster.bound("a-0")
    await cluster.create(b.pod("other", **claims))
    for victims in (["shim"], ["sidecar"], ["shim", "sidecar"]):
        before = sessions(cluster)
        start(cluster, *victims)
        await cluster.eventually(lambda before=before: sessions(cluster) > before, "the shim is scheduling")
        await asyncio.sleep(1)
    await cluster.restart("apiserver")
    await cluster.delete(refusal, "no")
    await cluster.bound("a-", 2)
    await cluster.waiting("other", naming="devices")


@pytest.mark.parametrize("ending", ["terminate", "freeze"])
async def test_a_standby_takes_over_and_a_deposed_leader_stops(cluster, ending):
    await cluster.create(b.nodes(2, gpus=8), b.gang("a", 1, gpus=8))
    leader = cluster.start_scheduler("--leader-elect")
    await cluster.bound("a-")
    cluster.address = f"127.0.0.1:{free_port()}"
    standby = cluster.start_scheduler("--leader-elect", name="standby")
    await cluster.scheduler_listens()
    assert "scheduling" not in standby.output()
    jobspec = ROOT / "examples/jobspec.yaml"
    refused = await kubeflux("match", "allocate", jobspec, "--sidecar", cluster.address, status=3)
    assert "standby" in refused.err
    getattr(leader, ending)()
    await cluster.create(b.gang("b", 1, gpus=8), b.gang("c", 1, gpus=8))
    await cluster.bound("b-")
    if ending == "freeze":
        leader.thaw()
        assert await cluster.eventually(lambda: leader.returncode) == 3
        assert "Traceback" not in leader.output()
        cluster.spawned.pop("run")
    await cluster.waiting("c-")
    assert (await cluster.get(kinds.LEASE, "kube-system/kubeflux"))["spec"]["leaseTransitions"] == 1


async def test_a_process_that_may_not_take_the_lease_is_not_ready(cluster):
    address, config = f"127.0.0.1:{free_port()}", {"leaderElection": {"namespace": "elsewhere"}}
    scheduler = cluster.start_scheduler("--leader-elect", "--http", address, config=config)
    await cluster.logs(scheduler, "/readyz", "cannot take or renew")
    async with aiohttp.ClientSession() as session, session.get(f"http://{address}/readyz") as reply:
        assert reply.status == 503 and "cannot take the Lease elsewhere/kubeflux" in await reply.text()
