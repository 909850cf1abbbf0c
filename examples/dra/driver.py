"""A DRA driver for made-up GPUs. It needs kubeflux and grpcio-tools, and runs once for each node.

It publishes the node's devices, and turns each allocated claim into a CDI file, which tells the container
runtime what to add to a container. A real driver would add device files; this one adds a variable for each
device. The CDI files are all its state, so it can be killed at any moment and started again.
"""

import argparse
import asyncio
import contextlib
import json
import os
import sys
from pathlib import Path

import grpc
from gpus import DRIVER, resource_slices

from kuberuntime import kinds
from kuberuntime.client import Client
from kuberuntime.credentials import load_credentials
from kuberuntime.errors import ApiError

dra, dra_services = grpc.protos_and_services("dra.proto")
registration, registration_services = grpc.protos_and_services("registration.proto")

CDI_KIND = f"{DRIVER}/gpu"
REPUBLISH_SECONDS = 30


class Registration(registration_services.RegistrationServicer):
    async def GetInfo(self, request, context):
        return registration.Plugin(type="DRAPlugin", name=DRIVER, supported_versions=["v1.DRAPlugin"])

    async def NotifyRegistrationStatus(self, verdict, context):
        print("registered with kubelet" if verdict.registered else f"refused: {verdict.error}", flush=True)
        return registration.Empty()


class Plugin(dra_services.DRAPluginServicer):
    """kubelet may repeat either call, and one claim's failure must not fail the others."""

    def __init__(self, client: Client, cdi_folder: Path) -> None:
        self._client, self._cdi_folder = client, cdi_folder

    async def NodePrepareResources(self, request, context):
        answer = dra.Prepared()
        for claim in request.claims:
            try:
                answer.claims[claim.uid].devices.extend(self._prepare(claim.uid, await self._results(claim)))
            except (ApiError, OSError, ValueError) as error:
                answer.claims[claim.uid].error = f"claim {claim.namespace}/{claim.name}: {error}"
        return answer

    async def NodeUnprepareResources(self, request, context):
        answer = dra.Unprepared()
        for claim in request.claims:
            self._cdi_file(claim.uid).unlink(missing_ok=True)
            answer.claims.get_or_create(claim.uid)
        return answer

    async def _results(self, claim) -> list[dict]:
        stored = await self._client.get(kinds.RESOURCE_CLAIM.raw, f"{claim.namespace}/{claim.name}")
        if stored["metadata"]["uid"] != claim.uid:
            raise ValueError("it was replaced by another of the same name")
        if not (allocation := stored.get("status", {}).get("allocation")):
            raise ValueError("it is not allocated")
        return [result for result in allocation["devices"]["results"] if result["driver"] == DRIVER]

    def _prepare(self, uid: str, results: list[dict]) -> list:
        named = {f"{uid}-{index}": result for index, result in enumerate(results)}
        edits = [{"name": name, "containerEdits": {"env": [variable(each)]}} for name, each in named.items()]
        draft = self._cdi_file(uid).with_suffix(".draft")  # the runtime must never read half a file
        draft.write_text(json.dumps({"cdiVersion": "0.5.0", "kind": CDI_KIND, "devices": edits}))
        draft.chmod(0o644)
        draft.replace(self._cdi_file(uid))
        return [
            dra.Device(
                request_names=[result["request"].partition("/")[0]],  # containers name no subrequest
                pool_name=result["pool"],
                device_name=result["device"],
                cdi_device_ids=[f"{CDI_KIND}={name}"],
            )
            for name, result in named.items()
        ]

    def _cdi_file(self, uid: str) -> Path:
        return self._cdi_folder / f"{DRIVER}-{uid}.json"


def variable(result: dict) -> str:
    """GPU_1_HALF_0=exclusive, or for a share of a card GPU_2_5D1C09AF=20Gi."""
    name, value = result["device"], "exclusive"
    if share := result.get("shareID"):
        name, value = f"{name}-{share[:8]}", result["consumedCapacity"]["memory"]
    return f"{name.upper().replace('-', '_')}={value}"


async def publish(client: Client, node: str) -> None:
    uid = (await client.get(kinds.NODE.raw, node))["metadata"]["uid"]
    for wanted in resource_slices(node, uid):
        stored = await client.apply(kinds.RESOURCE_SLICE.raw, wanted, manager=DRIVER, force=True)
        if stored["spec"] != wanted["spec"]:  # without their counters, partitions would overlap
            await client.delete(kinds.RESOURCE_SLICE, wanted["metadata"]["name"])
            raise ValueError(
                "the API server needs the gates DRAPartitionableDevices and DRAConsumableCapacity"
            )


async def serve(node: str, kubelet_folder: Path, cdi_folder: Path) -> None:
    async with Client(load_credentials(None)) as client:
        await publish(client, node)
        server = grpc.aio.server()
        registration_services.add_RegistrationServicer_to_server(Registration(), server)
        dra_services.add_DRAPluginServicer_to_server(Plugin(client, cdi_folder), server)
        socket = (kubelet_folder / "plugins_registry").resolve(strict=True) / f"{DRIVER}.sock"
        usual = os.umask(0)  # a lab's kubelet is not root; the folder keeps other users from the socket
        server.add_insecure_port(f"unix:{socket}")
        await server.start()
        os.umask(usual)  # whoever could write a CDI file could mount anything into a container
        try:
            while True:  # a kubelet that starts deletes its node's slices
                await asyncio.sleep(REPUBLISH_SECONDS)
                try:
                    await publish(client, node)
                except (ApiError, OSError) as error:
                    print(f"cannot publish the devices, and will try again: {error}", flush=True)
        finally:
            await server.stop(None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("node")
    parser.add_argument("--kubelet-dir", type=Path, default=Path("/var/lib/kubelet"))
    parser.add_argument("--cdi-dir", type=Path, default=Path("/run/cdi"))
    options = parser.parse_args()
    try:
        with contextlib.suppress(KeyboardInterrupt):
            asyncio.run(serve(options.node, options.kubelet_dir, options.cdi_dir))
    except (ApiError, OSError, ValueError) as error:
        sys.exit(f"driver: {error}")


if __name__ == "__main__":
    main()
