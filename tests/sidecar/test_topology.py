import pytest

from graphs import GraphError
from graphs.writer import dump_graph
from kubeflux.daemon.topology import TopologyFile
from kubeflux.lab import builders as b
from sidecar.api.annotations import PREFERRED_TOPOLOGY, REQUIRED_TOPOLOGY, SLICE_TOPOLOGY
from tests.support.sim.scenarios import scenario
from tests.support.topologies import graph, topology

RACK, ROW = "graph.kubeflux.io/rack", "graph.kubeflux.io/row"
IN_A_RACK = {REQUIRED_TOPOLOGY: RACK}
ROWS = {
    "row0": {"rack0": ["n0", "n4"], "rack1": ["n1", "n5"]},
    "row1": {"rack0": ["n2", "n6"], "rack1": ["n3", "n7"]},
}


async def on_rows(sim, *manifests):
    sim.set_topology(topology(ROWS))
    sim.server.create(b.nodes(8, gpus=8), *manifests)
    await sim.settle()


def busy(node, time="1h", **more):
    return b.pod(f"on-{node}", gpus=8, nodeName=node, annotations={b.EXPECTED_RUNTIME: time}, **more)


def nodes_of(sim):
    return [node for _, node in sorted(sim.placed("a-").items())]


@scenario()
async def test_racks_of_one_name_in_two_rows_are_two_domains(sim):
    await on_rows(sim, b.gang("a", 3, gpus=8, asks=IN_A_RACK))
    assert f"must share one {RACK}, and the roomiest (/cluster0/row0/rack0) has room for 2" in sim.why("a-0")


@pytest.mark.parametrize(
    "asks",
    [
        {PREFERRED_TOPOLOGY: RACK},
        {REQUIRED_TOPOLOGY: ROW, SLICE_TOPOLOGY: f"{RACK}=2"},
        {REQUIRED_TOPOLOGY: ROW},
    ],
)
@scenario()
async def test_keys_widen_and_nest_and_neighbours_in_rank_share_a_rack(sim, asks):
    await on_rows(sim, busy("n0"), b.gang("a", 4, gpus=8, asks=asks))
    nodes = nodes_of(sim)
    assert sorted(map(sorted, (nodes[:2], nodes[2:]))) == [["n2", "n6"], ["n3", "n7"]]


@scenario()
async def test_estimates_and_preemption_follow_the_graph(sim):
    running = [busy("n0", "4h"), busy("n1", "3h"), busy("n2", "2h"), busy("n3", "1h"), busy("n7", "5h")]
    await on_rows(sim, running, b.gang("a", 2, gpus=8, asks=IN_A_RACK))
    assert sim.estimate("a-0") == pytest.approx(7200, abs=5)
    sim.server.create(b.gang("high", 2, gpus=8, asks=IN_A_RACK, priority=9))
    await sim.settle()
    assert sim.evicted() in (["on-n0"], ["on-n1"], ["on-n2"])


@scenario()
async def test_a_node_takes_its_place_when_it_joins_or_the_file_names_it(sim):
    sim.set_topology(topology({"rack0": ["n0", "late"]}))
    sim.server.create(b.nodes(3, gpus=8), b.gang("a", 2, gpus=8, asks=IN_A_RACK))
    await sim.settle()
    (note,) = (await sim.shim.read_model.explain("default", "a")).notes
    assert (sim.placed(), "n1" in note and "n2" in note) == ({}, True)
    sim.server.create(b.node("late", gpus=8), b.gang("b", 2, gpus=8, asks=IN_A_RACK))
    await sim.settle()
    assert set(sim.placed().values()) == {"n0", "late"}
    sim.set_topology(topology({"rack0": ["n0", "late"], "rack1": ["n1", "n2"]}))
    await sim.settle()
    assert set(sim.placed("b-").values()) == {"n1", "n2"}


@scenario()
async def test_a_gang_that_uses_no_graph_key_gets_no_note_on_nodes_outside_it(sim):
    sim.set_topology(topology({"rack0": ["n0"]}))
    sim.server.create(b.nodes(2, gpus=8), b.gang("a", 3, gpus=8))
    await sim.settle()
    assert not (await sim.shim.read_model.explain("default", "a")).notes


@scenario()
async def test_a_node_that_the_file_lacks_takes_other_pods_and_selectors_see_only_labels(sim):
    sim.set_topology(topology({"rack0": ["n0"]}))
    selecting = b.pod("selecting", nodeSelector={RACK: "rack0"})
    sim.server.create(b.nodes(2, gpus=8), b.gang("a", 2, gpus=8), selecting)
    await sim.settle()
    assert sorted(sim.placed()) == ["a-0", "a-1"]


@scenario()
async def test_a_key_that_no_graph_has_is_named(sim):
    sim.server.create(b.nodes(2), b.gang("a", 2, asks=IN_A_RACK))
    await sim.settle()
    assert "has no --topology" in sim.why("a-0")
    sim.set_topology(topology({"row0": ["n0", "n1"]}))
    await sim.settle(15)
    assert f"has no key {RACK}; it has graph.kubeflux.io/cluster, {ROW}" in sim.why("a-0")


def test_a_type_that_nests_in_itself_has_a_key_for_each_level():
    keys = topology({"switch9": {"switch0": ["n0"], "switch1": ["n1"]}}).keys()
    assert [key.rpartition("/")[2] for key in keys] == ["cluster", "switch-2", "switch"]


@pytest.mark.parametrize(
    ("tree", "problem"),
    [
        ({"rack0": []}, "no vertex of type node"),
        ({"rack0": ["n"], "rack1": ["n"]}, "/rack0/n and /cluster0/rack1/n"),
    ],
)
def test_a_graph_that_cannot_place_nodes_is_refused(tree, problem):
    with pytest.raises(GraphError, match=f"topology.json: .*{problem}"):
        topology(tree)


async def test_a_bad_file_leaves_the_last_good_graph_in_force(tmp_path):
    def mount(name, text):
        """As kubelet does."""
        (tmp_path / name).write_bytes(text)
        (tmp_path / "next").symlink_to(name)
        (tmp_path / "next").replace(tmp_path / "topology.json")

    mount("first", dump_graph(graph({"rack0": ["n0"]})))
    file = TopologyFile(str(tmp_path / "topology.json"))
    mount("bad", b"{")
    assert (await file.reread(), list(file.topology.homes)) == (False, ["n0"])
    (tmp_path / "topology.json").unlink()
    assert (await file.reread(), list(file.topology.homes)) == (False, ["n0"])
    mount("second", dump_graph(graph({"rack0": ["n1"]})))
    assert (await file.reread(), await file.reread(), list(file.topology.homes)) == (True, False, ["n1"])
