import pytest

from kubeflux.lab import builders as b
from kubeflux.sim.clock import now, simulate
from kubeflux.sim.cluster import SimCluster
from kubeflux.sim.controllers import INDEX, JobController, Kubelet
from kuberuntime import kinds
from tests.support.sim.scenarios import scenario


def run_jobs(sim, seconds, *jobs):
    JobController(sim.server)
    Kubelet(sim.server, lambda pod: seconds, grace=3)
    sim.server.create(b.nodes(2, gpus=8), *jobs)


def status(sim):
    found = sim.server.get(kinds.JOB, "default/j").status
    return found.active, found.succeeded, found.failed, [each.type for each in found.conditions]


@scenario()
async def test_an_indexed_job_runs_in_waves_and_its_pods_go_with_it(sim):
    run_jobs(sim, 100, b.job("j", 2, 5, gpus=8, spec={"completionMode": "Indexed"}))
    await sim.settle(150)
    assert status(sim) == (2, 2, 0, [])
    await sim.settle(170)
    assert status(sim) == (0, 5, 0, ["Complete"])
    assert sorted(pod.metadata.labels[INDEX] for pod in sim.server.pods()) == list("01234")
    sim.server.remove(kinds.JOB, "default/j")
    assert sim.server.pods() == []


@scenario()
async def test_a_job_without_completions_makes_no_pod_after_its_first_success(sim):
    run_jobs(sim, 100, b.job("j", 2, spec={"completions": None}))
    await sim.settle()
    sim.server.set_phase("j-0", "Succeeded")
    await sim.settle()
    assert status(sim) == (1, 1, 0, [])
    await sim.settle(100)
    assert status(sim) == (0, 2, 0, ["Complete"])


@scenario()
async def test_a_suspended_job_loses_its_pods_and_starts_afresh(sim):
    run_jobs(sim, 100, b.job("j", 2, gpus=8))
    await sim.settle(50)
    sim.server.patch(kinds.JOB, "default/j", {"spec": {"suspend": True}})
    await sim.settle(1)
    assert sim.evicted() == ["j-0", "j-1"]
    await sim.settle(100)
    assert (status(sim), sim.server.pods()) == ((0, 0, 0, ["Suspended"]), [])
    sim.server.patch(kinds.JOB, "default/j", {"spec": {"suspend": False}})
    await sim.settle(110)
    assert status(sim) == (0, 2, 0, ["Complete"])


@pytest.mark.parametrize(("limit", "expected"), [(0, (0, 0, 1, ["Failed"])), (1, (2, 0, 1, []))])
@scenario()
async def test_a_deleted_pod_counts_against_the_backoff_limit(sim, limit, expected):
    run_jobs(sim, None, b.job("j", 2, spec={"backoffLimit": limit}))
    await sim.settle()
    sim.server.delete(kinds.POD, "default/j-0")
    await sim.settle(10)
    assert (status(sim), len(sim.placed())) == (expected, expected[0])


def test_a_publisher_is_told_in_place_of_the_pods():
    starts = []

    class Recorder:
        def publish(self, info, report, news):
            starts.extend([report.start] if report else [])

    async def main():
        sim, began = SimCluster(publisher=Recorder()), now()
        sim.start()
        run_jobs(sim, 600, (b.job(name, 2, gpus=8, asks={b.EXPECTED_RUNTIME: "10m"}) for name in "ij"))
        await sim.settle(60)
        assert (sim.why("j-0"), starts[-1] - began) == (None, pytest.approx(600, abs=2))
        await sim.settle(1150)
        assert status(sim) == (0, 2, 0, ["Complete"])

    simulate(main())
