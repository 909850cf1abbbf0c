"""The sidecar's public face: the match commands, Fluence's protocol, and who may connect."""

import asyncio
import json
import socket
from pathlib import Path

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from graphs import GraphBuilder, load_graph, parse_graph
from graphs.generate import generate
from graphs.writer import dump_graph, to_jgf, write_graph
from jobspec import load_jobspec, parse_jobspec
from kubeflux.cli.graph_cluster import export
from kubeflux.lab import builders as b
from kubeflux.lab.certificates import Authority
from kubeflux.lab.processes import KUBEFLUX, Process, free_port
from sidecar.public.backend import Pods
from sidecar.public.graph_backend import GraphBackend
from tests.support.commands import kubeflux

JOBSPEC = Path(__file__).parents[3] / "examples/jobspec.yaml"


@pytest.fixture
def graph(tmp_path):
    write_graph(generate(racks=1, nodes=2, sockets=0, cores=8, gpus=2, memory=128), tmp_path / "graph.json")
    return tmp_path / "graph.json"


@pytest.fixture
async def serve(graph, tmp_path):
    processes = []

    async def start(*flags):
        port = free_port()
        processes.append(
            Process(
                [*KUBEFLUX, "sidecar", "--graph", graph, "--port", port, *flags], tmp_path / f"{port}.log"
            )
        )
        while "listening" not in processes[-1].output():
            assert processes[-1].returncode is None, processes[-1].output()
            await asyncio.sleep(0.05)
        return f"127.0.0.1:{port}"

    yield start
    for process in processes:
        process.kill()


async def test_allocate_reserve_list_and_cancel(serve, tmp_path):
    at = ["--sidecar", await serve()]
    first = await kubeflux("match", "allocate", JOBSPEC, *at, "--key", "k")
    assert "core[0-3]" in first.out
    assert (await kubeflux("match", "allocate", JOBSPEC, *at, "--key", "k")).out == first.out
    (tmp_path / "part.json").write_text((await kubeflux("match", "allocate", JOBSPEC, *at, "-o", "jgf")).out)
    assert len(load_graph(tmp_path / "part.json").of_type("gpu")) == 2
    assert "does not fit now" in (await kubeflux("match", "allocate", JOBSPEC, *at, status=1)).out
    assert (await kubeflux("match", "allocate", JOBSPEC, *at, "-o", "jgf", status=1)).out == ""
    await kubeflux("match", "allocate", "--or-reserve", JOBSPEC, *at)
    jobs = json.loads((await kubeflux("jobs", *at, "-o", "json")).out)["jobs"]
    assert [job["reserved"] for job in jobs] == [False, False, True]
    await kubeflux("cancel", jobs[0]["jobid"], *at)
    await kubeflux("cancel", jobs[0]["jobid"], *at, status=1)
    assert "was cancelled" in (await kubeflux("match", "allocate", JOBSPEC, *at, "--key", "k", status=2)).err


def slots(count, *inside, duration=0):
    slot = {"type": "slot", "count": count, "label": "task", "with": list(inside)}
    return json.dumps(
        {"version": 1, "resources": [slot], "tasks": [], "attributes": {"system": {"duration": duration}}}
    )


async def test_the_tree_keeps_names_as_they_are_and_a_refusal_is_json_too(tmp_path):
    builder = GraphBuilder()
    root = builder.add(None, "cluster")
    for number, name in enumerate(["n", "n008", "n009", "n010", "n012"]):
        builder.add(root, "node", number, name=name)
    write_graph(builder.build(), tmp_path / "graph.json")
    at, node = ["-", "--graph", tmp_path / "graph.json"], {"type": "node", "count": 1}
    tree = await kubeflux("match", "allocate", *at, stdin=slots(5, node))
    assert tree.out == "Job 1 is allocated\ncluster0\n  n\n  n[008-010,012]\n"
    refusal = await kubeflux("match", "satisfy", *at, "-o", "json", stdin=slots(6, node), status=1)
    reason = "/cluster0 has 5 slot in all that would do, of 6 wanted"
    assert json.loads(refusal.out) == {"satisfiable": False, "reason": reason}


