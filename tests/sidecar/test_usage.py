"""The ledger of usage, its meter, and its ConfigMap."""

import asyncio
import csv
import json
import time
from types import SimpleNamespace

import msgspec
import pytest

from kubeflux.answers.usage import usage_csv, usage_lines
from kubeflux.lab import builders as b
from kuberuntime import kinds
from kuberuntime.cache import StaticCache
from kuberuntime.objects.meta import format_time
from sidecar.api import wire
from sidecar.api.settings import Settings
from sidecar.api.usage import FILE, HOUR, OTHERS, Account, Used, gpu_hours_over_time, read_usage, used_between
from sidecar.engine import Engine
from sidecar.policy.usage import UsageLedger
from sidecar.rpc.usage_keeper import UsageKeeper
from tests.support.commands import kubeflux
from tests.support.manifests import allocated, running, using
from tests.support.sim.scenarios import scenario

DAY, A = 24 * HOUR, Account("a", "default")


def ledger_at(now):
    return UsageLedger(DAY, now, lambda used, _: used)


def gpu_hours(stored, start=0):
    return {(row.team, row.namespace): row.gpu_hours for row in used_between(stored, start, stored.through)}


def test_use_falls_in_its_hours_and_its_memory_halves():
    ledger = ledger_at(0)
    ledger.note(A, {b.GPU: 2, "cpu": 500, "memory": 2**30}, 1, 0.5 * HOUR)
    ledger.note(A, {b.GPU: 2, "cpu": 500, "memory": 2**30}, -1, 2.5 * HOUR)
    ledger.advance(3 * HOUR)
    assert used_between(ledger.stored(), 0, DAY) == [Used("a", "default", 4, 1, 2)]
    assert gpu_hours_over_time(ledger.stored(), [0, HOUR, 2 * HOUR, DAY]) == {"a": [1, 2, 1]}
    before = ledger.past["a"][b.GPU]
    ledger.advance(3 * HOUR + DAY)
    assert ledger.past["a"][b.GPU] == pytest.approx(before / 2)


def test_a_ledger_that_is_read_late_is_joined_to_what_was_counted_since():
    earlier, later = ledger_at(0), ledger_at(HOUR)
    for ledger, until in (earlier, 2 * HOUR), (later, 5 * HOUR):
        ledger.note(A, {b.GPU: 1}, 1, 0)
        ledger.advance(until)
    for _ in range(2):
        later.adopt(earlier.stored())
        assert gpu_hours(later.stored()) == {A: 5}


def test_a_full_ledger_fits_a_config_map_and_loses_no_hour():
    ledger = ledger_at(0)
    for number in range(2000):
        ledger.note(
            Account(f"team-{number % 500:020}", f"{number:063}"),
            {b.GPU: 800, "cpu": 10**7, "memory": 2**46},
            1,
            0,
        )
    for day in range(1, 13):
        ledger._count(
            {each: {n: x * 30 * DAY for n, x in its.items()} for each, its in ledger._running.items()},
            day * 30 * DAY,
        )
    stored = ledger.stored()
    assert len(msgspec.json.encode(stored)) < 2**20 - 210_000
    assert sum(gpu_hours(stored).values()) == pytest.approx(2000 * 800 * 360 * 24)
    assert len(stored.accounts) <= 1500 and OTHERS in dict(stored.accounts).values()


@pytest.mark.parametrize(
    "wrong", [{"version": 2}, {"running": {"3": [1, 1, 1]}}, {"buckets": [[5, 5, {}]]}, {"through": -1}]
)
def test_damage_is_named(wrong):
    sound = {"version": 1, "through": 9, "accounts": [], "buckets": [], "running": {}, "past": {}}
    with pytest.raises(ValueError, match=f"ConfigMap x/y: {FILE}"):
        read_usage({"metadata": {"namespace": "x", "name": "y"}, "data": {FILE: json.dumps(sound | wrong)}})


