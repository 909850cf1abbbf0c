"""What real kubelets were seen to do, on a node with 11 and 12 CPUs and 4 GPUs in each zone."""

import pytest

from kubeflux.lab import builders as b
from kubeflux.lab.exporter import fingerprint
from sidecar.api.annotations import read_placement
from sidecar.facets.numa.reading import read_topology
from tests.support.sim.scenarios import scenario

NO_SMT = {"threadsPerCore": "1"}
WHOLE_CORES = {"cpuManagerOptionFullPcpusOnly": "true", "threadsPerCore": "2"}


def report(*pods, cpus=(11, 12), gpus=(4, 4), **options):
    zones = [
        {"cpu": pair, b.GPU: (free, 4)}
        for pair, free in zip(zip(cpus, (11, 12), strict=True), gpus, strict=True)
    ]
    made = b.nrt("n0", zones, fingerprint=fingerprint(("default", name) for name in pods), **options)
    made["zones"][0]["resources"][0]["capacity"] = "12"
    return made


def with_init(name, init, main, **spec):
    return b.pod(name, cpu=main, initContainers=[b.container("init", cpu=init)], **spec)


def gang(*shapes):
    group = b.gang("g", len(shapes))[0]
    return [group, *(b.pod(f"g-{rank}", group="g", **shape) for rank, shape in enumerate(shapes))]


async def play(sim, *steps):
    sim.server.create(b.node("n0", cpu=24, gpus=8))
    await then(sim, *steps)


async def then(sim, *steps):
    for step in steps:
        sim.server.create(step)
        await sim.settle(2)


def held(sim, name, resource="cpu"):
    zones = read_placement(sim.server.pod(name).metadata.annotations).zones
    return {
        int(zone[-1]): each[resource] // (1000 if resource == "cpu" else 1) for zone, each in zones.items()
    }


@pytest.mark.parametrize("restarts", [False, True])
@scenario()
async def test_a_report_does_not_free_what_an_init_container_holds(sim, restarts):
    later = report("a", "b", cpus=(10, 4), attributes=NO_SMT)
    await play(sim, report(attributes=NO_SMT), with_init("a", 6, 1), b.pod("b", cpu=8), later)
    if restarts:
        sim.kill("sidecar")
        sim.start_sidecar()
    await then(sim, b.pod("c", cpu=7), b.pod("d", cpu=5))
    await sim.settle()
    assert sorted(sim.placed()) == ["a", "b", "d"]
    sim.remove("a")
    await sim.settle()
    await then(sim, b.pod("e", cpu=6))
    assert sorted(sim.placed()) == ["b", "d", "e"]


@scenario()
async def test_an_init_container_that_we_never_saw_admitted_may_be_in_either_zone(sim):
    other = with_init("a", 6, "500m", nodeName="n0", scheduler="other")
    await play(sim, other, report("a"), b.pod("b", cpu=12), b.pod("c", cpu=11))
    assert sorted(sim.placed()) == ["a", "c"]


@scenario()
async def test_cpus_stay_aligned_when_only_an_init_container_has_any(sim):
    await play(sim, report(), with_init("a", 1, "500m"), report("a"), b.pod("b", cpu=14))
    assert "NUMA" in sim.why("b")


@pytest.mark.parametrize(("threads", "fits"), [("1", True), ("2", False)])
@scenario()
async def test_an_init_container_may_strand_a_thread(sim, threads, fits):
    first = report(attributes={"threadsPerCore": threads})
    await play(sim, first, with_init("a", 1, 8), b.pod("b", cpu=12), b.pod("c", cpu=3))
    assert ("c" in sim.placed()) == fits


@scenario()
async def test_cpus_that_span_zones_take_a_wholly_free_zone_first(sim):
    pods = b.pod("a", cpu="500m", gpus=4), b.pod("b", cpu=14), b.pod("c", cpu=2, gpus=1)
    await play(sim, report(policy="restricted"), *pods)
    assert held(sim, "b") == {0: 2, 1: 12}
    assert "NUMA" in sim.why("c")


@pytest.mark.parametrize(("left", "placed"), [((3, 0), ["a", "b"]), ((1, 2), ["a"])])
@scenario()
async def test_only_a_report_tells_how_gpus_that_span_zones_were_split(sim, left, placed):
    pods = b.pod("a", cpu="500m", gpus=5), b.pod("b", cpu="500m", gpus=3)
    await play(sim, report(policy="restricted"), *pods)
    assert sorted(sim.placed()) == ["a"]
    await then(sim, report("a", gpus=left, policy="restricted"))
    assert sorted(sim.placed()) == placed


