"""Chromium drives every view of `kubeflux ui`, on a real control plane with a scheduler. They share one test, since
starting all those costs more than the views do."""

import time

import pytest
import yaml
from playwright.async_api import expect

from kubeflux.lab import builders as b
from kubeflux.lab.processes import free_port
from sidecar.api.annotations import REQUIRED_TOPOLOGY
from tests.support.browser import CHROMIUM, new_page

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium or google-chrome on PATH")
expect.set_options(timeout=60_000)

MARKUP = "<img src=x onerror=alert(1)>"
HOUR = {b.EXPECTED_RUNTIME: "1h"}
RBAC = "rbac.authorization.k8s.io"


async def test_every_view(cluster):
    await fill(cluster)
    cluster.start_scheduler()
    whole, own = serve(cluster, "ui", cluster.kubeconfig), serve(cluster, "own", await researcher(cluster))
    async with new_page() as page:
        faults, requests = [], []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda request: requests.append(request.url))
        await cluster.logs(cluster.spawned["ui"], whole)
        await page.goto(whole)
        for drive in (queue, gang, timeline, nodes, teams, what_if):
            await drive(page)
            await expect(page.locator("main img")).to_have_count(0)
        await cluster.logs(cluster.spawned["own"], own)
        await one_namespace(page, own)
        await page.goto(whole)
        await outage_and_change(page, cluster)
    assert faults == []
    assert [url for url in requests if not url.startswith((whole, own))] == []


async def fill(cluster):
    now = time.time()
    await cluster.create(
        b.namespace("vision"),
        (b.node(f"n{i}", gpus=8, rack=f"rack-{i // 2}") for i in range(4)),
        b.nrt("n3", [{"cpu": 16}, {"cpu": 16}], policy="none"),
        b.resource_slice("n3", 2),
        b.team("speech", quota={b.GPU: 8}),
        b.team("vision", namespaces=["vision"], quota={b.GPU: 8}),
        b.node_reservation("firmware", now + 9000, now + 9900, {b.RACK: "rack-1"}),
        (
            b.pod(f"first{i}", gpus=gpus, nodeName=f"n{i}", annotations=HOUR)
            for i, gpus in enumerate((8, 8, 3))
        ),
        b.gang("train", 2, gpus=8, namespace="vision", asks=HOUR | {REQUIRED_TOPOLOGY: b.RACK}),
        b.gang("odd", 1, asks={b.EXPECTED_RUNTIME: MARKUP}, annotations={"note": MARKUP}),
    )


def serve(cluster, name, kubeconfig):
    address = f"127.0.0.1:{free_port()}"
    cluster.spawn("ui", "--kubeconfig", kubeconfig, "--listen", address, name=name)
    return f"http://{address}/"


async def researcher(cluster):
    """A kubeconfig that may list the pods of its context's namespace, and nothing else."""
    rules = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]}]
    role, subject = (
        {"apiGroup": RBAC, "kind": "Role", "name": "reader"},
        {"kind": "ServiceAccount", "name": "reader"},
    )
    await cluster.create(
        b.manifest("v1", "ServiceAccount", "reader", "default"),
        b.manifest(f"{RBAC}/v1", "Role", "reader", "default", rules=rules),
        b.manifest(f"{RBAC}/v1", "RoleBinding", "reader", "default", roleRef=role, subjects=[subject]),
    )
    return await cluster.kubeconfig_of("default", "reader")


async def go(page, view):
    await page.get_by_role("navigation").get_by_role("link", name=view).click()


async def says(page, *phrases):
    for phrase in phrases:
        await expect(page.locator("main")).to_contain_text(phrase)