def test_a_reservation_becomes_an_allocation_and_then_ends():
    clock = [1000]
    backend = GraphBackend(generate(racks=1, nodes=2, sockets=0, gpus=1), "lonode", lambda: clock[0])
    first, second = (backend.allocate(load_jobspec(JOBSPEC), True, key, "") for key in "ab")
    assert (second.reserved, second.start, second.end) == (True, 4600, 8200)
    clock[0] = 4600
    assert backend.cancel(first.jobid) is None
    assert [(job.key, job.reserved) for job in backend.jobs()] == [("b", False)]
    endless = parse_jobspec(slots(1, {"type": "core", "count": 1}, duration=10**12))
    assert backend.allocate(endless, False, "", "").end == 0


def test_asking_whether_it_could_fit_takes_nothing():
    """Three free cores make one slot of three, so it is unsatisfiable; yet two would make two slots of one."""
    backend = GraphBackend(generate(racks=0, nodes=1, sockets=0, cores=3, gpus=0, memory=0), "lonode")
    backend.allocate(parse_jobspec(slots(1, {"type": "core", "count": 1})), False, "one", "")
    assert "has 1 slot" in backend.unsatisfiable(parse_jobspec(slots(2, {"type": "core", "count": "1,3"})))
    assert [job.key for job in backend.jobs()] == ["one"]


async def test_a_sidecars_jobs_are_drawn(serve, tmp_path):
    at, graph, usage = ["--sidecar", await serve()], tmp_path / "out.json", tmp_path / "usage.json"
    await kubeflux("match", "allocate", JOBSPEC, *at, "--key", "train")
    await kubeflux("graph", "export", graph, "--usage", usage, *at)
    half = {"fraction": 0.5, "jobs": ["train"]}
    assert json.loads(usage.read_text()) == {f"/cluster0/rack0/node{i}": half for i in range(2)}
    assert "train" in (await kubeflux("graph", "draw", graph, "--usage", usage)).out


async def test_health_and_reflection(serve):
    with grpc.insecure_channel(await serve()) as channel:
        assert health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest()).status == 1
        database = ProtoReflectionDescriptorDatabase(channel)
        assert {"kubeflux.v1.Matcher", "fluxcli.FluxcliService"} <= set(database.get_services())
        assert (
            database.FindFileContainingSymbol("kubeflux.v1.Matcher").service[0].method[0].name
            == "MatchAllocate"
        )


def message(fields):
    """Protocol buffers by hand, from Fluence's field numbers alone."""

    def varint(number):
        return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)

    return b"".join(
        varint(n << 3) + varint(v) if isinstance(v, int) else varint(n << 3 | 2) + varint(len(v)) + v
        for n, v in fields.items()
    )


def fields_of(data):
    stream, found = iter(data), []

    def varint(first):
        return first if first < 128 else first & 127 | varint(next(stream)) << 7

    for tag in stream:
        value = varint(next(stream))
        found.append((tag >> 3, bytes(next(stream) for _ in range(value)) if tag & 7 else value))
    return found


def fluence(address, method, fields):
    with grpc.insecure_channel(address) as channel:
        return fields_of(
            channel.unary_unary(f"/fluxcli.FluxcliService/{method}")(message(fields), timeout=30)
        )


def match(address, group, count, cpu):
    reply = fluence(address, "Match", {1: message({1: group, 3: cpu, 4: 2**30}), 2: b"allocate", 3: count})
    allocations = [dict(fields_of(value)) for number, value in reply if number == 2]
    assert {each[2] for each in allocations} == {1} and dict(reply)[1] == group
    return dict(reply)[3], [each[1].decode() for each in allocations]


