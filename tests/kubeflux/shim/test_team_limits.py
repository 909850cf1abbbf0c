"""Who belongs to a Team, and its limit."""

import asyncio
import random
from collections import Counter

import pytest

from kubeflux.answers.dry_run import DryRun
from kubeflux.answers.printing import whatif_lines
from kubeflux.answers.snapshot import Snapshot, load_snapshot
from kubeflux.answers.whatif import what_if
from kubeflux.config import Config
from kubeflux.lab import builders as b
from kubeflux.sim.clock import simulate
from kubeflux.sim.cluster import SimCluster
from kubeflux.sim.controllers import JobController
from kuberuntime import kinds
from kuberuntime.objects.meta import find_condition, format_time
from kuberuntime.pod_resources import pod_requests
from sidecar.api.teams import DEVICES
from sidecar.api.topology import Topology
from tests.support.manifests import lasting, running
from tests.support.sim.scenarios import scenario

HOUR = 3600


def limited(gpus, name="a", **spec):
    return b.team(name, limit={b.GPU: gpus}, **spec)


def pod(name, gpus, runtime=None, team=None, **shape):
    labels = {b.TEAM: team} if team else {}
    return b.pod(name, gpus=gpus, annotations=lasting(runtime) if runtime else {}, labels=labels, **shape)


def user(name, claim, **shape):
    return b.pod(name, resourceClaims=[{"name": "g", "resourceClaimName": claim}], **shape)


def reason(sim, name):
    return find_condition(sim.server.pod(name).status.conditions, "PodScheduled").reason


async def in_turn(sim, *steps):
    for each in steps:
        sim.server.create(*each if isinstance(each, list) else [each])
        await sim.settle()


@scenario()
async def test_a_pod_waits_for_its_limit_and_keeps_no_node_from_other_teams(sim):
    cluster = [b.node("n0", gpus=8), limited(6), b.team("b")]
    await in_turn(sim, cluster, pod("old", 2, "1h"), pod("next", 6), pod("huge", 7))
    assert reason(sim, "next") == reason(sim, "huge") == "QuotaExceeded"
    assert f"needs 6 {b.GPU}, and Team a uses 2 of its limit of 6" in sim.why("next")
    assert "after Pod default/old" in sim.why("next")
    assert sim.estimate("next") == pytest.approx(HOUR, abs=10)
    assert "can never start" in sim.why("huge")
    await in_turn(sim, pod("other", 6, team="b"))
    assert sim.placed().keys() == {"old", "other"}


@scenario()
async def test_a_small_gang_borrows_the_limit_only_if_it_ends_in_time(sim):
    await in_turn(sim, [b.nodes(2, gpus=8), limited(4)], pod("old", 2, "1h"), pod("big", 4, "1h"))
    await in_turn(sim, pod("long", 1, "2h"), pod("short", 1, "10m"))
    assert sim.placed().keys() == {"old", "short"}
    assert reason(sim, "long") == "QuotaExceeded"
    assert sim.estimate("long") == pytest.approx(2 * HOUR, abs=15)
    sim.remove("old", "short")
    await sim.settle()
    assert sim.placed().keys() == {"big"}


@scenario()
async def test_a_gang_that_has_waited_long_drains_its_team_and_no_other(sim):
    await in_turn(sim, [b.node("n0", gpus=8), limited(4), b.team("b")], pod("old", 2), pod("big", 4))
    await sim.settle(6 * HOUR)
    await in_turn(sim, pod("mate", 1), pod("other", 6, team="b"))
    assert sim.placed().keys() == {"old", "other"}


@scenario()
async def test_a_parents_limit_caps_extras_across_a_restart_and_an_edit_wakes_them(sim):
    tree = [limited(5, "top", namespaces=[]), b.team("a", parent="top"), b.team("b", parent="top")]
    foreign = running("foreign", "n0", "1h", gpus=1)
    group, *members = b.gang("g", 6, minimum=2, gpus=1)
    group["metadata"]["labels"] = {b.TEAM: "b"}
    await in_turn(sim, [b.nodes(2, gpus=8), tree, foreign], [group, members])
    assert len(sim.placed("g")) == 4
    sim.kill("sidecar")
    sim.start_sidecar()
    await sim.settle(10)
    assert len(sim.placed("g")) == 4
    sim.server.patch(kinds.TEAM, "b", {"spec": {"limit": {b.GPU: 1}}})
    sim.server.patch(kinds.TEAM, "top", {"spec": {"limit": {b.GPU: 16}}})
    await sim.settle(12)
    assert "Team b uses 4 of its limit of 1" in sim.why("g-5")
    sim.server.patch(kinds.TEAM, "b", {"spec": {"limit": {b.GPU: 5}}})
    await sim.settle()
    assert (len(sim.placed("g")), sim.evicted()) == (5, [])


