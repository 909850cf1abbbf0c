"""A kind is one file and one line in the registry, and every part learns of it."""

import asyncio
import json
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

from kubeflux.answers.dry_run import DryRun
from kubeflux.answers.snapshot import Snapshot, load_snapshot, take_snapshot
from kubeflux.answers.whatif import what_if
from kubeflux.config import Config
from kubeflux.controllers.dispatch import marks
from kubeflux.controllers.dispatch.adapters import adapters_for
from kubeflux.controllers.dispatch.offers import Offers
from kubeflux.lab import builders as b
from kubeflux.workloads import job, registry
from kuberuntime import kinds
from kuberuntime.errors import NotFound
from sidecar.api.annotations import ANSWER, HOLD
from tests.support.sim.scenarios import scenario

NODES = [b.node(f"{rack}{index}", gpus=8, rack=rack) for rack in "ab" for index in range(2)]


@pytest.fixture(autouse=True)
def made_up(monkeypatch):
    monkeypatch.setattr(kinds, "_SCHEME", dict(kinds._SCHEME))
    kind = runpy.run_path(Path(__file__).with_name("made_up.py"))["KIND"]
    registry.KINDS.insert(registry.KINDS.index(job.KIND), kind)
    yield
    registry.KINDS.remove(kind)


def voyage(optional=0, annotations=None, **crews):
    template = b.job("t", gpus=8)["spec"]["template"]
    crews = [{"name": name, "replicas": count, "template": template} for name, count in crews.items()]
    crews[-1]["optional"] = optional
    return b.manifest("example.com/v1", "Voyage", "v", "default", None, annotations, spec={"crews": crews})


def owned(manifest, owner):
    name = owner["metadata"]["name"]
    reference = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name, "uid": name}
    return manifest | {
        "metadata": manifest["metadata"] | {"ownerReferences": [reference | {"controller": True}]}
    }


def crew(name, seats, of):
    """A Job with no pods of its own making, and these."""
    between = owned(b.job(name, 0, spec={"completions": 9}), of)
    marked = [
        {"labels": {"example.com/crew": name}, "annotations": {"example.com/seat": str(n)}} for n in seats
    ]
    return [between, *(owned(b.pod(f"{name}-{n}", gpus=8, **each), between) for n, each in enumerate(marked))]


def create(sim, *manifests):
    """With the uids that their owner references give."""
    for each in manifests:
        named = each | {"metadata": each["metadata"] | {"uid": each["metadata"]["name"]}}
        sim.server.put(kinds.lookup(each["apiVersion"], each["kind"]), b.typed(named))


@scenario()
async def test_the_scheduler_waits_for_every_role_but_not_for_late_or_optional_pods(sim):
    top = voyage(scribe=1, captain=1, rowers=3, optional=2)
    create(sim, *NODES, top, *crew("rowers", range(3), top))
    await sim.settle()
    assert sim.placed() == {}
    assert "captain of Voyage default/v needs 1 pod, and has 0 ready" in sim.why("rowers-0")
    sim.remove("rowers-1", "rowers-2")
    create(sim, *crew("captain", [0], top))
    await sim.settle()
    assert sim.placed().keys() == {"captain-0", "rowers-0"}


@scenario()
async def test_the_scheduler_follows_its_ranks_and_annotations_though_it_comes_after_its_pods(sim):
    top = voyage(rowers=4, annotations={"kubeflux.io/slice-topology": f"{b.RACK}=2"})
    create(sim, *NODES, *crew("rowers", [0, 2, 1, 3], top))
    await sim.settle(0.5)
    assert sim.placed() == {}
    create(sim, top)
    await sim.settle(0.5)
    assert "".join(node[0] for _, node in sorted(sim.placed().items())) in ("abab", "baba")


@pytest.mark.parametrize(("rowers", "fits"), [(3, True), (4, False)])
async def test_whatif_makes_its_pods(rowers, fits):
    cluster = Snapshot(1e9, Config(), [(kinds.NODE, b.typed(node)) for node in NODES])
    (gang,) = (await what_if(cluster, [("v.yaml", [voyage(captain=1, rowers=rowers)])])).gangs
    assert (gang.gang, gang.pods, bool(gang.start)) == ("Voyage default/v", 1 + rowers, fits)


async def test_whatif_names_the_template_that_is_wrong():
    wrong = voyage(captain=1, rowers=1)
    wrong["spec"]["crews"][1]["template"] = {}
    with pytest.raises(ValueError, match=r"v.yaml: Voyage v: spec.crews\[1\].template.spec.containers"):
        await what_if(Snapshot(1e9, Config(), []), [("v.yaml", [wrong])])


async def test_a_snapshot_keeps_it_and_explain_finds_it(tmp_path):
    top = voyage(rowers=5, annotations={"example.com/flag": "kept", "example.com/secret": "dropped"})
    objects = [*NODES, top, *crew("rowers", range(5), top)]

    async def listed(kind, labels=None):
        return [b.typed(each) for each in objects if kinds.lookup(each["apiVersion"], each["kind"]) is kind]

    async def absent(kind, key):
        raise NotFound(404)

    client = SimpleNamespace(list=listed, get=absent, credentials=SimpleNamespace(namespace="default"))
    (path := tmp_path / "s.json").write_bytes((await take_snapshot(client, Config())).dump())
    kept = {
        key
        for each in json.loads(path.read_text())["items"]
        for key in each["metadata"].get("annotations", ())
    }
    assert kept == {"example.com/flag", "example.com/seat"}
    found = load_snapshot(path, None)
    said = await DryRun(found.cache(), found.config, found.taken).explain("default", "voyage/v")
    assert (said.gang, said.waiting.pods) == ("Voyage default/v", 5)


def offered(**crews):
    (adapter,), original = adapters_for(["Voyage"]), json.loads(json.dumps(voyage(**crews)))
    original["spec"]["runPolicy"] = {"managedBy": marks.MANAGED_BY}
    return adapter, marks.offer(adapter, original, marks.State("u"), "hub", "kubeflux")


def test_dispatch_copies_it_suspended_and_knows_its_end():
    adapter, copy = offered(captain=1, rowers=2)
    assert copy["spec"]["runPolicy"] == {"suspend": True}
    assert [each["template"]["metadata"]["labels"][HOLD] for each in copy["spec"]["crews"]] == ["u-1"] * 2
    assert not adapter.is_finished(copy)
    assert adapter.is_finished({"status": {"conditions": [{"type": "Landed", "status": "True"}]}})


@pytest.mark.parametrize(("rowers", "answer"), [(3, marks.HELD), (4, "room for 4 of 5 pods")])
@scenario()
async def test_a_worker_holds_room_for_all_its_pod_sets(sim, rowers, answer):
    async def patch(kind, key, change):
        answers.append(change["metadata"]["annotations"][ANSWER])

    answers, (adapter, copy) = [], offered(captain=1, rowers=rowers)
    sim.server.create(NODES)
    sim.kill("shim")
    sim.start_shim()
    offers = Offers(SimpleNamespace(patch=patch), sim.cache, sim.shim.holds, sim.shim.session).controller
    sim.shim.scheduler.on_session(offers.on_session)
    running = asyncio.create_task(offers.run())
    sim.cache.put(copy | {"metadata": copy["metadata"] | {"uid": "c", "resourceVersion": "1"}}, adapter.kind)
    await sim.settle()
    running.cancel()
    assert answer in answers[0]
