"""Objects that the API server accepts and no operator writes. A watch handler that raised would end the process."""

import pytest

from kubeflux.controllers.dispatch import marks
from kubeflux.controllers.dispatch.offers import Offers
from kubeflux.controllers.kueue import ADMISSION_CHECK, WORKLOAD, KueueFit
from kubeflux.lab import builders as b
from kubeflux.sim.clock import now
from kubeflux.workloads.jobset import JOBSET
from sidecar.api.annotations import COLLECTED, DISRUPTED_BY, DISRUPTION
from tests.support.sim.scenarios import scenario

TOO_DEEP = '{"x":' + "[" * 50_000


async def still_schedules(sim):
    sim.server.create(b.node("spare", gpus=8), b.pod("plain", gpus=8))
    await sim.settle()
    return sim.placed("plain") == {"plain": "spare"}


@pytest.mark.parametrize("annotation", [COLLECTED, DISRUPTION])
@scenario()
async def test_an_annotation_that_nests_too_deep_is_not_ours(sim, annotation):
    labels = {DISRUPTED_BY: "kubeflux"}
    sim.server.create(b.pod("odd", labels=labels, annotations={annotation: TOO_DEEP}))
    assert await still_schedules(sim)


@scenario()
async def test_a_placement_that_nests_too_deep_is_not_ours(sim):
    sim.server.create(
        b.node("n0"), b.pod("odd", nodeName="n0", annotations={"kubeflux.io/placement": TOO_DEEP})
    )
    assert await still_schedules(sim)


@scenario()
async def test_slices_that_nest_too_deep_are_reported(sim):
    slices = "kueue.x-k8s.io/podset-slice-required-topology-constraints"
    sim.server.create(b.pod("odd", annotations={slices: f"[{TOO_DEEP}"}))
    assert await still_schedules(sim)
    assert sim.why("odd").startswith(f"SchedulerError: Pod default/odd: {slices}: ")


def test_a_dispatch_mark_that_nests_too_deep_is_not_ours():
    job = {"metadata": {"annotations": {marks.COPY_OF: TOO_DEEP}}}
    assert marks.read_mark(job, marks.COPY_OF, marks.CopyOf) is None


@pytest.mark.parametrize("kind", [ADMISSION_CHECK, WORKLOAD, JOBSET], ids=lambda k: k.kind)
@scenario()
async def test_a_custom_resource_may_have_no_spec(sim, kind):
    sim.kill("shim")
    sim.start_shim()
    shim = sim.shim
    KueueFit(sim.config.kueue, sim.api, sim.cache, shim.gangs, shim.holds, shim.session, now)
    Offers(sim.api, sim.cache, shim.holds, shim.session)
    meta = {"name": "odd", "uid": "u", "labels": {marks.ORIGIN: "hub"}}
    sim.cache.put({"metadata": meta}, kind)
    assert await still_schedules(sim)
