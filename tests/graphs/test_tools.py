"""Generating, counting, comparing, converting and drawing."""

import json
from xml.etree import ElementTree

import networkx as nx
import pytest

from graphs import parse_graph
from graphs.diff import Change, Difference, Subtree, diff
from graphs.draw import draw
from graphs.generate import generate
from graphs.interchange import dump_graphml, from_networkx, parse_graphml
from graphs.stats import TypeStats, measure
from graphs.usage import NodeUse, usage_of
from graphs.writer import dump_graph, to_jgf, write_graph
from tests.support.commands import kubeflux

SMALL = {"racks": 2, "nodes": 2, "sockets": 0, "cores": 4, "gpus": 1, "memory": 100}
GRAPH = generate(**SMALL)
SVG = "{http://www.w3.org/2000/svg}"


def with_node0(**fields):
    document = to_jgf(GRAPH)
    document["graph"]["nodes"][2]["metadata"].update(fields)
    return parse_graph(document)


def test_stats_count_what_was_generated_and_what_is_down():
    stats = measure(with_node0(status=1, properties={"fast": ""}))
    assert (stats.vertices, stats.edges, stats.depth, stats.properties) == (35, 34, 4, {"fast": 1})
    assert stats.types[2:] == [
        TypeStats("node", "", 4, 4, 1),
        TypeStats("core", "", 16, 16, 4),
        TypeStats("gpu", "", 4, 4, 1),
        TypeStats("memory", "GB", 8, 400, 100),
    ]


@pytest.mark.parametrize(
    ("options", "naming"),
    [
        ({"racks": 10**6}, "limit of 3,000,000"),
        ({"name": "a/b"}, "one step"),
        ({"name": "a" * 1025}, "1,024"),
    ],
)
def test_generate_refuses_what_would_not_load(options, naming):
    with pytest.raises(ValueError, match=naming):
        generate(**options)


def test_diff_names_the_top_of_what_went_and_each_changed_field():
    node = "/cluster0/rack0/node0"
    assert diff(
        with_node0(status=1, properties={"fast": "yes"}), generate(**SMALL | {"racks": 1})
    ) == Difference(
        removed=[Subtree("/cluster0/rack1", "rack", 17)],
        added=[],
        changed=[Change(node, "status", "down", "up"), Change(node, "properties.fast", "yes", None)],
    )


def test_graphml_loses_nothing():
    graph = with_node0(status=1, properties={"a<b": "é & 1"}, basename="host")
    assert dump_graph(parse_graphml(dump_graphml(graph))) == dump_graph(graph)


def test_a_networkx_graph_needs_only_types():
    network = nx.DiGraph([("site", "a"), ("site", "b")])
    nx.set_node_attributes(network, {"site": "cluster", "a": "node", "b": "node"}, "type")
    assert from_networkx(network).paths() == ["/site", "/site/a", "/site/b"]


def test_usage_counts_the_fullest_type_and_every_node_of_a_held_rack():
    assert usage_of(GRAPH, {"a": ["/cluster0/rack0/node0/core0"], "b": ["/cluster0/rack1"]}) == {
        "/cluster0/rack0/node0": NodeUse(0.25, ("a",)),
        "/cluster0/rack1/node2": NodeUse(1, ("b",)),
        "/cluster0/rack1/node3": NodeUse(1, ("b",)),
    }


def test_a_drawing_names_racks_nodes_and_jobs():
    svg = ElementTree.fromstring(
        draw(with_node0(status=1), {"node1": NodeUse(0.5, ("PodGroup default/train",))})
    )
    texts = {each.text for each in svg.iter(f"{SVG}text")}
    assert {"rack1", "node1", "50%", "train", "down", "PodGroup default/train (1 node)"} <= texts
    assert "4 nodes, 12% used, 2 idle, 1 job, 1 down" in texts


def test_five_thousand_nodes_fit_on_a_screen():
    svg = ElementTree.fromstring(draw(generate(racks=125, nodes=40, sockets=0, cores=0, gpus=0, memory=0)))
    assert int(svg.get("width")) <= 1920 and int(svg.get("height")) <= 1080
    assert sum(each.text.startswith("node") for each in svg.iter(f"{SVG}title")) == 5000


async def test_the_commands_have_their_statuses_and_json(tmp_path):
    write_graph(GRAPH, graph := tmp_path / "graph.json.gz")
    other = dump_graph(with_node0(size=2)).decode()
    await kubeflux("graph", "diff", graph, graph)
    changed = await kubeflux("graph", "diff", graph, "-", stdin=other, status=1)
    assert changed.out == "~ /cluster0/rack0/node0 size: 1 -> 2\n"
    invalid = await kubeflux("graph", "validate", "-", "-o", "json", stdin="", status=2)
    assert json.loads(invalid.out) == {"file": "standard input", "valid": False, "problems": ["is empty"]}
    stats = await kubeflux("graph", "stats", "-", stdin=dump_graph(generate(name="a\x1b[2J")).decode())
    assert stats.out.startswith("/a\\x1b[2J: 819 vertices")


async def test_a_drawing_never_replaces_what_it_was_made_from(tmp_path):
    write_graph(GRAPH, graph := tmp_path / "graph.json")
    (usage := tmp_path / "usage.yaml").write_text("node0: {fraction: 1}")
    for out in (graph, usage):
        assert (
            "would replace" in (await kubeflux("graph", "draw", graph, out, "--usage", usage, status=2)).err
        )
