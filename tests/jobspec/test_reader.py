import gzip
import json
from pathlib import Path

import pytest
import yaml

from jobspec import parse_jobspec
from jobspec.ranges import CountSet, expand_hostlist
from jobspec.tree import Count

TEXT = (Path(__file__).parents[2] / "examples/jobspec.yaml").read_text()


def test_the_example_is_read_into_the_request_tree():
    spec = parse_jobspec(TEXT)
    (node,) = spec.resources
    assert (node.type, node.count.min, spec.duration) == ("node", 2, 3600)
    assert [(each.type, each.count.min) for each in node.children[0].children] == [("core", 4), ("gpu", 1)]


@pytest.mark.parametrize(
    ("text", "naming"),
    [
        (TEXT.replace("count: 4", "count: -4"), r"resources\[0\]\.with\[0\]\.with\[0\]\.count"),
        (TEXT.replace("3600", "soon"), "duration"),
        (TEXT + "version: 1\n", "twice"),
        (
            "a: &a [x, x]\n"
            + "".join(f"{chr(98 + i)}: &{chr(98 + i)} [{f'*{chr(97 + i)}, ' * 9}]\n" for i in range(12)),
            "alias",
        ),
        ("[" * 10_000, "deep|nest"),
    ],
    ids=["count", "duration", "repeated key", "alias bomb", "nesting"],
)
def test_a_fault_is_named(text, naming):
    with pytest.raises(ValueError, match=f"job.yaml.*({naming})"):
        parse_jobspec(text, "job.yaml")


@pytest.mark.parametrize(
    "data",
    [
        json.dumps(yaml.safe_load(TEXT), indent="\t"),
        gzip.compress(TEXT.encode()),
        TEXT.encode("utf-8-sig"),
        TEXT.replace("\n", "\r\n").encode("utf-16"),
    ],
    ids=["JSON with tabs", "gzip", "BOM", "UTF-16 and CRLF"],
)
def test_it_reads_the_same_however_it_was_saved(data):
    assert parse_jobspec(data) == parse_jobspec(TEXT)


def document(*resources, count=1, **system):
    resources = list(resources) or [{"type": "node", "count": count}]
    return {"version": 1, "resources": resources, "tasks": [], "attributes": {"system": system}}


@pytest.mark.parametrize(
    ("count", "expected"),
    [
        ({"min": 2}, Count(2, None)),
        ({"min": 2, "max": 16, "operator": "^", "operand": 2}, Count(2, 16, "^", 2)),
        ("2+", Count(2, None)),
        ("[1-64:2:*]", Count(1, 64, "*", 2)),
        ("2,4,6", Count(2, 6, "+", 2)),
        ("4,9-10", CountSet(4, 10, "+", 6, (4, 9, 10))),
    ],
)
def test_counts(count, expected):
    assert parse_jobspec(document(count=count)).resources[0].count == expected


def slot(**counts):
    children = [{"type": kind, "count": count} for kind, count in counts.items()]
    return {"type": "slot", "count": 1, "label": "task", "with": children}


@pytest.mark.parametrize("none", [{"gpu": 0}, {"gpu": "0"}, {"gpu": 0, "memory": 0}])
def test_a_count_of_zero_asks_for_nothing(none):
    assert parse_jobspec(document(slot(core=2, **none))) == parse_jobspec(document(slot(core=2)))


def test_a_duration_is_rounded_up_and_may_be_left_out():
    assert [parse_jobspec(each).duration for each in (document(duration=0.2), document())] == [1, 0]


@pytest.mark.parametrize(
    ("hostlist", "names"),
    [
        ("", ""),
        ("login,gpu[9-10]-ib", "login gpu9-ib gpu10-ib"),
        ("n[08-10]", "n08 n09 n10"),
        ("n[007,3,20-21]", "n007 n003 n020 n021"),
        ("n[10,3,04]", "n10 n3 n04"),
    ],
)
def test_hostlists(hostlist, names):
    assert expand_hostlist(hostlist) == names.split()


def nested(depth):
    return {"type": "node", "count": 1, "with": [nested(depth - 1)] if depth else []}


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (document(count=0), "resources[0].count: must be at least 1"),
        (document(slot(core=0, gpu=1)), "resources[0].with[0].count: must be at least 1"),
        (document(slot(core=1, gpu=-1)), "resources[0].with[1].count: must be at least"),
        (document(slot(gpu=0)), "resources[0].with: every count is 0"),
        (document({"type": "gpu", "count": 0}), "resources: every count is 0"),
        (document(count="4-2"), "resources[0].count: max 2 is less than min 4"),
        (document(count={"min": 1, "max": 2}), "resources[0].count.operator: is missing"),
        (document({"type": "node", "count": 1, "exclusiv": True}), "did you mean exclusive?"),
        (document({"type": "slot", "count": 1, "with": [nested(0)]}), "resources[0].label: is missing"),
        (document(duration=float("nan")), "attributes.system.duration"),
        (document(constraints={"or": [{"ranks": ["3-1"]}]}), "constraints.or[0].ranks: '3-1' is not"),
        (document(constraints={"hostlist": ["n[1"]}), "constraints.hostlist: 'n[1' is not a hostlist"),
        (document(count=2**31), "over the count limit of 2,147,483,647"),
        (document(count="1,3-9999"), "over the limit of 4,096 listed counts"),
        (document(nested(32)), "over the nesting limit of 32 levels"),
        (document(*[nested(0)] * 1025), "over the limit of 1,024 resources"),
        (document(constraints={"hostlist": ["n[0-99999999999]"]}), "over the hostlist limit of 250,000"),
        (b" " * (4 * 2**20 + 1), "over the file size limit of 4 MiB"),
        (gzip.compress(b" " * (5 * 2**20)), "over the gunzipped size limit of 4 MiB"),
        ("# nothing", "is empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_the_field_or_the_limit(source, message):
    with pytest.raises(ValueError, match=r"^job\.yaml: ") as refusal:
        parse_jobspec(source, "job.yaml")
    assert message in str(refusal.value)
