import json

import pytest

from kubeflux.lab import amounts
from kubeflux.lab.admission import Machine
from kubeflux.lab.builders import GPU, NUMA_LAYOUT, container, node, numa_node, pod
from kubeflux.lab.exporter import describe, fingerprint


def admit(machine, name="p", **shape):
    manifest = pod(name, **shape)
    manifest["metadata"]["uid"] = name
    refusal = machine.admit(manifest)
    return refusal.reason if refusal else None


def zones(machine, name, resource=GPU):
    return [zone[resource] // amounts.UNIT for zone in machine.numa.held(name)]


def sidecar(**shape):
    return container("sidecar", restartPolicy="Always", **shape)


def port(**fields):
    return {"containers": [container(ports=[{"containerPort": 1, "hostPort": 80, **fields}])]}


def affinity(*terms):
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": list(terms)}}
    return {"affinity": {"nodeAffinity": required}}


def rule(key, operator, *values):
    return {"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("250m", 250),
        ("1.5", 1500),
        ("1Ki", 1_024_000),
        ("2e3", 2_000_000),
        ("1E", 10**21),
        ("1n", 1),
        (3, 3000),
    ],
)
def test_quantities(text, expected):
    assert amounts.thousandths(text) == expected


@pytest.mark.parametrize(
    ("spec", "millicores"),
    [
        pytest.param({"initContainers": [container(cpu=3)]}, 3000, id="largest-init"),
        pytest.param({"initContainers": [sidecar(cpu=2), container(cpu=3)]}, 5000, id="init-after-sidecar"),
        pytest.param({"initContainers": [container(cpu=3), sidecar(cpu=1)]}, 3000, id="init-before-sidecar"),
        pytest.param(
            {"resources": {"requests": {"cpu": "4"}}, "overhead": {"cpu": "1m"}}, 4001, id="pod-level"
        ),
    ],
)
def test_demand(spec, millicores):
    assert amounts.demand(pod("p", cpu=1, **spec))["cpu"] == millicores


@pytest.mark.parametrize(
    ("shape", "reason"),
    [
        ({"cpu": 3, "gpus": 1}, None),
        ({"cpu": "3001m"}, "OutOfcpu"),
        ({"gpus": 2}, f"OutOf{GPU}"),
        ({"extra": {"example.com/unlisted": 1}}, None),
        ({"nodeSelector": {"size": "4"}}, "NodeAffinity"),
        (affinity(rule("size", "Lt", "5"), rule("size", "Gt", "4")), None),
        (affinity(rule("absent", "NotIn", "x")), None),
        (affinity(rule("absent", "Exists")), "NodeAffinity"),
        (affinity({}), "NodeAffinity"),
        (port(), "NodePorts"),
        (port(hostIP="10.0.0.2"), None),
        (port(protocol="UDP"), None),
    ],
)
def test_a_second_pod(shape, reason):
    machine = Machine(node("n", cpu=4, gpus=1, labels={"size": "5"}))
    assert admit(machine, "first", **port(hostIP="10.0.0.1")) is None
    assert admit(machine, **shape) == reason


def test_only_no_execute_taints_are_checked():
    taints = [{"key": "a", "effect": "NoSchedule"}, {"key": "b", "value": "x", "effect": "NoExecute"}]
    machine = Machine(node("n", taints=taints))
    assert admit(machine, tolerations=[{"key": "b", "value": "y"}]) == "TaintToleration"
    assert admit(machine, tolerations=[{"key": "b", "value": "x"}]) is None


def test_a_released_pod_frees_its_slot():
    machine = Machine(node("n", pods=1))
    assert [admit(machine, "a"), admit(machine, "b")] == [None, "OutOfpods"]
    machine.release("a")
    assert admit(machine, "b") is None


@pytest.mark.parametrize(
    ("policy", "shape", "expected"),
    [
        pytest.param("single-numa-node", {"gpus": 4}, [4, 0], id="lowest-zone"),
        pytest.param("single-numa-node", {"gpus": 6, "cpu": 20}, None, id="needs-two-zones"),
        pytest.param("single-numa-node", {"gpus": 1, "cpu": "20500m"}, [1, 0], id="fractional-cpu"),
        pytest.param("single-numa-node", {"gpus": 1, "cpu": 20, "guaranteed": False}, [1, 0], id="burstable"),
        pytest.param("restricted", {"gpus": 8, "cpu": 20}, [4, 4], id="both-prefer-two-zones"),
        pytest.param("restricted", {"gpus": 6, "cpu": 2}, None, id="preferences-differ"),
        pytest.param("best-effort", {"gpus": 8, "cpu": 2}, [4, 4], id="best-effort"),
        pytest.param("none", {"gpus": 8, "cpu": 2}, [4, 4], id="none"),
    ],
)
def test_policies_on_an_empty_node(policy, shape, expected):
    machine = Machine(numa_node("n", policy=policy))
    assert admit(machine, **shape) == (None if expected else "TopologyAffinityError")
    assert zones(machine, "p") == (expected or [])