async def test_fluence_gets_one_entry_for_each_pod(serve):
    address = await serve()
    jobid, nodes = match(address, b"default/a", 4, cpu=4)
    assert nodes == ["node0", "node0", "node1", "node1"]
    with pytest.raises(grpc.RpcError, match="Allocation was not possible") as refusal:
        match(address, b"default/b", 1, cpu=1)
    assert refusal.value.code() is grpc.StatusCode.UNKNOWN
    assert fluence(address, "Cancel", {2: jobid}) == [(1, jobid)]
    with pytest.raises(grpc.RpcError, match="count"):
        match(address, b"default/b", 0, cpu=1)
    assert len(match(address, b"default/b", 2, cpu=8)[1]) == 2


def test_a_fluence_pod_may_span_sockets_but_not_nodes():
    backend = GraphBackend(generate(racks=1, nodes=2, sockets=2, cores=8, gpus=2, memory=128), "lonode")
    assert not backend.allocate_pods(Pods(1, 9, 0, 0, 0, False), "", "")
    job = backend.allocate_pods(Pods(2, 6, 100 * 2**30, 2, 0, False), "", "")
    assert job.nodes == ["node0", "node1"]
    assert sum(each.amount for each in backend.resources(job.jobid).values() if each.exclusive) == 2 * (
        6 + 128 + 2
    )


def test_on_fluences_graph_a_zone_is_all_the_subnets_of_one_name():
    builder = GraphBuilder()
    root = builder.add(None, "cluster", name="k8scluster0")
    for number, (zone, node) in enumerate([("east", "a"), ("west", "b"), ("west", "c")]):
        subnet = builder.add(root, "subnet", number, name=f"{zone}{number}")
        builder.add(builder.add(subnet, "node", number, name=f"{node}{number}"), "core")
    document = to_jgf(builder.build())
    for metadata in (vertex["metadata"] for vertex in document["graph"]["nodes"]):
        metadata["basename"] = metadata["name"][:-1]
    backend = GraphBackend(parse_graph(document), "lonode")
    assert backend.allocate_pods(Pods(3, 1, 0, 0, 0, True), "", "").reason.startswith(
        "room for 2 of 3 pods in one zone"
    )
    assert backend.allocate_pods(Pods(2, 1, 0, 0, 0, True), "", "").nodes == ["b", "c"]


async def test_fluences_second_service_has_the_graph_and_the_groups(serve, graph):
    address = await serve("--policy", "hinode", "--external-service")
    assert match(address, b"default/a", 2, cpu=8)[1] == ["node1", "node0"]
    with grpc.insecure_channel(address) as channel:

        def call(method, fields):
            stub = channel.unary_unary(f"/service.ExternalPluginService/{method}")
            return fields_of(stub(message(fields), timeout=30))

        assert call("GetResources", {}) == [(1, dump_graph(load_graph(graph)))]
        assert call("GetGroup", {1: b"default/a"}) == [(1, b"default/a"), (2, 2)]


async def test_on_a_cluster_fluences_pods_use_up_their_hold(cluster, tmp_path):
    await cluster.create(b.node("n0", cpu=8), b.node("n1", cpu=8, labels={"skip": ""}))
    cluster.start_scheduler("--label", "skip")
    await cluster.scheduler_listens()
    satisfy, memory = (
        ["match", "satisfy", "-", "--sidecar", cluster.address],
        {"type": "memory", "count": 9999},
    )
    await kubeflux(*satisfy, stdin=slots(1, memory | {"unit": "KiB"}))
    assert "'pages'" in (await kubeflux(*satisfy, stdin=slots(1, memory | {"unit": "pages"}), status=2)).err
    jobid, nodes = await asyncio.to_thread(match, cluster.address, b"default/a", 2, 2)
    assert nodes == ["n0", "n0"]
    await cluster.create(b.pod("large", cpu=5))
    await cluster.waiting("large", naming="cpu")
    await cluster.create(
        b.pod(f"a-{i}", cpu=2, group="a", scheduler="fluence", nodeName="n0") for i in range(2)
    )
    await cluster.create(b.pod("small", cpu=4))
    await cluster.bound("small")
    await asyncio.to_thread(fluence, cluster.address, "Cancel", {2: jobid})
    await cluster.create(b.pod("more", cpu=1))
    await cluster.waiting("more")
    for *source, cores in (("--sidecar", cluster.address, 8), ("--kubeconfig", cluster.kubeconfig, 16)):
        usage = await kubeflux("graph", "export", tmp_path / "live.json", "--usage", "-", *source)
        assert (
            len(load_graph(tmp_path / "live.json").of_type("core")) == cores
        )  # only the sidecar has --label
        assert json.loads(usage.out) == {
            "n0": {"fraction": 1, "jobs": ["Pod default/small", "PodGroup default/a"]}
        }


