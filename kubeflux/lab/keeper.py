"""The process behind `kubeflux lab up`. It reports one line when the lab is ready, and runs until SIGTERM."""

import asyncio
import contextlib
import os
import signal
import sys

import msgspec

from kubeflux.lab import binaries, busy, fleet
from kubeflux.lab.background import Lab, Plan, directory
from kubeflux.lab.builders import RACK
from kubeflux.lab.cluster import Cluster
from kubeflux.lab.control_plane import WORKLOAD_CONTROLLERS, ControlPlane
from kubeflux.lab.real import settings
from kubeflux.lab.real.hardware import Hardware
from kubeflux.lab.real.node import RealNode

_CONTROLLERS = (
    *WORKLOAD_CONTROLLERS,
    "clusterrole-aggregation",
    "cronjob",
    "disruption",
    "namespace",
    "podgc",
    "pv-protection",
    "pvc-protection",
    "serviceaccount",
    "ttl-after-finished",
)


async def _start_real_nodes(cluster: Cluster, plan: Plan, stack: contextlib.AsyncExitStack) -> None:
    kubelet = settings.aligning(plan.numa_policy) if plan.numa_policy else {}
    for name, rack in fleet.racks_by_node(plan.nodes).items():
        node = await stack.enter_async_context(RealNode(cluster, name, Hardware(), {RACK: rack}, kubelet))
        (cluster.plane.directory / name).symlink_to(node.folder)
        stack.callback(cluster.background(node.watch_over()).cancel)
        if plan.numa_policy:
            await node.export()
            stack.callback(cluster.background(node.keep_exporting()).cancel)


async def _serve(plane: ControlPlane, plan: Plan, reports_to: int) -> None:
    async with Cluster(plane) as cluster, contextlib.AsyncExitStack() as real_nodes:
        if plan.real_kubelets:
            await _start_real_nodes(cluster, plan, real_nodes)
        else:
            cluster.start_exporter(cluster.start_kubelet())
            await cluster.create(fleet.gpu_nodes(plan.nodes, plan.numa_policy))
        if plan.scheduler:
            cluster.address = plan.listen or cluster.address
            cluster.start_scheduler()
            await cluster.scheduler_listens()
        if plan.busy:
            await busy.fill(cluster, plan.nodes, plan.scheduler)
        lab = Lab(
            name=plan.name,
            nodes=plan.nodes,
            kubeconfig=str(plane.kubeconfig),
            kubectl=str(binaries.ensure("kubectl")["kubectl"]),
            scheduler=cluster.address if plan.scheduler else None,
            logs=str(plane.directory),
        )
        os.write(reports_to, msgspec.json.encode(lab) + b"\n")  # fails, and ends the lab, if nobody waits
        await cluster.run_until_failure()


def main() -> None:
    plan = msgspec.json.decode(sys.argv[1], type=Plan)
    reports_to = os.dup(sys.stdout.fileno())
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs inherit "ignore"
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    plane = ControlPlane(plan.name, controllers=_CONTROLLERS, directory=directory(plan.name))
    try:
        with contextlib.suppress(KeyboardInterrupt), plane:
            asyncio.run(_serve(plane, plan, reports_to))
    except OSError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
