"""Which of the vertices that would do are taken."""

from difflib import get_close_matches

from msgspec import Struct


class Policy(Struct, frozen=True):
    high: bool = False
    """The highest score wins, not the lowest."""
    node_centric: bool = False
    """A node's id outweighs the ids beneath it."""
    whole_nodes: bool = False
    stops_early: bool = False
    variation: bool = False
    """The score is the `perf_class` property, not the id."""


POLICIES = {
    "first": Policy(high=True, node_centric=True, stops_early=True),
    "firstnodex": Policy(high=True, node_centric=True, whole_nodes=True, stops_early=True),
    "low": Policy(),
    "high": Policy(high=True),
    "lonode": Policy(node_centric=True),
    "hinode": Policy(high=True, node_centric=True),
    "lonodex": Policy(node_centric=True, whole_nodes=True),
    "hinodex": Policy(high=True, node_centric=True, whole_nodes=True),
    "variation": Policy(variation=True),
}
_SWITCHES = {
    "node_centric": "node_centric",
    "node_exclusive": "whole_nodes",
    "stop_on_1_matches": "stops_early",
}


def parse_policy(text: str) -> Policy:
    """A name, or the spelled-out form, such as "policy=low node_centric=true"."""
    if "=" not in text:
        if text not in POLICIES:
            hint = "".join(f"Did you mean {name}? " for name in get_close_matches(text, POLICIES, 1))
            raise ValueError(f"there is no policy {text!r}. {hint}The policies are {', '.join(POLICIES)}")
        return POLICIES[text]
    fields = {}
    for word in text.split():
        key, _, value = word.partition("=")
        if key == "policy" and value in ("low", "high"):
            fields["high"] = value == "high"
        elif key in _SWITCHES and value in ("true", "false"):
            fields[_SWITCHES[key]] = value == "true"
        else:
            raise ValueError(
                f"policy: {word!r} is not policy=low, policy=high, or true or false for {', '.join(_SWITCHES)}"
            )
    return Policy(**fields)
