import gzip
import json
from xml.etree import ElementTree

import pytest

from graphs import GraphBuilder, load_graph, parse_graph
from graphs.diff import diff
from graphs.draw import draw
from graphs.generate import generate
from graphs.reader import find_problems
from graphs.writer import dump_graph

GRAPH = generate(racks=1, nodes=2, cores=4, gpus=2, memory=128)
TEXT = dump_graph(GRAPH).decode()


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode(),
        gzip.compress(TEXT.encode()),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", "\r\n").encode(),
    ],
    ids=["plain", "gzip", "BOM", "UTF-16", "CRLF"],
)
def test_a_graph_reads_back_however_it_was_saved(tmp_path, data):
    (tmp_path / "g").write_bytes(data)
    assert dump_graph(load_graph(tmp_path / "g")).decode() == TEXT


@pytest.mark.parametrize(
    ("spoil", "naming"),
    [
        (lambda graph: graph["edges"].append({"source": "0", "target": "nowhere"}), "nowhere"),
        (lambda graph: graph["nodes"].append(graph["nodes"][3]), "'3'"),
        (lambda graph: graph["nodes"][2]["metadata"].update(size="many"), "size"),
    ],
)
def test_a_fault_is_named_with_its_file(tmp_path, spoil, naming):
    document = json.loads(TEXT)
    spoil(document["graph"])
    (tmp_path / "bad.json").write_text(json.dumps(document))
    with pytest.raises(ValueError, match=rf"(?s)bad\.json.*{naming}"):
        load_graph(tmp_path / "bad.json")


def test_every_dialect_loads(shared):
    paths = list((shared / "fluxion-corpus/graphs").iterdir())
    assert paths and all(len(load_graph(path)) > 1 for path in paths)


def test_names_in_a_drawing_stay_text():
    svg = ElementTree.fromstring(draw(generate(racks=1, nodes=1, name="<script>&")))
    assert not [each for each in svg.iter() if each.tag.endswith("script")]


def reverse(edge, **fields):
    return edge | {"source": edge["target"], "target": edge["source"]} | fields


def old_fluxion(nodes, edges):
    down = [edge | {"metadata": {"name": {"containment": "contains"}}} for edge in edges]
    up = [reverse(edge, metadata={"name": {"containment": "in"}}) for edge in edges]
    return {"graph": {"nodes": nodes, "edges": up + down}}


def new_fluxion(nodes, edges):
    defaults = {"rank": -1, "size": 1, "unit": ""}
    for metadata in (node["metadata"] for node in nodes):
        for key in ["basename", "name", "uniq_id", *(k for k in defaults if metadata[k] == defaults[k])]:
            del metadata[key]
    return {
        "graph": {"nodes": nodes, "edges": [{"source": e["source"], "target": e["target"]} for e in edges]}
    }


def fluence(nodes, edges):
    return {"graph": {"nodes": nodes, "edges": [each for edge in edges for each in (edge, reverse(edge))]}}


def r_document_with_children_first(nodes, edges):
    return {"version": 1, "execution": {}, "scheduling": {"graph": {"nodes": nodes[::-1], "edges": edges}}}


def version_2(nodes, edges):
    return {"graph": {"nodes": {node.pop("id"): node for node in nodes}, "edges": edges}}


@pytest.mark.parametrize(
    "dialect", [old_fluxion, new_fluxion, fluence, r_document_with_children_first, version_2]
)
def test_each_dialect_is_the_same_graph(dialect):
    document = dialect(**json.loads(TEXT)["graph"])
    assert find_problems(document) == []
    assert parse_graph(document).paths() == GRAPH.paths() and not diff(parse_graph(document), GRAPH)


