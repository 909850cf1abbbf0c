from kubeflux.lab import builders as b
from kubeflux.workloads import pytorchjob
from tests.support.sim.scenarios import scenario


@scenario()
async def test_a_pod_stops_blaming_a_right_once_it_is_granted(sim):
    api, pod = pytorchjob.KIND.owner.api, b.pod("orphan")
    gone = {"apiVersion": api.api_version, "kind": api.kind, "name": "gone", "uid": "u", "controller": True}
    pod["metadata"]["ownerReferences"] = [gone]
    sim.cache.forbid(api, "403")
    sim.server.create(b.node("n0"), pod)
    await sim.settle(30)
    assert "may not read PyTorchJob default/gone" in sim.why("orphan")
    sim.cache.forbid(api, "")
    await sim.settle(30)
    assert sim.placed() == {"orphan": "n0"}
