"""The tree of Teams, its mistakes, and membership."""

import pytest

from kubeflux.lab import builders as b
from kuberuntime.cache import StaticCache
from sidecar.api.teams import Teams


def teams_of(*manifests):
    return Teams(StaticCache(manifests))


def test_each_mistake_is_named_and_has_a_safe_meaning():
    teams = teams_of(
        *(b.team("x", parent="y"), b.team("y", parent="x"), b.team("below", parent="x")),
        b.team("orphan", parent="gone"),
        b.team("greedy", quota={"cpu": 8}, limit={"cpu": 2}),
        b.team("typo", limit={"cpu": "lots"}, minRuntime="soon"),
        b.team("top", quota={b.GPU: 6}, minRuntime="1m"),
        b.team("left", parent="top", quota={b.GPU: 8}),
        b.team("right", parent="top", quota={b.GPU: 4, "cpu": 1}),
    )
    assert {each.name: [mistake.reason for mistake in each.mistakes] for each in teams if each.mistakes} == {
        "x": ["Cycle"],
        "y": ["Cycle"],
        "orphan": ["MissingParent"],
        "greedy": ["QuotaAboveLimit"],
        "typo": ["Unreadable", "Unreadable"],
        "top": ["ChildrenAboveQuota"],
    }
    assert (teams.line("below"), teams.line("orphan")) == (("below", "x"), ("orphan",))
    assert (teams.get("greedy").quota, teams.get("typo").limit) == ({"cpu": 2000}, {"cpu": 0})
    assert (teams.get("left").quota, teams.get("left").min_runtime) == ({b.GPU: 4}, 60)
    assert teams.get("top").quota == {b.GPU: 6, "cpu": 1000}
    assert list(teams.above_cluster({b.GPU: 4, "cpu": 64000})) == ["top"]


def test_a_listed_namespace_beats_a_selected_one_and_then_the_deepest_team_wins():
    everyone = b.team("all", namespaceSelector={"matchLabels": {"paid": "yes"}})
    cache = StaticCache([everyone, b.team("parent"), b.team("sub", parent="parent")])
    teams = Teams(cache)
    assert (teams.choose("default"), teams.choose("new")) == ("sub", "")
    for name in "default", "new":
        cache.put(b.namespace(name, {"paid": "yes"}))
    assert (teams.choose("default"), teams.choose("new")) == ("sub", "all")
    assert teams.choose("default", "all", "parent") == "all"


def test_a_name_is_an_error_only_if_somebody_chose_it():
    teams = teams_of(b.team("a"), b.team("default", namespaces=[]), b.team("rich", namespaces=[]))
    assert teams.choose("default", queue="default") == teams.choose("default", queue="batch") == "a"
    assert teams_of().choose("default", "typo") == ""
    with pytest.raises(ValueError, match="Team typo does not exist"):
        teams.choose("default", "typo")
    with pytest.raises(ValueError, match="Team rich does not admit"):
        teams.choose("default", queue="rich")
