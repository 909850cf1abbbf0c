"""Where teams stand: their status, their metrics, and `kubeflux teams` on a snapshot."""

import asyncio
import json

from prometheus_client import REGISTRY
from typer.testing import CliRunner

from kubeflux.answers.snapshot import Snapshot
from kubeflux.cli.app import app
from kubeflux.config import Config
from kubeflux.controllers.team_status import TeamStatusWriter
from kubeflux.lab import builders as b
from kubeflux.sim.clock import now
from kuberuntime import kinds
from tests.support.manifests import running
from tests.support.sim.scenarios import scenario

DEVICES = "gpu.example.com.deviceclass.resource.k8s.io/devices"


def keep_status(sim):
    writer = TeamStatusWriter(sim.api, sim.cache, sim.shim.backlog, sim.shim.read_model.teams, now)
    return writer, asyncio.create_task(writer.run())


def reason(sim, name):
    return [each.reason for each in sim.server.get(kinds.TEAM, name).status.conditions]


def ask(tmp_path, manifests, *arguments):
    objects = [(kinds.lookup(each["apiVersion"], each["kind"]), b.typed(each)) for each in manifests]
    (tmp_path / "s.json").write_bytes(Snapshot(2e9, Config(), objects).dump())
    done = CliRunner().invoke(
        app, [*arguments, "--snapshot", str(tmp_path / "s.json")], catch_exceptions=False
    )
    return done.stdout


@scenario()
async def test_conditions_clear_and_a_quiet_cluster_gets_no_writes(sim):
    _, task = keep_status(sim)
    sim.server.create(b.team("a", parent="b"), b.team("b", parent="a"))
    sim.server.create(b.node("n0", gpus=8), b.team("c", quota={b.GPU: 12, DEVICES: 4}))
    await sim.settle(5)
    assert [reason(sim, name) for name in "abc"] == [["Cycle"], ["Cycle"], ["QuotasAboveCluster"]]
    sim.server.remove(kinds.TEAM, "b")
    sim.server.create(b.node("n1", gpus=8))
    sim.kill("sidecar")
    await sim.settle(5)
    sim.start_sidecar()
    await sim.settle(5)
    assert [reason(sim, name) for name in "ac"] == [["MissingParent"], ["NoMistake"]]
    before = sim.server.list(kinds.TEAM)
    await sim.settle(60)
    assert sim.server.list(kinds.TEAM) == before
    task.cancel()


@scenario()
async def test_writes_are_rationed_and_every_team_has_its_turn(sim):
    _, task = keep_status(sim)
    names = [f"t{number}" for number in range(100)]
    sim.server.create(map(b.team, names))
    await sim.settle(3)
    assert sum(bool(reason(sim, name)) for name in names) == 40
    await sim.settle(4)
    assert all(reason(sim, name) for name in names)
    task.cancel()


@scenario()
async def test_the_series_of_a_team_go_with_it(sim):
    def sample(metric):
        writer.measure()
        return REGISTRY.get_sample_value(f"kubeflux_team_{metric}", {"team": "a", "resource": "cpu"})

    writer, task = keep_status(sim)
    sim.server.create(b.node("n0"), b.team("a", quota={"cpu": "500m"}), b.pod("p", cpu=2))
    await sim.settle(5)
    assert [sample(each) for each in ("quota", "limit", "used", "borrowed")] == [0.5, None, 2, 1.5]
    sim.server.remove(kinds.TEAM, "a")
    await sim.settle(5)
    assert sample("used") is None
    task.cancel()


def test_the_tree_sums_upwards_and_a_gang_that_would_start_still_waits(tmp_path):
    manifests = [
        b.node("n0", gpus=8),
        b.team("research", namespaces=[], quota={b.GPU: 4}),
        b.team("vision", parent="research", quota={b.GPU: 2}, limit={b.GPU: 6}, weight=2),
        b.team("s\x1b[2J", namespaces=[], parent="gone"),
        running("old", "n0", gpus=3),
        b.pod("new", gpus=1),
    ]
    assert ask(tmp_path, manifests, "teams").splitlines() == [
        "TEAM      WEIGHT  RESOURCE        QUOTA  LIMIT  USED  BORROWED  WAITING",
        "research  1       nvidia.com/gpu  4      -      3     -         1 (1 pod)",
        "  vision  2       nvidia.com/gpu  2      6      3     1         1 (1 pod)",
        r"s\x1b[2J  1       -               -      -      -     -         -",
        "",
        "Mistakes:",
        r"  s\x1b[2J: its parent gone does not exist, so it stands at the top.",
    ]
    assert json.loads(ask(tmp_path, manifests, "teams", "-o", "json"))["teams"][1]["borrowed"] == {b.GPU: "1"}
    assert "vision" in ask(tmp_path, manifests, "queue").splitlines()[1]
    assert json.loads(ask(tmp_path, manifests, "queue", "-o", "json"))["waiting"][0]["team"] == "vision"


def test_with_no_team_it_says_so_and_the_queue_has_no_such_column(tmp_path):
    manifests = [b.node("n0"), b.pod("new")]
    assert ask(tmp_path, manifests, "teams") == "The snapshot has no Team.\n"
    assert "TEAM" not in ask(tmp_path, manifests, "queue")
