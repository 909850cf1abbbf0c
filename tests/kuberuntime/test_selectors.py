import pytest

from kuberuntime.objects.core import NodeSelector, NodeSelectorTerm, Taint, Toleration
from kuberuntime.objects.meta import Requirement
from kuberuntime.selectors import matches_labels, matches_node, parse_selector, tolerates

LABELS = {"rack": "a", "gpus": "8"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", True),
        ("rack=a,gpus", True),
        ("rack==b", False),
        ("zone!=a", True),
        ("!rack", False),
        ("rack in (b, a),gpus notin (4)", True),
        ("zone=", False),
    ],
)
def test_label_selectors(text, expected):
    assert matches_labels(parse_selector(text), LABELS) is expected


def test_absent_selectors():
    assert not matches_labels(None, LABELS)
    assert matches_node(None, "n", LABELS)


def test_a_malformed_selector_is_refused():
    with pytest.raises(ValueError, match="a b"):
        parse_selector("x=y,a b")


def term(key, operator, *values):
    return NodeSelectorTerm((Requirement(key, operator, values),))


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ([], False),
        ([NodeSelectorTerm()], False),
        ([term("gpus", "Gt", "7")], True),
        ([term("gpus", "Lt", "8")], False),
        ([term("rack", "Gt", "1")], False),
        ([term("rack", "Like", "a")], False),
        ([term("rack", "In", "b"), term("rack", "Exists")], True),
        ([NodeSelectorTerm(match_fields=(Requirement("metadata.name", "In", ("n",)),))], True),
    ],
)
def test_node_selectors(terms, expected):
    assert matches_node(NodeSelector(tuple(terms)), "n", LABELS) is expected


@pytest.mark.parametrize(
    ("toleration", "expected"),
    [
        (Toleration(operator="Exists"), True),
        (Toleration("gpu", value="yes"), True),
        (Toleration("gpu"), False),
        (Toleration("gpu", "Exists", effect="NoExecute"), False),
        (Toleration("other", "Exists"), False),
    ],
)
def test_tolerations(toleration, expected):
    assert tolerates([toleration], Taint("gpu", "yes", "NoSchedule")) is expected