def test_names_stay_text():
    rows = [Used("=1+1", "a,\x1b[2J", 1, 2, 3)]
    assert list(csv.reader(usage_csv(rows).splitlines()))[1][:2] == ["'=1+1", "a,\\x1b[2J"]
    assert "\x1b" not in "".join(usage_lines(rows))


@scenario()
async def test_every_schedulers_pods_count_and_a_shared_claim_once(sim):
    sim.server.create(
        b.team("a"), b.node("n0", gpus=8), b.device_class(), b.resource_slice("n0"), allocated("c", "n0")
    )
    await sim.settle()
    sim.server.create(running(name, "n0", gpus=0, **using("c")) for name in ("one", "two"))
    sim.server.create(running("alien", "n0", gpus=3, namespace="other"))
    await sim.settle(HOUR)
    sim.remove("one")
    await sim.settle(HOUR)
    sim.remove("two")
    await sim.settle(HOUR)
    engine = sim.allocator.engine
    engine.meter.ledger.advance(engine.context.clock())
    assert gpu_hours(engine.meter.ledger.stored()) == pytest.approx({A: 2, ("", "other"): 9}, rel=0.001)


async def test_usage_outlives_its_process_and_its_damage(cluster, tmp_path, monkeypatch):
    api, key, began, errors = cluster.client, "default/meter-usage", int(time.time() - 4 * HOUR), []
    monkeypatch.setattr(
        "sidecar.rpc.stored_file.log", SimpleNamespace(warning=lambda _, error, **__: errors.append(error))
    )

    def pod(name, **status):
        return b.typed(running(name, "n0", gpus=1) | {"status": {"startTime": format_time(began), **status}})

    def sidecar(hour, *pods):
        cache = StaticCache([b.typed(b.team("a")), b.typed(b.node("n0", gpus=8)), *pods])
        engine = Engine(cache, Settings(), lambda: clock.now)
        keeper, clock.now = UsageKeeper(api, engine, asyncio.Event()), began + hour * HOUR
        engine.open(wire.Open("shim", version=wire.VERSION, history="default/meter-history"))
        return engine, keeper

    async def finished(*_, **__):
        ended = {"type": "Ready", "status": "False", "lastTransitionTime": format_time(began + 2 * HOUR)}
        return [pod("short", phase="Succeeded", conditions=[ended])]

    clock = SimpleNamespace(now=began)
    await api.create(
        kinds.CONFIG_MAP, {"metadata": {"namespace": "default", "name": "meter-usage"}, "data": {FILE: "{"}}
    )
    try:
        await sidecar(1, pod("long"), pod("short"))[1].flush()
        monkeypatch.setattr(api, "list", finished)
        successor, keeper = sidecar(4, pod("long"))
        await keeper.flush()
        found = await api.get(kinds.CONFIG_MAP, key)
        (config := tmp_path / "config.yaml").write_text("leaderElection: {namespace: default, name: meter}")
        done = await kubeflux("usage", "--kubeconfig", cluster.kubeconfig, "--config", config, "-o", "json")
    finally:
        await api.delete(kinds.CONFIG_MAP, key)
    assert len(errors) == 1 and key in errors[0] and found["data"]["damaged.json"] == "{"
    assert gpu_hours(read_usage(found)) == pytest.approx({A: 4 + 2}, rel=0.001)
    assert successor.meter.ledger.past["a"][b.GPU] == pytest.approx(6 * HOUR, rel=0.02)
    assert [round(row["gpu_hours"]) for row in json.loads(done.out)["usage"]] == [6]


def test_forgiving_keeps_the_distance_between_teams_that_take_turns():
    ledger = ledger_at(0)
    ledger.past = {team: {b.GPU: x} for team, x in {"a": 100, "b": 190, "new": 5, "zero": 70}.items()}
    ledger.forgive({"a": 1, "b": 2, "new": 1, "idle": 1, "zero": 0}, {b.GPU: 20})
    assert {team: its[b.GPU] for team, its in ledger.past.items()} == {"a": 15, "b": 20, "new": 0, "zero": 20}