@scenario()
async def test_a_preemptor_takes_from_its_own_team_on_another_node_and_waits_for_the_end(sim):
    await in_turn(sim, [b.nodes(3, gpus=2), limited(3), b.team("b")], pod("other", 2, team="b"))
    await in_turn(sim, pod("old", 2, nodeSelector={b.HOST: "n1"}))
    await in_turn(sim, pod("urgent", 2, priority=9, nodeSelector={b.HOST: "n2"}), pod("small", 1))
    assert sim.evicted() == ["old"]
    assert not sim.placed("urgent") and not sim.placed("small")
    sim.remove("old")
    await sim.settle()
    assert sim.placed().keys() == {"other", "urgent", "small"}


@scenario()
async def test_devices_count_by_class_and_a_shared_claim_once(sim):
    claims = [b.resource_claim(name, b.device_request(count=2)) for name in ("shared", "own", "more")]
    cluster = [
        b.node("n0"),
        b.device_class(),
        b.resource_slice("n0"),
        b.team("a", limit={"gpu" + DEVICES: 4}),
    ]
    await in_turn(sim, [cluster, claims], user("p0", "shared"), user("p1", "own"), user("p2", "shared"))
    await in_turn(sim, user("p3", "more"))
    assert sim.placed().keys() == {"p0", "p1", "p2"}
    assert "uses 4 of its limit of 4" in sim.why("p3")


@scenario()
async def test_a_preemptors_extras_are_charged_for_their_devices_too(sim):
    claims = [b.resource_claim(name, b.device_request(count=2)) for name in ("old", "g0", "g1", "g2")]
    cluster = [
        b.node("n0"),
        b.device_class(),
        b.resource_slice("n0"),
        b.team("a", limit={"gpu" + DEVICES: 3}),
    ]
    members = [user(f"g{rank}", f"g{rank}", group="g", priority=9) for rank in range(3)]
    await in_turn(sim, [cluster, claims], user("old", "old"), [b.pod_group("g", 1), members])
    assert (sim.evicted(), sim.placed("g")) == (["old"], {})
    sim.remove("old")
    await sim.settle(90)
    assert len(sim.placed("g")) == 1


@scenario()
async def test_the_label_on_a_job_chooses_and_a_deleted_team_frees_its_work(sim):
    JobController(sim.server)
    job = b.job("j", 2, gpus=1)
    job["metadata"]["labels"] = {b.TEAM: "b"}
    await in_turn(sim, [b.node("n0", gpus=8), limited(0), limited(2, "b"), job], pod("p", 1))
    assert len(sim.placed("j")) == len(sim.placed()) == 2
    sim.server.remove(kinds.TEAM, "a")
    await sim.settle(12)
    assert "Team b uses 2 of its limit of 2" in sim.why("p")
    sim.server.remove(kinds.TEAM, "b")
    await sim.settle()
    assert (len(sim.placed()), sim.evicted()) == (3, [])


@scenario()
async def test_the_far_end_of_a_queue_is_told_by_the_limit(sim):
    await in_turn(sim, [b.nodes(8, gpus=8), limited(2)], [pod(f"p{i:02}", 1, "1h") for i in range(80)])
    await sim.settle(20)
    assert sim.estimate("p79") == pytest.approx(39 * HOUR, rel=0.02)


@scenario()
async def test_naming_a_team_only_chooses_among_those_that_admit_the_namespace(sim):
    teams = [limited(0), b.team("b"), b.team("rich", namespaces=["finance"])]
    queued = [b.pod(name, gpus=1, labels={"kai.scheduler/queue": name}) for name in ("b", "default-queue")]
    await in_turn(sim, [b.node("n0", gpus=8), teams], [queued, pod("thief", 1, team="rich")])
    assert list(sim.placed()) == ["b"]
    assert reason(sim, "default-queue") == "QuotaExceeded"
    assert reason(sim, "thief") == "SchedulerError"
    assert "Team rich does not admit the namespace default" in sim.why("thief")


