import asyncio

from kubeflux.controllers.volcano_status import VolcanoStatus
from kubeflux.lab import builders as b
from kuberuntime.kinds import VOLCANO_POD_GROUP
from tests.support.manifests import in_volcano, volcano_group
from tests.support.sim.scenarios import scenario

AS_VOLCANO = {"profiles": [{"schedulerName": "volcano"}]}


def start(sim):
    return asyncio.create_task(VolcanoStatus(sim.api, sim.cache, sim.shim.backlog, sim.shim.gangs).run())


async def shown(sim, name="g", after=5):
    await sim.settle(after)
    status = sim.server.get(VOLCANO_POD_GROUP, f"default/{name}").status
    return status.phase, status.running, status.succeeded


def member(name):
    return b.pod(name, scheduler="volcano", **in_volcano("g"))


@scenario(AS_VOLCANO)
async def test_a_group_goes_through_volcanos_phases(sim):
    task = start(sim)
    sim.server.create(b.node("n0"), volcano_group("g", minMember=2))
    assert await shown(sim) == ("Inqueue", 0, 0)
    sim.server.create(member("a"), member("b"))
    await sim.settle()
    sim.server.set_phase("a", "Running")
    assert await shown(sim) == ("Running", 1, 0)
    sim.remove("b")
    assert await shown(sim) == ("Inqueue", 1, 0)
    sim.server.create(member("c"))
    await sim.settle()
    for name in "ac":
        sim.server.set_phase(name, "Succeeded")
    assert await shown(sim) == ("Completed", 0, 2)
    sim.remove("a", "c")
    assert await shown(sim) == ("Completed", 0, 2)
    task.cancel()


@scenario(AS_VOLCANO)
async def test_volcanos_own_scheduler_is_not_fought(sim):
    task = start(sim)
    sim.server.create(volcano_group("theirs") | {"status": {"phase": "Running", "running": 3}})
    assert await shown(sim, "theirs") == ("Running", 3, 0)
    held_back = {"phase": "Pending", "conditions": [{"transitionID": "session"}]}
    sim.server.patch(VOLCANO_POD_GROUP, "default/theirs", {"status": held_back})
    sim.server.create(volcano_group("g"))
    assert [(await shown(sim, name, 100))[0] for name in ("theirs", "g")] == ["Pending", ""]
    assert [(await shown(sim, name, 120))[0] for name in ("theirs", "g")] == ["Inqueue", "Inqueue"]
    task.cancel()
