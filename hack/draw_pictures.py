"""Draws the manual's pictures: a queue's timeline, and the first table of docs/performance.md."""

import asyncio
import re
from pathlib import Path

import drawsvg

from kubeflux.answers.dry_run import DryRun
from kubeflux.answers.timeline import draw_timeline
from kubeflux.config import Config
from kubeflux.lab import builders as b
from kuberuntime.cache import StaticCache
from kuberuntime.objects.meta import format_time

DOCS = Path(__file__).resolve().parents[1] / "docs"
NOW = 1_800_000_000
# A name, how many nodes, the expected run time, minutes since it was made, and the first node if it runs.
GANGS = [
    ("finetune", 8, "3h", 100, 0),
    ("evaluate", 4, "3h", 40, 8),
    ("smoke-test", 3, "40m", 5, 12),
    ("pretrain", 16, "4h", 30, None),
    ("sweep", 6, "3h", 20, None),
    ("distil", 8, "2h", 10, None),
]


async def timeline() -> str:
    manifests = b.nodes(16, gpus=8)
    for name, size, runtime, age, first in GANGS:
        for number, each in enumerate(b.gang(name, size, gpus=8, asks={b.EXPECTED_RUNTIME: runtime})):
            each["metadata"]["creationTimestamp"] = format_time(NOW - 60 * age)
            each["spec"] |= {"nodeName": f"n{first + number - 1}"} if number and first is not None else {}
            manifests.append(each)
    dry_run = DryRun(StaticCache(map(b.typed, manifests)), Config(), NOW)
    return draw_timeline(running=await dry_run.running(), waiting=await dry_run.waiting(), now=NOW)


def throughput() -> str:
    table = re.search(r"^\| Workload.*?\n\n", (DOCS / "performance.md").read_text(), re.M | re.S)[0]
    rows = [[cell.strip() for cell in line.split("|")[1:4]] for line in table.strip().splitlines()[2:]]
    rates = [(f"{workload}: {scheduler}", float(rate.replace(",", ""))) for workload, scheduler, rate in rows]
    drawing = drawsvg.Drawing(760, 22 * len(rates) + 40, font_family="sans-serif")
    drawing.append(drawsvg.Rectangle(0, 0, 760, 22 * len(rates) + 40, fill="white"))
    drawing.append(drawsvg.Text("Pods bound a second, on 5,000 nodes", 13, 300, 18))
    for number, (name, rate) in enumerate(rates):
        top, width = 30 + 22 * number, 400 * rate / max(rate for _, rate in rates)
        drawing.append(drawsvg.Text(name, 12, 290, top + 12, text_anchor="end"))
        drawing.append(
            drawsvg.Rectangle(300, top, width, 16, fill="#f58518" if "kubeflux" in name else "#bab0ac")
        )
        drawing.append(drawsvg.Text(f"{rate:,.0f}", 12, 305 + width, top + 12))
    return drawing.as_svg()


if __name__ == "__main__":
    (DOCS / "timeline.svg").write_text(asyncio.run(timeline()))
    (DOCS / "throughput.svg").write_text(throughput())
