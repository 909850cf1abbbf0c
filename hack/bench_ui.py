"""How soon the page is usable, and shows a change, in Chromium. The objects are generated, and no API server runs.

With --bind-rate: the rate of binds on a real control plane instead, with the page open and without it.
"""

import argparse
import asyncio
import gc
import sys
import time
from contextlib import AsyncExitStack
from pathlib import Path

from bench_throughput import prepare
from measuring import bind_times, fresh_cluster, medians, print_table, start_both

from kubeflux import logs
from kubeflux.answers.snapshot import Snapshot
from kubeflux.config import Config
from kubeflux.lab import builders as b
from kubeflux.lab.processes import free_port
from kubeflux.shim.notices import VERSION, Notice, Turn, Why
from kubeflux.web.health import serve_http
from kubeflux.web.mirror import Mirror
from kubeflux.web.outlook import Outlook
from kubeflux.web.page import application
from kuberuntime import kinds
from kuberuntime.objects.meta import format_time
from sidecar.api.annotations import ESTIMATED_START, WAITING

sys.path.append(str(Path(__file__).parents[1]))
from tests.support.browser import new_page

GANG, RACK, TEAMS = 8, 40, 12
DRAWN = {"queue": "tbody tr", "timeline": ".bar.running", "cluster": ".node", "teams": ".meter"}


def generated(nodes: int, pods: int, gangs: int, now: float) -> Snapshot:
    """Running gangs of eight pods with a GPU each, and waiting gangs of two as the scheduler leaves them."""
    made = [b.node(f"n{i}", gpus=8, rack=f"rack-{i // RACK}") for i in range(nodes)]
    made += [b.team(f"t{i}", quota={b.GPU: 8 * nodes // TEAMS}) for i in range(TEAMS)]
    for i in range(pods // GANG):
        notes, team = {b.EXPECTED_RUNTIME: f"{30 + i % 300}m"}, {b.TEAM: f"t{i % TEAMS}"}
        made += b.gang(f"run{i}", GANG, gpus=1, nodeName=f"n{i % nodes}", annotations=notes, labels=team)
    for i in range(gangs):
        made += waiting(f"wait{i}", i + 1, now + 1800 + 5 * i)
    for each in made:
        each["metadata"]["creationTimestamp"] = format_time(now)
    return Snapshot(
        now, Config(), [(kinds.lookup(each["apiVersion"], each["kind"]), b.typed(each)) for each in made]
    )


def waiting(name: str, position: int, start: float) -> list[dict]:
    why, turn = (
        Why("resources", "too few GPUs are free", reserved=position == 1),
        Turn(position, team=f"t{position % TEAMS}", runtime=3600),
    )
    notes = {
        WAITING: str(Notice(VERSION, ("PodGroup", name), why=why, turn=turn)),
        ESTIMATED_START: format_time(start),
    }
    return b.gang(name, 2, gpus=8, annotations=notes)


async def views(nodes: int, pods: int, gangs: int) -> None:
    logs.configure(quiet=True)
    gc.set_threshold(200_000, 20, 100)
    origin, outlook, address = (
        generated(nodes, pods, gangs, time.time()),
        Outlook(),
        f"127.0.0.1:{free_port()}",
    )
    began = time.process_time()
    outlook.show_cluster(mirror := Mirror(origin, time.time))
    print(f"The engine was filled in {time.process_time() - began:.1f} s of CPU.")
    server, rows = asyncio.create_task(serve_http(application(outlook), address, None)), []
    async with new_page() as page:
        page.set_default_timeout(120_000)
        await page.goto(f"http://{address}/static/icon.svg")  # the browser's own start is not the page's
        for number, (view, drawn) in enumerate(DRAWN.items()):
            await page.goto("about:blank")
            outlook.changed()
            began, cpu = time.monotonic(), time.process_time()
            await page.goto(f"http://{address}/#/{view}")
            await page.wait_for_selector(drawn)
            row = {
                "view": view,
                "usable after, s": time.monotonic() - began,
                "server's CPU, s": time.process_time() - cpu,
            }
            before = await page.evaluate("document.querySelector('main').textContent")
            began = time.monotonic()
            mirror.cache.remove(kinds.NODE, f"n{number}")
            for each in waiting(f"new{number}", 1, time.time()):
                mirror.cache.put(b.typed(each))
            outlook.changed()
            expected = f"{nodes - number - 1:,}" if view == "cluster" else f"new{number}"
            if view == "teams":
                await page.wait_for_function(
                    "text => document.querySelector('main').textContent != text", arg=before
                )
            else:
                await page.get_by_text(expected).first.wait_for(state="attached")
            rows.append(row | {"a change shows after, s": time.monotonic() - began})
    server.cancel()
    print_table(rows)


async def bind_rate(nodes: int, pods: int, watched: bool) -> dict[str, float]:
    async with fresh_cluster() as cluster, AsyncExitStack() as stack:
        await prepare(cluster, "gangs", nodes, pods)
        if watched:
            address = f"127.0.0.1:{free_port()}"
            ui = cluster.spawn("ui", "--kubeconfig", cluster.kubeconfig, "--listen", address)
            await cluster.eventually(lambda: "The page is at" in ui.output(), "the page is served", 300)
            page = await stack.enter_async_context(new_page())
            await page.goto(f"http://{address}/")
            await page.wait_for_selector(DRAWN["queue"])
        bound = bind_times(cluster)
        start_both(cluster)
        await cluster.eventually(lambda: len(bound) == pods, "all pods are bound", 900)
        return {"binds/s": pods / (max(bound.values()) - min(bound.values()))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--pods", type=int, help="40,000; or with --bind-rate, 5,000")
    parser.add_argument("--gangs", type=int, default=2000, help="that wait")
    parser.add_argument("--bind-rate", action="store_true")
    parser.add_argument("--runs", type=int, default=3, help="of --bind-rate")
    options = parser.parse_args()
    if not options.bind_rate:
        asyncio.run(views(options.nodes, options.pods or 40_000, options.gangs))
        return
    runs: dict[bool, list[dict[str, float]]] = {False: [], True: []}
    for watched in list(runs) * options.runs:  # in turn, so that a slow spell of the machine meets both
        runs[watched].append(
            asyncio.run(bind_rate(options.nodes, (options.pods or 5000) // GANG * GANG, watched))
        )
    print_table([{"page": "open" if watched else "none"} | medians(its) for watched, its in runs.items()])


if __name__ == "__main__":
    main()
