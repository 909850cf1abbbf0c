"""A short story on a real cluster. Each thing that it tells is first seen to happen."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable
from datetime import datetime
from typing import Any

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from graphs import Graph, GraphBuilder
from graphs.writer import write_graph
from kubeflux.lab import builders, fleet
from kubeflux.lab.builders import EXPECTED_RUNTIME, GPU, RACK, REQUIRED_TOPOLOGY, Manifest
from kubeflux.lab.cluster import Cluster, scheduling_condition
from kubeflux.lab.control_plane import ControlPlane
from kuberuntime import kinds
from sidecar.api.annotations import ESTIMATED_START, GRAPH_KEY

NODES = 8
_RACKS = {node["metadata"]["name"]: node["metadata"]["labels"][RACK] for node in fleet.gpu_nodes(NODES)}
_USUAL_START_UP = 7.0
_TRAIN_SECONDS = 12
_TOLERANCE = 3.0


class Surprise(Exception):
    """The cluster did not do what the story says."""


def run() -> None:
    console = Console(highlight=False, markup=False)
    console.print("Starting etcd, kube-apiserver, kube-controller-manager and kubeflux on loopback.")
    began = time.monotonic()

    async def play(plane: ControlPlane) -> None:
        async with Cluster(plane) as cluster:
            write_graph(_rack_graph(), racks := str(plane.directory / "racks.json"))
            cluster.start_scheduler("--topology", racks)
            await cluster.scheduler_listens()
            pace = max(1.0, (time.monotonic() - began) / _USUAL_START_UP)
            await Story(cluster, console, pace).tell()

    with ControlPlane("demo", controllers=["job"]) as plane:
        asyncio.run(play(plane))
    console.print("\nThe cluster is gone. For one that stays up: kubeflux lab up")


def _rack_graph() -> Graph:
    builder = GraphBuilder()
    root = builder.add(None, "cluster")
    names = sorted(set(_RACKS.values()))
    racks = {name: builder.add(root, "rack", number, name=name) for number, name in enumerate(names)}
    for number, (node, rack) in enumerate(_RACKS.items()):
        builder.add(racks[rack], "node", number, name=node)
    return builder.build()


class Story:
    """`pace` stretches the run times, so that a slow machine keeps up with the plot."""

    def __init__(self, cluster: Cluster, console: Console, pace: float = 1.0) -> None:
        self._cluster, self._console, self._pace = cluster, console, pace
        self._sizes: dict[str, int] = {}
        self._started: dict[str, float] = {}  # when each gang's first pod was seen bound
        self._kubelet = cluster.start_kubelet()
        cluster.pods.subscribe(self._on_pod)

    async def tell(self) -> None:
        await self._add_nodes()
        await self._pi_job()
        await self._gang_in_one_rack()
        promised = await self._gang_that_waits()
        await self._backfill()
        await self._estimate_comes_true(promised)
        await self._loan_and_reclaim()
        _expect(
            not self._kubelet.refused,
            f"the nodes accept every pod, but refused {dict(self._kubelet.refused)}",
        )

    async def _add_nodes(self) -> None:
        nodes = fleet.gpu_nodes(NODES)
        for node in nodes:
            del node["metadata"]["labels"][RACK]
        await self._cluster.create(nodes)
        await self._until(lambda: len(self._cluster.nodes) == NODES, "the nodes are registered")
        racks = NODES // fleet.NODES_PER_RACK
        self._console.print(
            f"Simulated: {NODES} nodes of {fleet.GPUS_PER_NODE} GPUs in {racks} racks. No container runs."
        )
        self._console.print("No node has a rack label: the scheduler reads the racks from a JGF file.")

    async def _pi_job(self) -> None:
        self._heading(
            "1. A plain Job is a gang", "pi has 4 pods of 24 CPUs. They are packed, so whole nodes stay free."
        )
        self._sizes["pi"] = 4
        await self._cluster.create(builders.job("pi", 4, cpu=24, asks={EXPECTED_RUNTIME: "1s"}))
        placed = await self._placed("pi")
        _expect(len(set(placed.values())) == 2, f"pi is packed on two nodes, but it went to {placed}")
        for pod, node in sorted(placed.items()):
            self._say(f"{pod} -> {node}")
        jobs = self._cluster.cache.store(kinds.JOB.raw)
        await self._until(
            lambda: any(job["status"].get("succeeded") == 4 for job in jobs.values()), "pi succeeds"
        )
        self._say("All 4 succeeded.")

    async def _gang_in_one_rack(self) -> None:
        seconds = round(_TRAIN_SECONDS * self._pace)
        self._heading(
            "2. A gang stays in one rack", f"train needs 3 whole nodes in one rack, for {seconds} s."
        )
        await self._submit(
            "train", 3, {REQUIRED_TOPOLOGY: f"{GRAPH_KEY}rack", EXPECTED_RUNTIME: f"{seconds}s"}
        )
        racks = {_RACKS[node] for node in (await self._placed("train")).values()}
        self._draw()
        _expect(len(racks) == 1, f"train is in one rack, but it is in {sorted(racks)}")

    async def _gang_that_waits(self) -> float:
        self._heading(
            "3. All pods or none, and at a known time", f"large needs all {NODES} nodes. It takes none yet:"
        )
        await self._submit("large", NODES, {EXPECTED_RUNTIME: "2s"})
        self._say(await self._why_waiting("large", naming=GPU), style="yellow")
        estimate = await self._until(
            lambda: self._first_pod("large")["metadata"].get("annotations", {}).get(ESTIMATED_START),
            "large is told when it will start",
        )
        promised = datetime.fromisoformat(estimate).timestamp()
        self._say(f"Its estimated start is {_clock(promised)}, in {promised - time.time():.0f} s.")
        return promised

    async def _backfill(self) -> None:
        self._heading(
            "4. Backfill", "long wants 2 of the idle nodes for an hour. That would delay large, so it waits:"
        )
        await self._submit("long", 2, {EXPECTED_RUNTIME: "1h"})
        self._say(await self._why_waiting("long"), style="yellow")
        self._say("short wants 2 nodes for 2 s. It will be gone in time, so it borrows them:")
        await self._submit("short", 2, {EXPECTED_RUNTIME: "2s"})
        await self._placed("short")
        _expect(not self._started.keys() & {"large", "long"}, "short starts while large and long wait")
        self._draw()

    async def _estimate_comes_true(self, promised: float) -> None:
        self._heading("5. The estimate comes true", "Waiting for train to end ...")
        await self._placed("large")
        in_order = self._has_ended("train") and "long" not in self._started
        _expect(in_order, "large starts after train has ended, and before long")
        self._draw()
        error = self._started["large"] - promised
        self._say(
            f"large was told {_clock(promised)} and started at {_clock(promised + error)} ({error:+.1f} s)."
        )
        _expect(abs(error) <= _TOLERANCE * self._pace, "large starts when it was told")
        await self._placed("long")
        await self._until(lambda: self._has_ended("large"), "large ends")
        self._say("large has ended, and long has its turn:")
        self._draw()

    async def _loan_and_reclaim(self) -> None:
        half = NODES * fleet.GPUS_PER_NODE // 2
        self._heading(
            "6. Idle quota is lent, and taken back",
            f"The teams speech and vision are each guaranteed {half} GPUs. vision is idle, so speech borrows:",
        )
        await self._cluster.create(builders.team(name, quota={GPU: half}) for name in ("speech", "vision"))
        for gang, size in ("asr", 4), ("tts", 2):
            await self._submit(gang, size, {}, team="speech")
            await self._placed(gang)
        self._draw()
        self._say("vision's ocr wants 2 nodes. One gang gives way, the one that has done least, and is told:")
        events = self._cluster.cache.store(kinds.EVENT.raw)
        await self._submit("ocr", 2, {}, team="vision")
        await self._placed("ocr")
        note = await self._until(
            lambda: next(
                (each["note"] for each in events.values() if "to reclaim" in each.get("note", "")), None
            ),
            "the borrower is told who reclaimed",
        )
        self._say(f'"{note}"', style="yellow")
        self._draw()
        left = {gang: len(self._cluster.placed(f"{gang}-")) for gang in ("long", "asr", "tts")}
        _expect(
            left == {"long": 2, "asr": 4, "tts": 0}, f"only tts is deleted, but these pods are left: {left}"
        )

    def _on_pod(self, _: Manifest | None, pod: Manifest | None) -> None:
        if pod and pod["spec"].get("nodeName"):
            self._started.setdefault(_gang_of(pod), time.time())

    async def _submit(self, gang: str, size: int, asks: dict[str, str], team: str = "") -> None:
        self._sizes[gang], labels = size, {builders.TEAM: team} if team else {}
        await self._cluster.create(
            builders.gang(gang, size, asks=asks, labels=labels, gpus=fleet.GPUS_PER_NODE)
        )
        await self._until(lambda: len(self._cluster.named(f"{gang}-")) == size, f"{gang}'s pods exist")

    async def _placed(self, gang: str) -> dict[str, str]:
        await self._until(
            lambda: len(self._cluster.placed(f"{gang}-")) == self._sizes[gang], f"{gang} is placed"
        )
        return self._cluster.placed(f"{gang}-")

    async def _why_waiting(self, gang: str, naming: str = "") -> str:
        def cause() -> str | None:
            _expect(gang not in self._started, f"{gang} waits, but it has pods on nodes")
            condition = scheduling_condition(self._first_pod(gang))
            message: str = condition.get("message", "")
            return message if condition.get("reason") != "WaitingForGang" and naming in message else None

        return f'"{await self._until(cause, f"{gang} is told why it waits")}"'

    async def _until(self, condition: Callable[[], Any], what: str) -> Any:
        def holds() -> Any:
            self._cluster.check_processes()
            return condition()

        try:
            return await self._cluster.eventually(holds, what, within=30 * self._pace)
        except (TimeoutError, ChildProcessError) as error:
            raise Surprise(str(error)) from error

    def _has_ended(self, gang: str) -> bool:
        return all(pod["status"]["phase"] == "Succeeded" for pod in self._cluster.named(f"{gang}-").values())

    def _first_pod(self, gang: str) -> Manifest:
        return self._cluster.named(f"{gang}-")[f"{gang}-0"]

    def _heading(self, title: str, text: str) -> None:
        self._console.print(f"\n{title}", style="bold")
        self._say(text)

    def _say(self, text: str | Text, style: str = "") -> None:
        self._console.print(Padding(text, (0, 0, 0, 3), style=style, expand=False))

    def _draw(self) -> None:
        """One line for each rack, with the pod on each of its nodes."""
        live = (
            pod for pod in self._cluster.pods.values() if pod["status"]["phase"] in ("Pending", "Running")
        )
        tenants = {pod["spec"].get("nodeName"): pod["metadata"]["name"] for pod in live}
        rows: dict[str, Text] = defaultdict(Text)
        for node in sorted(self._cluster.nodes.keys()):
            row = rows[_RACKS[node]]
            row.append(f" | {node} ", style="dim")
            row.append(f"{tenants.get(node, '.'):7}", style="green" if node in tenants else "dim")
        for rack, row in sorted(rows.items()):
            self._say(Text(rack) + row)


def _gang_of(pod: Manifest) -> str:
    return str(pod["metadata"]["name"].rpartition("-")[0])


def _clock(moment: float) -> str:
    return time.strftime("%H:%M:%S", time.localtime(moment))


def _expect(holds: bool, what: str) -> None:
    if not holds:
        raise Surprise(f"expected that {what}")