def test_every_problem_is_listed_at_once():
    document = json.loads(dump_graph(generate(racks=1, nodes=1, sockets=0, cores=3, gpus=0, memory=0)))
    nodes, edges = document["graph"].values()
    nodes[3]["metadata"]["size"] = -1
    nodes[5]["metadata"]["paths"] = nodes[4]["metadata"]["paths"]
    nodes.append({"id": "1", "metadata": {"type": "rack", "paths": {"containment": "/cluster0/rack9"}}})
    edges += [{"source": "0", "target": "77"}, {"source": "4", "target": "1"}]
    assert find_problems(document) == [
        "graph.nodes[3].metadata.size: must be at least 0, not -1",
        "graph.nodes[5].metadata.paths.containment: duplicate path: nodes[4] has '/cluster0/rack0/node0/core1' too",
        "graph.nodes[6].id: duplicate id: nodes[1] has '1' too",
        "graph.edges[5].target: dangling: no vertex has the id '77'",
        "graph.nodes[6] ('/cluster0/rack9'): no containment edge leads to it",
        "graph.nodes[4] ('/cluster0/rack0/node0/core1'): cycle: an edge leads back up to "
        "graph.nodes[1] ('/cluster0/rack0')",
    ]


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        (b"", "is empty"),
        (b"<graphml/>", "is XML, not JGF"),
        (TEXT.encode()[:99], "the JSON ends too soon"),
        (gzip.compress(TEXT.encode())[:99], "damaged gzip data"),
        (gzip.compress(b" " * (33 * 2**20)), "over the gunzipped size limit of 250 times"),
        (b'{"x":' + b"[" * 100_000, "over the nesting limit"),
        (b'{"version": 1}', "graph: is missing"),
        (b'{"version": 1, "execution": {}}', "execution: Object missing required field `R_lite`"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_is_one_problem(data, problem):
    (found,) = find_problems(data)
    assert found.startswith(problem)


def test_depth_is_limited():
    builder, parent = GraphBuilder(), None
    for _ in range(65):
        parent = builder.add(parent, "box")
    with pytest.raises(ValueError, match="over the nesting limit of 64 levels"):
        builder.build()


def test_a_fault_in_a_node_map_is_named():
    document = version_2(**json.loads(TEXT)["graph"])
    document["graph"]["nodes"]["3"]["metadata"]["size"] = -1
    assert find_problems(document) == ["graph.nodes[3].metadata.size: must be at least 0, not -1"]


def plain_r(*entries, **execution):
    r_lite = [{"rank": rank, "children": children} for rank, children in entries]
    return {"version": 1, "execution": {"R_lite": r_lite, **execution}}


def test_a_plain_r_gives_its_hosts_to_its_ranks_in_rising_order():
    entries = ("7", {"gpu": "0", "core": "2-3"}), ("1,4", {"core": "0"})
    graph = parse_graph(plain_r(*entries, nodelist=["box[08-09]", "big"], properties={"fast": "4-7"}))
    vertices = [each["metadata"] for each in json.loads(dump_graph(graph))["graph"]["nodes"]]
    assert [(each["name"], each["id"], each["rank"], *each.get("properties", ())) for each in vertices] == [
        ("cluster0", 0, -1),
        *[("box08", 8, 1), ("core0", 0, 1)],
        *[("box09", 9, 4, "fast"), ("core0", 0, 4)],
        *[("big", -1, 7, "fast"), ("core2", 2, 7), ("core3", 3, 7), ("gpu0", 0, 7)],
    ]


@pytest.mark.parametrize(
    ("more", "names"), [({"nodelist": ["box,box"]}, ["box-rank0", "box-rank1"]), ({}, ["node0", "node1"])]
)
def test_ranks_without_a_host_of_their_own_are_named_by_rank(more, names):
    assert list(parse_graph(plain_r(("0-1", {}), **more)).names) == ["cluster0", *names]


@pytest.mark.parametrize(
    ("document", "problem"),
    [
        (plain_r(("0-1", {}), nodelist=["box"]), "nodelist: names 1 hosts, but R_lite has 2 ranks"),
        (plain_r(("0-1", {}), ("1", {})), "R_lite[1].rank: rank 1 is in an earlier entry too"),
        (plain_r(("0", {"core": "7-0"})), "R_lite[0].children.core: '7-0' is not"),
        (plain_r((0, {})), "R_lite[0].rank: Expected `str`"),
        (plain_r(("0-9999", {"core": "0-9999"})), "R_lite[0].children.core: over the limit of 3,000,000"),
        (plain_r(("0", {}), properties={"fast": "0-99999999999"}), "properties.fast: over the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_in_a_plain_r_is_named(document, problem):
    (found,) = find_problems(document)
    assert found.startswith(f"execution.{problem}")
