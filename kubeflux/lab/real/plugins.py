"""What talks to a real kubelet's sockets: a device plugin for made-up GPUs, and a topology exporter."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import Any

import grpc

from kubeflux.lab import builders
from kubeflux.lab.builders import GPU, Manifest
from kubeflux.lab.exporter import fingerprint
from kubeflux.lab.real import kubelet_pb2 as pb
from kubeflux.lab.real.hardware import Hardware

Amounts = Counter[tuple[int, str]]  # by zone and resource

_CHANNEL = [("grpc.default_authority", "localhost"), ("grpc.initial_reconnect_backoff_ms", 100)]


async def _call(socket: Path, method: str, request: bytes = b"") -> bytes:
    async with grpc.aio.insecure_channel(f"unix:{socket}", _CHANNEL) as channel:
        call: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(method)
        return await call(request, timeout=60, wait_for_ready=True)


@contextlib.asynccontextmanager
async def device_plugin(folder: Path, hardware: Hardware) -> AsyncIterator[None]:
    """Offer the GPUs. Wait for kubelet's socket in `folder` first: a kubelet that starts empties the folder."""
    inventory = pb.Inventory()
    for index in range(hardware.zones * hardware.gpus):
        inventory.devices.add(id=str(index), health="Healthy").topology.zones.add(id=index // hardware.gpus)

    async def options(*_: object) -> bytes:
        return b""

    async def watch(*_: object) -> AsyncIterator[bytes]:
        yield inventory.SerializeToString()
        await asyncio.Future()  # kubelet takes the end of the stream for the loss of the GPUs

    async def allocate(request: bytes, _: object) -> bytes:
        answer = pb.Environments()
        for container in pb.Assignments.FromString(request).containers:
            answer.containers.add(
                variables={"NVIDIA_VISIBLE_DEVICES": ",".join(sorted(container.device_ids))}
            )
        return answer.SerializeToString()

    methods: dict[str, Any] = {
        "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(options),
        "ListAndWatch": grpc.unary_stream_rpc_method_handler(watch),
        "Allocate": grpc.unary_unary_rpc_method_handler(allocate),
    }
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)])
    socket = folder / "gpus.sock"
    server.add_insecure_port(f"unix:{socket}")
    socket.chmod(0o666)  # kubelet is not the host's root
    await server.start()
    try:
        hello = pb.Registration(version="v1beta1", socket=socket.name, resource=GPU)
        await _call(folder / "kubelet.sock", "/v1beta1.Registration/Register", hello.SerializeToString())
        yield
    finally:
        await server.stop(None)


async def topology(name: str, socket: Path, hardware: Hardware, settings: Mapping[str, Any]) -> Manifest:
    """The node's NodeResourceTopology, from kubelet's pod resources API."""
    whole = pb.Allocatable.FromString(await _call(socket, "/v1.PodResourcesLister/GetAllocatableResources"))
    pods = pb.Tenants.FromString(await _call(socket, "/v1.PodResourcesLister/List")).pods
    allocatable = _pinned(whole, hardware)
    for block in whole.memory:
        allocatable[block.topology.zones[0].id, block.resource] += block.size
    free = allocatable.copy()
    for container in (container for pod in pods for container in pod.containers):
        free.subtract(_pinned(container, hardware))
        for block in container.memory:
            _draw(block, free)
    report = builders.nrt(
        name,
        [
            {key: (free[at, key], amount) for (at, key), amount in allocatable.items() if at == zone}
            for zone in range(hardware.zones)
        ],
        policy=settings.get("topologyManagerPolicy", "none"),
        scope=settings.get("topologyManagerScope", "container"),
        fingerprint=fingerprint((pod.namespace, pod.name) for pod in pods),
        attributes=_options(hardware, settings),
    )
    capacity = {"cpu": hardware.cores * hardware.threads, "memory": hardware.memory}
    for index, zone in enumerate(report["zones"]):
        for cost, distance in zip(zone["costs"], hardware.distances(index), strict=True):
            cost["value"] = distance
        for resource in zone["resources"]:
            resource["capacity"] = str(capacity.get(resource["name"], resource["capacity"]))
    return report


def _options(hardware: Hardware, settings: Mapping[str, Any]) -> dict[str, str]:
    options = settings.get("cpuManagerPolicyOptions", {}) | settings.get("topologyManagerPolicyOptions", {})
    return {
        "threadsPerCore": str(hardware.threads),
        "cpuManagerOptionFullPcpusOnly": options.get("full-pcpus-only", "false"),
        "topologyManagerOptionPreferClosestNumaNodes": options.get("prefer-closest-numa-nodes", "false"),
    }


def _pinned(holder: pb.Allocatable | pb.Tenants.Container, hardware: Hardware) -> Amounts:
    amounts = Counter((hardware.zone_of(cpu), "cpu") for cpu in holder.cpus)
    for devices in holder.devices:
        for zone in devices.topology.zones:
            amounts[zone.id, devices.resource] += len(devices.ids)
    return amounts


def _draw(block: pb.Memory, free: Amounts) -> None:
    """kubelet does not say how memory is split between its zones. Exporters fill them in order."""
    left = block.size
    for zone in block.topology.zones:
        taken = min(left, free[zone.id, block.resource])
        free[zone.id, block.resource] -= taken
        left -= taken
