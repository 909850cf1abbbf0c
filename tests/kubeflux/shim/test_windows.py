"""NodeReservations."""

import pytest

from kubeflux.answers.snapshot import Snapshot, load_snapshot
from kubeflux.answers.whatif import what_if
from kubeflux.config import Config
from kubeflux.lab import builders as b
from kubeflux.sim.clock import now
from kuberuntime import kinds
from kuberuntime.objects.meta import format_time
from tests.support.manifests import lasting, running
from tests.support.sim.scenarios import scenario

HOUR, DAY = 3600, 86400
RACK_A = {b.RACK: "a"}


def window(start=HOUR, end=2 * HOUR, name="repairs", **spec):
    return b.node_reservation(name, now() + start, now() + end, RACK_A, **spec)


def node(name="n0", rack="a"):
    return b.node(name, gpus=8, rack=rack)


def pod(name, runtime=None, **shape):
    return b.pod(name, annotations=lasting(runtime) if runtime else {}, **shape)


@scenario()
async def test_only_what_ends_in_time_starts_and_the_rest_starts_at_the_end(sim):
    sim.server.create(node(), window(), pod("long", "90m"), pod("short", "10m"), pod("open"))
    await sim.settle()
    assert list(sim.placed()) == ["short"]
    assert "NodeReservation repairs" in sim.why("long")
    assert "states no run time" in sim.why("open")
    assert sim.estimate("long") == pytest.approx(2 * HOUR, abs=5)
    await sim.settle(2 * HOUR - 5)
    assert "long" not in sim.placed()
    await sim.settle(4)
    assert sim.placed().keys() == {"long", "open", "short"}


@scenario()
async def test_beyond_the_horizon_only_a_stated_time_keeps_a_gang_off(sim):
    sim.server.create(node(), window(2 * DAY, 3 * DAY))
    sim.server.create(pod("long", "72h"), pod("open"), pod("service", restartPolicy="Always"))
    await sim.settle()
    assert sim.placed().keys() == {"open", "service"}


@scenario()
async def test_an_owner_may_start_unless_another_window_is_in_the_way(sim):
    sim.server.create(node(), window(-60, namespaces=["ours"]), window(HOUR, 3 * HOUR, "second"))
    sim.server.create(pod("own", "10m", namespace="ours"), pod("ownlong", "2h", namespace="ours"))
    sim.server.create(pod("other", "10m"))
    await sim.settle()
    assert list(sim.placed()) == ["own"]
    assert sim.estimate("other") == pytest.approx(3 * HOUR, abs=5)


@scenario()
async def test_no_priority_passes_and_only_a_gang_that_ends_in_time_preempts(sim):
    sim.server.create(node(), window(), running("old", "n0", "30m"), pod("long", "2h", gpus=8, priority=9))
    await sim.settle()
    assert sim.evicted() == []
    assert "NodeReservation repairs" in sim.why("long")
    assert sim.estimate("long") == pytest.approx(2 * HOUR, abs=5)
    sim.server.create(pod("short", "10m", gpus=8, priority=9))
    await sim.settle()
    assert sim.evicted() == ["old"]


@scenario()
async def test_a_gang_that_would_start_too_late_is_told_the_end(sim):
    sim.server.create(node(), window(), running("old", "n0", "30m"), pod("late", "45m", gpus=8))
    sim.server.create(pod("prompt", "15m", gpus=8))
    await sim.settle()
    assert [sim.estimate("late"), sim.estimate("prompt")] == pytest.approx([2 * HOUR, HOUR / 2], abs=5)


@pytest.mark.parametrize("change", ["deleted", "moved", "relabelled", "added"])
@scenario()
async def test_changes_count_at_once_and_after_a_restart(sim, change):
    sim.server.create(node(), window(), pod("long", "2h"))
    await sim.settle()
    sim.kill("sidecar")
    sim.start_sidecar()
    sim.server.create(node("n1"))
    await sim.settle(10)
    assert not sim.placed()
    if change == "deleted":
        sim.server.remove(kinds.NODE_RESERVATION, "repairs")
    elif change == "moved":
        sim.server.put(kinds.NODE_RESERVATION, b.typed(window(3 * HOUR, 4 * HOUR)))
    elif change == "relabelled":
        sim.server.put(kinds.NODE, b.typed(node(rack="b")))
    else:
        sim.server.create(node("n2", rack="b"))
    await sim.settle()
    assert list(sim.placed()) == ["long"]


@scenario()
async def test_a_window_may_last_to_the_end_of_the_calendar(sim):
    endless = window()
    endless["spec"]["end"] = "9999-12-31T23:59:59Z"
    sim.server.create(node(), endless, pod("first", "2h", gpus=8), pod("second", "2h", gpus=8))
    await sim.settle()
    assert all("NodeReservation repairs" in sim.why(name) for name in ("first", "second"))


@scenario()
async def test_a_window_on_other_nodes_is_not_blamed(sim):
    sim.server.create(node(), node("n1", "b"), window(), running("old", "n1", "1h"))
    sim.server.create(pod("p", "2h", gpus=8, nodeSelector={b.RACK: "b"}))
    await sim.settle()
    assert "NodeReservation" not in sim.why("p")


async def test_whatif_shows_whom_a_window_delays_and_a_snapshot_keeps_it(tmp_path):
    at = 2e9
    old = running("old", "n0", "1h") | {"status": {"phase": "Running", "startTime": format_time(at)}}
    objects = [
        (kinds.lookup("v1", each["kind"]), b.typed(each)) for each in (node(), old, pod("p", "2h", gpus=8))
    ]
    every_node = b.node_reservation("repairs", at + 2 * HOUR, at + 5 * HOUR)
    answer = await what_if(Snapshot(at, Config(), objects), [("w.yaml", [every_node])])
    assert [(each.gang, each.after) for each in answer.delayed] == [
        ("Pod default/p", format_time(at + 5 * HOUR))
    ]
    assert answer.notes == ["NodeReservation repairs takes 1 node."]
    kept = [(kinds.NODE_RESERVATION, b.typed(every_node))]
    (tmp_path / "s.json").write_bytes(Snapshot(at, Config(), kept).dump())
    assert load_snapshot(tmp_path / "s.json", None).objects == kept


@pytest.mark.parametrize(
    ("wrong", "naming"),
    [({"end": "2001-01-01T00:00:00Z"}, "end must be after"), ({"start": "noon"}, "start: 'noon'")],
)
async def test_whatif_names_what_is_wrong_with_a_window(wrong, naming):
    manifest = b.node_reservation("repairs", 2e9, 3e9)
    manifest["spec"] |= wrong
    with pytest.raises(ValueError, match=f"w.yaml.*{naming}"):
        await what_if(Snapshot(1e9, Config(), []), [("w.yaml", [manifest])])


@scenario()
async def test_a_gang_that_waits_out_a_window_leaves_the_reservation_to_the_next(sim):
    sim.server.create(node(), window(), pod("old", "20m", gpus=4))
    for each in pod("long", "90m", gpus=8), pod("wide", "10m", gpus=8), pod("narrow", "40m", gpus=4):
        await sim.settle()
        sim.server.create(each)
    await sim.settle()
    assert list(sim.placed()) == ["old"]
    assert "room is reserved" in sim.why("long") and "room is reserved" in sim.why("wide")