@pytest.mark.parametrize("seed", range(6))
def test_no_limit_is_ever_passed_and_every_gang_starts(seed):
    """With extras, preemptors, victims that end late, and a sidecar that restarts."""
    limits, lines = {"top": 10, "a": 6, "b": 8}, {"a": ("a", "top"), "b": ("b", "top")}

    async def run():
        sim, rng, loop = SimCluster(), random.Random(seed), asyncio.get_running_loop()
        used, peaks, started = Counter(), Counter(), set()

        def end(name):
            if name in sim.placed(name):
                sim.remove(name)

        def on_change(kind, old, new):
            if kind is not kinds.POD:
                return
            for each, sign in (old, -1), (new, 1):
                for team in lines[each.metadata.labels[b.TEAM]] if each and each.spec.node_name else ():
                    used[team] += sign * pod_requests(each)[b.GPU]
                    peaks[team] = max(peaks[team], used[team])
            if old and new and new.spec.node_name and not old.spec.node_name:
                started.add(new.metadata.name.partition("-")[0])
                loop.call_later(300, end, new.metadata.name)
            elif new and new.metadata.deletion_timestamp:
                loop.call_later(rng.uniform(1, 20), end, new.metadata.name)

        sim.server.create(b.nodes(4, gpus=4), limited(limits["top"], "top", namespaces=[]))
        sim.server.create(limited(limits[name], name, parent="top") for name in lines)
        sim.server.controllers.append(on_change)
        sim.start()
        for number in range(12):
            shape = {"gpus": rng.choice([1, 2, 3]), "priority": rng.choice([0, 0, 5])}
            labels, minimum = {b.TEAM: rng.choice("ab")}, rng.randint(1, 2)
            size = minimum + rng.choice([0, 3])
            sim.server.create(
                b.gang(f"g{number}", size, minimum=minimum, asks=lasting("5m"), labels=labels, **shape)
            )
            await sim.settle(rng.uniform(0.01, 90))
            if number == 6:
                sim.kill("sidecar")
                sim.start_sidecar()
        await sim.settle(3 * HOUR)
        assert all(0 < peaks[team] <= limit for team, limit in limits.items()), peaks
        assert len(started) == 12

    simulate(run())


def snapshot(*manifests):
    objects = [(kinds.lookup(each["apiVersion"], each["kind"]), b.typed(each)) for each in manifests]
    return Snapshot(1_800_000_000.0, Config(), objects)


async def test_a_snapshot_keeps_teams_and_whatif_takes_a_changed_one(tmp_path):
    old = running("old", "n0", "1h", gpus=2)
    old["metadata"]["creationTimestamp"] = format_time(1_800_000_000.0)
    (tmp_path / "s.json").write_bytes(snapshot(b.node("n0", gpus=8), limited(3), old, pod("p", 2)).dump())
    kept = load_snapshot(tmp_path / "s.json", None)
    answer = await what_if(kept, [("t.yaml", [limited(4, quota={b.GPU: 9})])])
    assert [each.gang for each in answer.sooner] == ["Pod default/p"]
    assert answer.notes == [f"Team a: its quota of 9 {b.GPU} is above its limit, so it counts as 4."]


async def test_explain_says_how_much_more_limit_would_start_it_after_those_ahead():
    taken = snapshot(b.node("n0", gpus=8), limited(3), running("old", "n0", gpus=2), pod("p", 2), pod("q", 2))
    found = await DryRun(taken.cache(), Config(), taken.taken, Topology(), None).explain("default", "q")
    assert f"starts now with 3 more {b.GPU} of Team a's limit" in found.remedies


@pytest.mark.parametrize("claim_comes_late", [False, True])
@scenario()
async def test_devices_count_while_their_node_is_missing(sim, claim_comes_late):
    old, new = (b.resource_claim(name, b.device_request(count=2)) for name in ("old", "new"))
    cluster = [
        b.node("n0"),
        b.device_class(),
        b.resource_slice("n0"),
        b.team("a", limit={"gpu" + DEVICES: 3}),
    ]
    adrift = user("p0", "old", nodeName="missing")
    await in_turn(
        sim, [cluster, new], *((adrift, old) if claim_comes_late else (old, adrift)), user("p1", "new")
    )
    assert "uses 2 of its limit of 3" in sim.why("p1")
    sim.remove("p0")
    await sim.settle()
    assert "p1" in sim.placed()


async def test_whatif_names_the_victims_of_a_new_quota():
    loan = running("loan", "n0", gpus=8, labels={b.TEAM: "a"})
    taken = snapshot(b.node("n0", gpus=8), b.team("a"), b.team("b"), loan, pod("p", 4, team="b"))
    answer = await what_if(taken, [("t.yaml", [b.team("b", quota={b.GPU: 4})])])
    assert [(each.gang, each.victims) for each in answer.sooner] == [("Pod default/p", ["default/loan"])]
    assert "  for Pod default/p: default/loan" in whatif_lines(answer, taken.taken)


@pytest.mark.parametrize(
    ("team", "said"),
    [
        (b.team("a", qouta={}), "did you mean quota"),
        (b.team("a") | {"limit": {}}, "limit belongs under spec"),
    ],
)
async def test_whatif_refuses_a_mistyped_team(team, said):
    with pytest.raises(ValueError, match=f"t.yaml: Team a: .*{said}"):
        await what_if(snapshot(), [("t.yaml", [team])])
