import gzip
import json
from xml.etree import ElementTree

import pytest

from graphs import load_graph
from graphs.draw import draw
from graphs.generate import generate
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
