"""A Team's validation, its status and `kubeflux teams`, on a real API server."""

import pytest

from kubeflux.lab import builders as b
from kuberuntime import kinds
from kuberuntime.errors import ApiError
from tests.support.commands import kubeflux
from tests.support.examples import example


async def test_a_team_shows_its_use_and_its_mistakes_until_they_are_gone(cluster):
    async def status_when(condition):
        found = await cluster.poll(
            kinds.TEAM, "a", lambda team: "status" in team and condition(team["status"])
        )
        return found["status"]

    with pytest.raises(ApiError, match=r"spec\.quota\.cpu"):
        await cluster.create(b.team("typo", quota={"cpu": "lots"}))
    mistaken = b.team("a", parent="gone", quota={b.GPU: 2, "cpu": 9}, limit={"cpu": 8})
    await cluster.create(b.node("n0", gpus=8), mistaken, example("teams.yaml"), b.pod("large", gpus=16))
    await cluster.occupy("old", "n0", gpus=3)
    cluster.start_scheduler()
    status = await status_when(lambda status: status["waitingGangs"])
    assert (status["used"][b.GPU], status["borrowed"]) == ("3", {b.GPU: "1"})
    (valid,) = status["conditions"]
    assert valid["status"] == "False"
    assert all(words in valid["message"] for words in ("above its limit", "gone does not", "cluster has 8"))
    assert "False" in await cluster.kubectl("get", "team", "a")
    shown = await kubeflux("teams", "--kubeconfig", cluster.kubeconfig)
    assert [b.GPU, "2", "-", "3", "1"] in [line.split() for line in shown.out.splitlines()]

    await cluster.patch(kinds.TEAM, "a", {"spec": {"parent": None, "quota": None}})
    await cluster.remove("old", "large")
    status = await status_when(lambda status: not status["waitingGangs"] and b.GPU not in status["used"])
    assert "borrowed" not in status and status["conditions"][0]["status"] == "True"
