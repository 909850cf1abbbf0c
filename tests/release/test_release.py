"""What release 0.1.0 offered and stored keeps working.

The snapshot, config, graphs, dispatched Job and `surface.txt` in `0.1.0/` were written by that release.
If a test here fails, mend the product and leave those files as they are.
"""

import json
import subprocess
import sys
from pathlib import Path

import msgspec

from kubeflux import Matcher, load_graph, load_jobspec
from kubeflux.controllers.dispatch import marks
from kubeflux.controllers.dispatch.adapters import adapters_for
from sidecar.api.annotations import read_placement
from tests.support.commands import kubeflux

SAMPLES = Path(__file__).parent / "0.1.0"


def sample(name):
    return json.loads((SAMPLES / name).read_text())


def test_nothing_public_has_gone():
    argv = [sys.executable, "-m", "tests.release.surface"]  # apart, as commands set up logs and the collector
    listed = subprocess.run(argv, cwd=SAMPLES.parents[2], capture_output=True, text=True, timeout=120)
    assert listed.returncode == 0, listed.stderr
    present = set(listed.stdout.splitlines())
    assert [line for line in (SAMPLES / "surface.txt").read_text().splitlines() if line not in present] == []


async def test_a_snapshot_and_a_config_give_the_same_times():
    files = ["--snapshot", SAMPLES / "snapshot.json", "--config", SAMPLES / "config.yaml"]
    queue = json.loads((await kubeflux("queue", *files, "-o", "json")).out)
    assert [(each["gang"], each["start"], each["end"]) for each in queue["running"] + queue["waiting"]] == [
        ("PodGroup default/first", "2026-12-27T11:40:09Z", "2026-12-27T13:40:09Z"),
        ("PodGroup default/next", "2026-12-27T13:40:09Z", "2026-12-27T14:40:09Z"),
    ]


def test_a_placement_annotation_is_read_whole():
    annotations = sample("snapshot.json")["items"][0]["metadata"]["annotations"]
    stored = json.loads(annotations["kubeflux.io/placement"])
    assert list(stored) == ["v", "attempt", "at", "runtime", "zones", "peers"]
    assert stored.items() <= msgspec.to_builtins(read_placement(annotations)).items()


def test_a_dispatched_job_is_still_tied_to_its_copy():
    original, copy = sample("dispatched.json").values()
    state, mark = marks.state_of(original), marks.read_mark(copy, marks.COPY_OF, marks.CopyOf)
    assert (state.worker, state.attempt, state.failed) == ("east", 2, 1)
    assert (mark.uid, mark.attempt, mark.spec) == (
        state.uid,
        2,
        marks.spec_hash(*adapters_for(["Job"]), original),
    )
    assert copy["metadata"]["labels"][marks.ORIGIN] == "hub"
    assert copy["spec"]["template"]["metadata"]["labels"] == {"kubeflux.io/hold": marks.hold_label(mark)}


def test_an_exported_graph_is_matched_on():
    job = Matcher(load_graph(SAMPLES / "graph.json")).match_allocate(load_jobspec(SAMPLES / "jobspec.yaml"))
    held = [path for path, each in job.resources.items() if each.exclusive]
    assert sorted(held) == ["/cluster0/gpu-0/core0", "/cluster0/gpu-0/core1"]


async def test_exported_usage_is_drawn():
    drawn = await kubeflux("graph", "draw", SAMPLES / "graph.json", "-", "--usage", SAMPLES / "usage.json")
    assert "PodGroup default/first" in drawn.out