@pytest.mark.parametrize(
    ("policy", "reason"), [("restricted", "TopologyAffinityError"), ("best-effort", None)]
)
def test_fragmentation_removes_the_preferred_sets(policy, reason):
    machine = Machine(numa_node("n", policy=policy))
    assert [admit(machine, name, gpus=3) for name in "ab"] == [None, None]
    assert zones(machine, "b") == [0, 3]
    assert admit(machine, gpus=2) == reason


@pytest.mark.parametrize(("scope", "reason"), [("container", None), ("pod", "TopologyAffinityError")])
def test_scopes(scope, reason):
    machine = Machine(numa_node("n", scope=scope))
    assert admit(machine, containers=[container("a", gpus=3), container("b", gpus=3)]) == reason


def test_an_init_container_ties_later_ones_to_its_zone_and_a_refusal_keeps_nothing():
    machine = Machine(numa_node("n"))
    admit(machine, "first", gpus=2)
    assert admit(machine, gpus=3, initContainers=[container("init", gpus=1)]) == "TopologyAffinityError"
    assert admit(machine, gpus=2, initContainers=[container("init", gpus=1)]) is None
    assert zones(machine, "p") == [2, 0]


def test_a_zone_holds_single_or_multi_zone_memory_but_not_both():
    machine = Machine(numa_node("n", policy="restricted", static_memory=True, static_cpu=False))
    assert admit(machine, "wide", memory="130Gi") is None
    assert admit(machine, memory="1Gi") == "TopologyAffinityError"
    machine.release("wide")
    assert admit(machine, memory="1Gi") is None


def machine_of(cpus, **layout):
    manifest = node("n", cpu=sum(cpus), gpus=4 * len(cpus))
    zones = [{"cpu": each, GPU: 4} for each in cpus]
    manifest["metadata"]["annotations"] = {NUMA_LAYOUT: json.dumps({"zones": zones, **layout})}
    return Machine(manifest)


def test_cpus_that_span_zones_take_a_wholly_free_zone_first():
    machine = machine_of([12, 12], policy="restricted")
    assert [admit(machine, "system", cpu=1), admit(machine, cpu=14)] == [None, None]
    assert zones(machine, "p", "cpu") == [2, 12]


def test_gpus_that_span_zones_are_split_by_chance():
    machine, splits = machine_of([12, 12], policy="restricted"), set()
    for _ in range(60):
        admit(machine, cpu="500m", gpus=5)
        splits.add(tuple(zones(machine, "p")))
        machine.release("p")
    assert splits == {(4, 1), (3, 2), (2, 3), (1, 4)}


def test_the_exporter_misses_what_only_init_containers_hold():
    machine = machine_of([12, 12])
    admit(machine, cpu=1, initContainers=[container("init", cpu=6)])
    assert zones(machine, "p", "cpu") == [6, 0]
    assert describe(machine)["zones"][0]["resources"][0]["available"] == "11"


def test_full_pcpus_only_counts_no_core_that_an_init_container_left():
    machine = machine_of([11, 12], fullPcpusOnly=True, threadsPerCore=2)
    assert [admit(machine, "odd", cpu=3), admit(machine, "even", cpu=10)] == ["SMTAlignmentError", None]
    assert admit(machine, cpu=8, initContainers=[container("init", cpu=8)]) == "SMTAlignmentError"


def test_prefer_closest_numa_nodes():
    machine = machine_of([5, 6, 6, 6], policy="restricted", preferClosestNumaNodes=True, zonesPerSocket=2)
    assert [admit(machine, "first", cpu=5), admit(machine, cpu=8)] == [None, None]
    assert zones(machine, "p", "cpu") == [0, 0, 6, 2]


def test_a_bad_layout_names_the_node():
    manifest = node("n7")
    manifest["metadata"]["annotations"] = {NUMA_LAYOUT: '{"zones": [{"cpu": "lots"}]}'}
    with pytest.raises(ValueError, match=r"node n7: annotation .*'lots' is not a quantity"):
        Machine(manifest)


def test_published_fingerprints():
    pods = [("ns1", "n1"), ("ns1", "n2"), ("ns2", "n1"), ("ns3", "n1"), ("ns3", "n2")]
    assert [fingerprint([]), fingerprint(pods)] == ["pfp0v001ef46db3751d8e999", "pfp0v001b92008c14168b3a6"]


def test_an_exporter_may_count_only_pods_with_exclusive_resources():
    machine = Machine(numa_node("n"))
    admit(machine, "pinned")
    admit(machine, "floating", cpu="100m")
    attributes = describe(machine, exclusive_only=True)["attributes"]
    assert {
        "name": "nodeTopologyPodsFingerprint",
        "value": fingerprint([("default", "pinned")]),
    } in attributes
