import pytest

from graphs import GraphError, parse_graph
from graphs.reader import find_problems
from graphs.writer import dump_graph


def places(text):
    graph = parse_graph(dump_graph(parse_graph(text)))
    return [graph.path(node).removeprefix("/cluster0/") for node in graph.of_type("node")]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            b'# caf\xe9\r\nswitchname = top SWITCHES="a" # x\r\n\r\n'
            b"SwitchName=a \\\r\n\tNodes=n[1,\\\r\n2] LinkSpeed=9",
            "top/a/n1 top/a/n2",
        ),
        ("SwitchName=a Nodes=r[1-2]n[09,7]x,z", "a/r1n09x a/r1n7x a/r2n09x a/r2n7x a/z"),
        ("SwitchName=a Nodes=n[0-1]\nSwitchName=b Nodes=n[1-2]\nSwitchName=c Nodes=n0", "a/n0 a/n1 b/n2"),
        (
            "SwitchName=a Nodes=n0\nSwitchName=b Nodes=n1\nSwitchName=s1 Switches=a,b\n"
            "SwitchName=s2 Switches=b,a\nSwitchName=c Nodes=n2\nSwitchName=top Switches=s2,c",
            "top/s1/a/n0 top/s1/b/n1 top/c@2/c/n2",
        ),
        (
            "".join(f"BlockName=b{i} Nodes=n{i}\n" for i in range(5)) + "BlockSizes=1,4",
            "b0..b3/b0/n0 b0..b3/b1/n1 b0..b3/b2/n2 b0..b3/b3/n3 b4..b4/b4/n4",
        ),
        ("BlockName=a Nodes=n0\nBlockName=b Nodes=n1\nBlockName=c", "a..c/a..b/a/n0 a..c/a..b/b/n1"),
        ("BlockSizes=1\nBlockName=a Nodes=n0\nBlockName=b Nodes=n1", "a/n0 b/n1"),
        ("RingName=r Nodes=n[1,0]", "r/n1 r/n0"),
    ],
)
def test_where_the_nodes_are(text, expected):
    assert places(text) == expected.split()


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("SwitchName=a Nodes=m", "already on line 1"),
        ("SwitchName=b Switches=c", "no line defines the switch c"),
        ("SwitchName=b Switches=b", "beneath itself"),
        ("SwitchName=b Nodes=m Switches=a", "either Nodes or Switches"),
        ("SwitchName=b Node=m", "not 'Node'"),
        ("SwitchName=b Nodes=m[1-", "not a hostlist"),
        ("SwitchName=b Nodes=m[]", "not a number"),
        ("SwitchName=b Nodes=m[0-99999999999]", "over the hostlist limit"),
        ("SwitchName=b Nodes=m[0-999]x[0-999]y[0-999]", "over the hostlist limit"),
        ("SwitchName=b/c Nodes=m", "not a name"),
        ('SwitchName="b Nodes=m"', "not a name"),
        ("BlockName=b Nodes=m", "does not go with the switch lines"),
        ("Include more.conf", "Include is not followed"),
        ("m1 m2", "expected KEY=VALUE"),
    ],
)
def test_an_error_names_its_line(line, problem):
    text = f"SwitchName=a \\\n Nodes=n\n{line}"
    with pytest.raises(GraphError, match=f"^t.conf: line 3: .*{problem}"):
        parse_graph(text, "t.conf")
    assert len(find_problems(text)) == 1


@pytest.mark.parametrize("sizes", ["4,12", "8,4", "0", "x"])
def test_block_sizes_must_double(sizes):
    with pytest.raises(GraphError, match="line 2: BlockSizes"):
        parse_graph(f"BlockName=a Nodes=n\nBlockSizes={sizes}")