async def test_export_works_out_usage_only_when_asked(cluster, tmp_path, monkeypatch):
    await cluster.create(b.node("n0", cpu=8))
    monkeypatch.setattr("sidecar.public.export.cluster_usage", None)
    await asyncio.to_thread(export, str(tmp_path / "live.json"), kubeconfig=cluster.kubeconfig)
    assert len(load_graph(tmp_path / "live.json").of_type("core")) == 8


async def test_a_request_over_the_message_limit_is_refused(serve, tmp_path):
    (tmp_path / "config.yaml").write_text("sidecar: {limits: {messageBytes: 100}}")
    at = ["--sidecar", await serve("--config", tmp_path / "config.yaml")]
    assert "larger than max" in (await kubeflux("match", "satisfy", JOBSPEC, *at, status=2)).err


async def test_tls_needs_a_client_certificate_and_holds_are_limited(serve, tmp_path):
    def flags(authority, name):
        pair = authority.issue(name)
        return ["--tls-cert", pair.certificate, "--tls-key", pair.key, "--tls-ca", ours.certificate]

    (tmp_path / "ours").mkdir(), (tmp_path / "theirs").mkdir()
    ours, theirs = Authority(tmp_path / "ours"), Authority(tmp_path / "theirs")
    (tmp_path / "config.yaml").write_text("sidecar: {limits: {holdsPerClient: 1}}")
    allocate = [
        "match",
        "allocate",
        JOBSPEC,
        "--sidecar",
        await serve(*flags(ours, "sidecar"), "--config", tmp_path / "config.yaml"),
    ]
    await kubeflux(*allocate, status=3)
    await kubeflux(*allocate, *flags(theirs, "stranger"), status=3)
    await kubeflux(*allocate, *flags(ours, "friend"))
    assert "friend has 1 holds" in (await kubeflux(*allocate, *flags(ours, "friend"), status=2)).err


async def test_bad_input_gets_one_message_and_its_status(graph, tmp_path):
    async def refused(naming, *arguments, status=2):
        (line,) = [
            each for each in (await kubeflux(*arguments, status=status)).err.splitlines() if each[0] != "{"
        ]
        assert naming in line

    closed = f"127.0.0.1:{free_port()}"
    cluster = {"clusters": [{"name": "c", "cluster": {"server": f"http://{closed}"}}], "current-context": "c"}
    (tmp_path / "away").write_text(
        json.dumps(cluster | {"contexts": [{"name": "c", "context": {"cluster": "c"}}]})
    )
    (tmp_path / "broken").write_text("clusters: [")
    (tmp_path / "config").write_text("backfill: {dept: 2}")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        await refused("in use", "sidecar", "--graph", graph, "--port", taken.getsockname()[1])
    await refused("--insecure", "sidecar", "--graph", graph, "--listen", "0.0.0.0:4242")
    await refused("broken", "match", "allocate", tmp_path / "broken", "--graph", graph)
    await refused("standard input", "match", "allocate", "-", "--graph", "-")
    await refused("give one of", "graph", "export", "--sidecar", closed, "--kubeconfig", tmp_path / "away")
    await refused("broken", "run", "--kubeconfig", tmp_path / "broken")
    await refused(
        "backfill: there is no key 'dept'; did you mean depth?", "shim", "--config", tmp_path / "config"
    )
    await refused("no adapter", "dispatch", "--worker", "a=b", "--kind", "CronJob")
    await refused(closed, "queue", "--kubeconfig", tmp_path / "away", status=3)
    await refused(closed, "jobs", "--sidecar", closed, status=3)
