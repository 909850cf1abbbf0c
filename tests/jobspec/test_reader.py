from pathlib import Path

import pytest

from jobspec import parse_jobspec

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