async def queue(page):
    rows = page.locator("tbody tr")
    await says(page, MARKUP, "reserved", "19 of 32")
    await page.get_by_label("Filter by namespace").select_option("default")
    await expect(rows).to_contain_text(["odd"])
    await expect(rows).to_have_count(1)
    await page.get_by_label("Filter by team").select_option("vision")
    await says(page, "No gang matches")
    await go(page, "Queue")
    await expect(rows).to_have_count(2)
    await page.keyboard.press("/")
    await page.keyboard.type("train")
    await expect(rows).to_have_count(1)
    assert page.url.endswith("#/queue?q=train")


async def gang(page):
    await page.get_by_role("link", name="train").press("Enter")
    await says(page, "room is reserved", "Remedies, each checked by matching", "Where it will run")
    await page.goto(page.url.replace("vision%2Ftrain", "default%2Fodd"))
    await says(page, MARKUP)
    await page.goto(page.url.replace("odd", "%3Cimg%3E"))
    await says(page, "<img> neither waits nor runs")


async def timeline(page):
    await go(page, "Timeline")
    await expect(page.locator(".bar.running")).to_have_count(3)
    await expect(page.locator(".bar.reserved")).to_have_text(
        ["train", "train"]
    )  # in the queue, and in its rack
    before = await page.locator(".bar.running").first.bounding_box()
    await page.get_by_label("Zoom out").click()
    await expect(page.locator(".bar.window")).to_have_text("firmware, 2 nodes")
    await page.wait_for_function(
        "width => document.querySelector('.bar.running').offsetWidth < 0.6 * width", arg=before["width"]
    )


async def nodes(page):
    await go(page, "Cluster")
    await says(page, "on 1 partly used node")
    await page.get_by_label("By team").check()
    await expect(page.locator(".legend")).to_contain_text("speech")
    await page.get_by_label("n2: 3 of 8 GPUs in use").click()
    await says(page, "first2", "3 of 8")
    await page.goto(page.url.replace("n2", "n3"))
    await says(page, "Zone node-1", "gpu-1", "No pod runs here")


async def teams(page):
    await go(page, "Teams")
    await says(page, "19 of 8, 11 borrowed", "GPU-hours")
    await page.get_by_role("row", name="vision").get_by_role("link", name="1 gang").click()
    await expect(page.locator("tbody tr")).to_contain_text(["train"])


async def what_if(page):
    await go(page, "What if")
    manifests, run = page.get_by_label("Submit these manifests"), page.get_by_role("button", name="Run")
    await manifests.fill(yaml.safe_dump(b.pod("new", annotations={b.EXPECTED_RUNTIME: MARKUP})))
    await run.click()
    await expect(page.locator(".failure")).to_contain_text(MARKUP)
    urgent = b.pod("urgent", gpus=8, priorityClassName="high", nodeSelector={b.HOST: "n2"}, annotations=HOUR)
    await manifests.fill(yaml.safe_dump_all([b.priority_class("high", 100), urgent]))
    await run.click()
    await says(page, "Victims", "default/first2")
    await manifests.fill("")
    await page.get_by_label("Add nodes like").fill("n0")
    await page.get_by_label("How many").fill("2")
    await run.click()
    await says(page, "Sooner", "train")


async def one_namespace(page, address):
    await page.goto(address)
    await says(page, MARKUP, "Rights to read the whole cluster would add")
    await expect(page.locator("tbody tr")).to_have_count(1)
    await page.get_by_role("link", name="odd").click()
    await says(page, MARKUP, "the nearest miss, and remedies")
    await go(page, "Timeline")
    await page.get_by_role("link", name="first2").click()
    await says(page, "Where it runs", "n2")
    await go(page, "Cluster")
    await says(page, "This view needs more rights")


async def outage_and_change(page, cluster):
    await says(page, "train")
    cluster.plane.processes["apiserver"].freeze()
    try:
        await expect(page.get_by_role("alert")).to_contain_text("Lost the cluster")
    finally:
        cluster.plane.processes["apiserver"].thaw()
    await expect(page.get_by_role("alert")).to_be_hidden()
    await cluster.remove("odd-0")
    await expect(page.locator("tbody tr")).to_have_count(1)
