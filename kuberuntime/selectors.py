"""Label selectors, node selectors and tolerations, as Kubernetes evaluates them."""

import re
from collections.abc import Iterable, Mapping

from kuberuntime.objects.core import NodeSelector, NodeSelectorTerm, Taint, Toleration
from kuberuntime.objects.meta import LabelSelector, Requirement

_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")
_CLAUSE = re.compile(r"(!?)([\w./-]+)\s*(?:(==|=|!=)\s*([\w./:-]*)|\s(in|notin)\s*\(([^()]*)\))?")


def matches_labels(selector: LabelSelector | None, labels: Mapping[str, str]) -> bool:
    """An empty selector matches everything, and an absent one nothing."""
    if selector is None:
        return False
    for key, value in selector.match_labels.items():
        if labels.get(key) != value:
            return False
    return all(meets(requirement, labels) for requirement in selector.match_expressions)


def matches_node(selector: NodeSelector | None, name: str, labels: Mapping[str, str]) -> bool:
    """Terms are alternatives. An absent selector matches every node, and an empty one none."""
    return selector is None or any(matches_term(term, name, labels) for term in selector.node_selector_terms)


def matches_term(term: NodeSelectorTerm, name: str, labels: Mapping[str, str]) -> bool:
    return (
        bool(term.match_expressions or term.match_fields)
        and all(meets(requirement, labels) for requirement in term.match_expressions)
        and all(meets(requirement, {"metadata.name": name}) for requirement in term.match_fields)
    )


def meets(requirement: Requirement, labels: Mapping[str, str]) -> bool:
    """A requirement that makes no sense is met by nothing."""
    value = labels.get(requirement.key)
    match requirement.operator, requirement.values:
        case "In", values:
            return value in values
        case "NotIn", values:
            return value not in values
        case "Exists", _:
            return value is not None
        case "DoesNotExist", _:
            return value is None
        case (("Gt" | "Lt") as operator, [bound]):
            return _compares(value or "", operator, bound)
    return False


def tolerates(tolerations: Iterable[Toleration], taint: Taint) -> bool:
    for toleration in tolerations:
        if toleration.effect not in ("", taint.effect) or toleration.key not in ("", taint.key):
            continue
        match toleration.operator:
            case "Exists":
                return True
            case "" | "Equal" if toleration.value == taint.value:
                return True
            case "Gt" | "Lt" if _compares(taint.value, toleration.operator, toleration.value):
                return True
    return False


def parse_selector(text: str) -> LabelSelector:
    """A label or field selector as a query writes it: `a=b,c!=d,e,!f,g in (h,i)`."""
    requirements = []
    for clause in re.split(r",(?![^(]*\))", text) if text.strip() else ():
        parts = _CLAUSE.fullmatch(clause.strip())
        if parts is None or (parts[1] and (parts[3] or parts[5])):
            raise ValueError(f"cannot read {clause!r} in the selector {text!r}")
        negated, key, comparison, value, membership, members = parts.groups()
        if comparison:
            requirements.append(Requirement(key, "NotIn" if comparison == "!=" else "In", (value,)))
        elif membership:
            values = tuple(member.strip() for member in members.split(","))
            requirements.append(Requirement(key, "In" if membership == "in" else "NotIn", values))
        else:
            requirements.append(Requirement(key, "DoesNotExist" if negated else "Exists"))
    return LabelSelector(match_expressions=tuple(requirements))


def _compares(value: str, operator: str, bound: str) -> bool:
    if not (_INTEGER.fullmatch(value) and _INTEGER.fullmatch(bound)):
        return False
    return int(value) > int(bound) if operator == "Gt" else int(value) < int(bound)
