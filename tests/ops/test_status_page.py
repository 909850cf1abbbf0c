"""What kubelet and Prometheus see, and how a command finds the installed scheduler."""

import asyncio
from types import SimpleNamespace
from unittest.mock import patch

import aiohttp
import pytest

from kubeflux.installation import installed_config
from kubeflux.lab.processes import free_port
from kubeflux.web.health import StatusPage, serve_http, tls_for
from sidecar.rpc.access import Access


async def test_readiness_is_a_metric_too():
    page, port, problems = StatusPage(), free_port(), ["the sidecar is away"]
    page.checks.append(lambda: next(iter(problems), None))
    serving = asyncio.create_task(serve_http(page.application(), f"127.0.0.1:{port}", None))

    async def get(path):
        while not serving.done():
            try:
                async with aiohttp.request("GET", f"http://127.0.0.1:{port}{path}") as reply:
                    return await reply.text()
            except aiohttp.ClientConnectorError:
                await asyncio.sleep(0.01)
        return serving.result()

    try:
        async with asyncio.timeout(60):
            assert await get("/readyz") == "the sidecar is away\n"
            assert "\nkubeflux_ready 0.0\n" in await get("/metrics")
            problems.clear()
            assert "\nkubeflux_ready 1.0\n" in await get("/metrics")
    finally:
        serving.cancel()
        await asyncio.wait([serving])


async def test_a_bare_port_asks_for_every_address_of_either_family():
    refused = patch.object(asyncio.get_running_loop(), "create_server", side_effect=OSError("not in a test"))
    with refused as create_server, pytest.raises(ValueError, match="cannot listen on :8080: not in a test"):
        await serve_http(StatusPage().application(), ":8080", None)
    assert create_server.call_args.args[1:] == (None, 8080)


def test_a_bare_port_is_beyond_loopback():
    with pytest.raises(ValueError, match="not a loopback address"):
        tls_for(":8080", Access())


async def test_a_tenants_config_map_does_not_hide_the_installed_one():
    async def listed(kind, labels):
        return [
            {"metadata": {"namespace": namespace, "name": "kubeflux"}, "data": {"config.yaml": text}}
            for namespace, text in [("a-team", "nonsense: 1"), ("kube-system", "backfill: {depth: 3}")]
        ]

    assert (await installed_config(SimpleNamespace(list=listed))).backfill.depth == 3
