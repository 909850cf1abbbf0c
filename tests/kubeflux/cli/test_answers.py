"""queue, explain, whatif and snapshot."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

from kubeflux.answers.dry_run import DryRun
from kubeflux.answers.snapshot import load_snapshot, take_snapshot
from kubeflux.answers.timeline import draw_timeline
from kubeflux.answers.whatif import what_if
from kubeflux.config import Config
from kubeflux.lab import builders as b
from kubeflux.shim.views import Waiting
from kubeflux.workloads.templates import pod_from_template
from kuberuntime import kinds
from kuberuntime.objects.core import PodTemplate
from kuberuntime.objects.meta import ObjectMeta, format_time
from kuberuntime.pod_resources import pod_requests
from kuberuntime.transport import Transport
from tests.support.commands import kubeflux
from tests.support.snapshots import NOW, running, snapshot

EXAMPLES = Path(__file__).parents[3] / "examples"


async def explain(cluster, namespace, name):
    return await DryRun(cluster.cache(), cluster.config, NOW).explain(namespace, name)


RACKS = [b.node(f"{rack}{i}", gpus=8, rack=rack) for rack in "ab" for i in range(2)]


async def test_far_back_in_the_queue_each_gang_still_gets_its_own_answer():
    pods = [b.pod(f"p{i:03}", gpus=8) for i in range(100)]
    pods += [b.pod("q-small", gpus=1), b.pod("r-huge", gpus=9), b.pod("s-late", gpus=8)]
    found = snapshot(
        b.node("n0", gpus=8), running("x", "n0", gpus=4, restartPolicy="Always", annotations={}), pods
    )
    rows = await DryRun(found.cache(), found.config, NOW).waiting()
    assert [row.position for row in rows] == list(range(1, 104))
    said = [row.message.partition("gpu (")[2] or row.message for row in rows[-4:]]
    assert said == [
        "8 a pod, at most 4 free)",
        "it fits now",
        "9 a pod, at most 3 free)",
        "8 a pod, at most 3 free)",
    ]


async def test_a_name_beyond_the_terminals_encoding_is_printed(tmp_path, monkeypatch):
    (tmp_path / "snapshot.json").write_bytes(snapshot(b.node("n0"), b.pod("café")).dump())
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert r"caf\xe9" in (await kubeflux("queue", "--snapshot", tmp_path / "snapshot.json")).out
    assert "café" in (await kubeflux("queue", "--snapshot", tmp_path / "snapshot.json", "-o", "json")).out


def test_the_timeline_keeps_odd_names_as_text_and_within_their_margin():
    rows = [Waiting(name, 1, "resources", "") for name in ("<b>&amp;", "\0" * 30)]
    drawn = ElementTree.fromstring(draw_timeline(rows, [], NOW))
    names = [each.text for each in drawn.iter() if each.get("font-family") == "monospace"]
    assert names == ["<b>&amp;", r"\x00" * 4 + r"\x0…" + r"\x00" * 5]


def test_a_templates_limits_stand_for_missing_requests():
    resources = {"limits": {"cpu": 4, "gpu": 2}, "requests": {"cpu": 1}}
    spec = {"containers": [{"resources": resources}], "resources": {"limits": {"cpu": 8, "memory": 64}}}
    pod = pod_from_template(PodTemplate(spec=kinds.POD.from_dict({"spec": spec}).spec), ObjectMeta("p"), ())
    assert pod_requests(pod) == {"cpu": 1000, "gpu": 2, "memory": 64, "pods": 1}


async def test_each_remedy_is_one_that_works():
    gang = b.gang("g", 2, gpus=8, asks={b.REQUIRED_TOPOLOGY: b.RACK})
    found = await explain(
        snapshot(RACKS, running("x", "a0"), running("y", "b0", "2h"), gang), "default", "g-1"
    )
    assert found.waiting.start == format_time(NOW + 3599)
    assert found.remedies == [
        "fits once Pod default/x ends",
        f"fits if {b.RACK} is only preferred",
        "fits with a minimum of 1 pod",
        "needs 1 more node like a0",
    ]


async def test_explain_counts_nodes_by_rule_and_finds_the_nearest_miss():
    tainted = b.node("t", gpus=8, taints=[{"key": "team", "effect": "NoSchedule"}])
    cluster = snapshot(
        b.nodes(2, gpus=8), tainted, running("x", "n0"), running("y", "n1", gpus=1), b.pod("p", gpus=8)
    )
    found = await explain(cluster, "default", "pod/p")
    assert [(each.nodes, each.cause) for each in found.removed] == [(2, "resources"), (1, "taint")]
    assert found.nearest_miss == "n1 lacks 1 nvidia.com/gpu"
    assert "fits if it tolerates the nodes' taints" in found.remedies
    with pytest.raises(ValueError, match="did you mean p"):
        await explain(cluster, "default", "pp")


async def test_whatif_names_victims_and_those_who_are_delayed():
    cluster = snapshot(
        b.nodes(2, gpus=8), running("x", "n0"), running("y", "n1", "2h", priority=200), b.pod("next", gpus=8)
    )
    urgent = b.job("urgent", gpus=8, priorityClassName="high", asks={b.EXPECTED_RUNTIME: "5h"})
    found = await what_if(
        cluster, [("file", [{"kind": "List", "items": [b.priority_class("high", 100), urgent]}])]
    )
    assert (found.gangs[0].placement, found.gangs[0].victims) == ({"urgent-0": "n0"}, ["default/x"])
    assert [(each.gang, each.after) for each in found.delayed] == [
        ("Pod default/next", format_time(NOW + 7199))
    ]
    assert [each.after for each in (await what_if(cluster, added=[("n0", 1)])).sooner] == [format_time(NOW)]
    assert (await what_if(cluster, drained=["n0"])).evicted == ["default/x"]


def test_a_snapshot_of_version_1_opens():
    found = load_snapshot(Path(__file__).with_name("snapshot-v1.json"), None)
    assert [(kind.kind, obj.metadata.name) for kind, obj in found.objects] == [("Node", "n0"), ("Pod", "p")]


async def test_a_snapshot_has_what_was_just_written(cluster, monkeypatch):
    """A list that names a version may be answered from a cache that lags, too seldom to wait for here."""
    asked, request = [], Transport.request

    def noting(transport, method, target, *arguments, **options):
        asked.append(target)
        return request(transport, method, target, *arguments, **options)

    monkeypatch.setattr(Transport, "request", noting)
    await cluster.create(b.pod("new"))
    taken = await take_snapshot(cluster.client, Config())
    assert [obj.metadata.name for kind, obj in taken.objects if kind is kinds.POD] == ["new"]
    assert asked and not [target for target in asked if "resourceVersion" in target]


async def test_the_commands_agree_live_and_offline_and_a_snapshot_keeps_no_secret(cluster, tmp_path):
    secretive = b.container(gpus=8, env=[{"name": "TOKEN", "value": "hunter2"}], command=["hunter2"])
    notes = {b.EXPECTED_RUNTIME: "1h", "example.com/note": "hunter2"}
    await cluster.create(RACKS, b.pod("x", nodeName="a0", containers=[secretive], annotations=notes))
    await cluster.gang("a-gang-with-a-very-long-name-that-does-not-fit-in-its-column", 4, gpus=8)
    live, offline = ["--kubeconfig", cluster.kubeconfig], ["--snapshot", tmp_path / "s.json"]
    await kubeflux("snapshot", tmp_path / "s.json", *live)
    assert "hunter2" not in (tmp_path / "s.json").read_text()
    listed = [json.loads((await kubeflux("queue", "-o", "json", *source)).out) for source in (live, offline)]
    assert listed[0] == listed[1] and listed[0]["waiting"][0]["behind"] == ["Pod default/x"]
    texts = [
        await kubeflux("queue", "--svg", tmp_path / "t.svg", *offline),
        await kubeflux("explain", "a-gang-with-a-very-long-name-that-does-not-fit-in-its-column", *offline),
        await kubeflux("whatif", "-f", EXAMPLES / "pi.yaml", *offline),
    ]
    assert max(len(line) for done in texts for line in done.out.splitlines()) <= 80
    assert "reserved" in "".join(ElementTree.parse(tmp_path / "t.svg").getroot().itertext())
    await kubeflux("whatif", "-f", EXAMPLES / "large.yaml", *offline, status=1)
    assert "not a snapshot" in (await kubeflux("queue", "--snapshot", EXAMPLES / "pi.yaml", status=2)).err


@pytest.mark.parametrize(
    ("ahead", "runtime", "nodes"),
    [
        pytest.param(1, "5m", "2 more nodes", id="it-would-take-the-room"),
        pytest.param(2, "9h", "3 more nodes", id="it-would-reserve-the-room"),
    ],
)
async def test_a_remedy_leaves_room_for_the_gang_ahead(ahead, runtime, nodes):
    cluster = snapshot(
        b.nodes(ahead, gpus=8),
        (running(f"x{i}", f"n{i}", f"{i + 1}h", priority=9) for i in range(ahead)),
        b.gang("first", ahead, gpus=8, priority=5, asks={b.EXPECTED_RUNTIME: "1h"}),
        b.pod("p", gpus=8, annotations={b.EXPECTED_RUNTIME: runtime}),
    )
    found = await explain(cluster, "default", "p")
    assert found.remedies == [f"needs {nodes} like n0"]
    assert found.waiting == (await DryRun(cluster.cache(), cluster.config, NOW).waiting())[1]


async def test_no_remedy_is_the_end_of_a_nominee_or_of_the_gang_itself():
    nominee = b.pod("theirs", gpus=8, scheduler="other") | {"status": {"nominatedNodeName": "n0"}}
    for blocker in (nominee, running("q", "n0", group="g")):
        cluster = snapshot(b.node("n0", gpus=8), b.pod_group("g", 1), blocker, b.pod("p", gpus=8, group="g"))
        assert (await explain(cluster, "default", "p")).remedies == ["needs 1 more node like n0"]


async def test_a_pod_whose_owner_is_gone_stands_alone_as_it_does_for_the_live_scheduler():
    pod = b.pod("p", gpus=8)
    gone = {"apiVersion": "batch/v1", "kind": "Job", "name": "j", "uid": "j", "controller": True}
    pod["metadata"]["ownerReferences"] = [gone]
    found = await explain(snapshot(b.nodes(1, gpus=8), pod), "default", "p")
    assert (found.gang, found.waiting.placement) == ("Pod default/p", {"p": "n0"})


async def test_explain_names_the_victims_of_a_reclaim():
    teams = [b.team("a"), b.team("b", quota={b.GPU: 8})]
    borrower, owner = running("x", "n0", labels={b.TEAM: "a"}), b.pod("p", gpus=8, labels={b.TEAM: "b"})
    found = await explain(snapshot(b.nodes(1, gpus=8), teams, borrower, owner), "default", "pod/p")
    assert found.waiting.victims == ["default/x"]