@scenario()
async def test_a_pod_that_fits_however_gpus_were_split_need_not_wait(sim):
    await play(
        sim, report(policy="restricted"), b.pod("a", cpu="500m", gpus=5), b.pod("b", cpu="500m", gpus=2)
    )
    assert sorted(sim.placed()) == ["a", "b"]


@pytest.mark.parametrize("cpus", [("500m", "500m"), (14, 8)])
@scenario()
async def test_the_member_whose_gpus_span_zones_is_admitted_last(sim, cpus):
    await play(
        sim, report(policy="restricted"), gang({"cpu": cpus[0], "gpus": 5}, {"cpu": cpus[1], "gpus": 3})
    )
    assert list(sim.placed()) == ["g-1", "g-0"]
    assert (held(sim, "g-1", b.GPU), held(sim, "g-0", b.GPU)) == ({0: 3}, {0: 1, 1: 4})


@scenario()
async def test_a_gang_is_admitted_in_an_order_in_which_it_fits(sim):
    await play(sim, report(), gang(*({"cpu": each} for each in (7, 4, 8, 4))))
    assert (held(sim, "g-0"), held(sim, "g-2")) == ({0: 7}, {1: 8})
    assert sorted(zone for name in ("g-1", "g-3") for zone in held(sim, name)) == [0, 1]


@scenario()
async def test_a_gang_that_fits_in_no_order_is_told_so(sim):
    await play(sim, report(), gang(*({"cpu": each} for each in (7, 8, 6))))
    assert "do not fit together" in sim.why("g-0")
    assert "of 1 pod" not in sim.why("g-0")


@scenario()
async def test_another_schedulers_memory_that_spans_zones_keeps_them_to_itself(sim):
    zones = [{"memory": ("0", "15Gi")}, {"memory": ("13Gi", "16Gi")}]
    wide = b.pod("x", cpu="500m", memory="18Gi", nodeName="n0", scheduler="other")
    shown = b.nrt("n0", zones, policy="restricted", fingerprint=fingerprint([("default", "x")]))
    await play(sim, wide, shown, b.pod("a", cpu="500m", memory="1Gi"))
    assert "NUMA" in sim.why("a")
    sim.remove("x")
    await sim.settle()
    assert list(sim.placed()) == ["a"]


@pytest.mark.parametrize("policy", ["single-numa-node", "none"])
@scenario()
async def test_full_pcpus_only(sim, policy):
    pods = b.pod("odd", cpu=3), b.pod("a", cpu=10), with_init("reuses", 8, 8), b.pod("b", cpu=12)
    await play(sim, report(policy=policy, attributes=WHOLE_CORES), *pods)
    assert sorted(sim.placed()) == ["a", "b"]


@scenario()
async def test_one_refusal_teaches_full_pcpus_only_and_the_replacement_is_told(sim):
    await play(sim, report(), b.gang("g", 1, cpu=3))
    sim.server.set_phase("g-0", "Failed", "SMTAlignmentError")
    await then(sim, b.pod("g-new", group="g", cpu=3), b.pod("odd", cpu=5), b.pod("even", cpu=4))
    assert "the kubelet of n0 refused pod g-0 with SMTAlignmentError" in sim.why("g-new")
    assert "NUMA" in sim.why("odd")
    assert "even" in sim.placed()


@pytest.mark.parametrize(
    ("option", "zones", "fits"),
    [("true", {2: 6, 3: 2}, True), ("false", {1: 6, 2: 2}, True), ("", {1: 6, 2: 2}, False)],
)
@scenario()
async def test_prefer_closest_numa_nodes(sim, option, zones, fits):
    made = b.nrt("n0", [{"cpu": 6, f"example.com/nic{zone}": 1} for zone in range(4)], policy="restricted")
    made["metadata"]["annotations"] = {"kubeflux.io/prefer-closest-numa-nodes": option}
    for zone, each in enumerate(made["zones"]):
        each["costs"][zone ^ 1]["value"] = 12
    nics = {f"example.com/nic{zone}": 1 for zone in range(4)}
    beside = b.pod("c", cpu=6, extra={f"example.com/nic{1 if option == 'true' else 3}": 1})
    await then(sim, b.node("n0", cpu=24, extra=nics), made, b.pod("a", cpu=6), b.pod("b", cpu=8), beside)
    assert (held(sim, "b"), "c" in sim.placed()) == (zones, fits)


def test_a_bad_option_is_named():
    made = report()
    made["metadata"]["annotations"] = {"kubeflux.io/threads-per-core": "two"}
    with pytest.raises(ValueError, match=r"annotation kubeflux.io/threads-per-core: 'two' is not a number"):
        read_topology(b.typed(made))
