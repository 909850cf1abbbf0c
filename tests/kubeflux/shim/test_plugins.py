"""Users' plugins, at every extension point."""

import asyncio
import subprocess
import sys
from importlib.metadata import EntryPoint, EntryPoints
from pathlib import Path

import pytest
import yaml

from kubeflux.config import parse_config
from kubeflux.framework import Status
from kubeflux.lab import builders as b
from kubeflux.shim.runtime import Profile
from tests.support.sim.scenarios import scenario

EXAMPLE = Path(__file__).parents[3] / "examples/plugin"
POINTS = [
    "pre_enqueue",
    "sort_key",
    "pre_filter",
    "filter",
    "score",
    "reserve",
    "permit",
    "pre_bind",
    "bind",
    "post_bind",
]
calls = []


class Probe:
    """Notes each call. For the gang `a` it raises, or hangs, at one point."""

    def __init__(self, raises="", hangs=""):
        for point in (*POINTS, "post_filter", "unreserve"):
            setattr(self, point, self._hook(point, point == raises, point == hangs))

    def _hook(self, point, raises, hangs):
        def hook(first, *_):
            name = first.metadata.name if point == "pre_enqueue" else getattr(first, "gang", first).name
            if name.startswith("a"):
                calls.append(point)
                if raises:
                    raise KeyError("oops")
                if hangs:
                    return asyncio.Event().wait()
            return {"sort_key": name, "score": 1, "bind": Status.skip()}.get(point)

        hook.__name__ = point
        return hook


@pytest.fixture(autouse=True)
def installed(monkeypatch):
    calls.clear()
    sys.modules["probe"] = sys.modules[__name__]
    points = EntryPoints([EntryPoint("Probe", "probe:Probe", "kubeflux.plugins")])
    monkeypatch.setattr("importlib.metadata.entry_points", lambda group: points)


def probing(**args):
    return {"profiles": [{"plugins": [{"name": "Probe", "args": args, "timeout": "2s"}]}]}


@scenario(probing())
async def test_the_points_are_called_in_order_and_the_sort_key_orders_the_queue(sim):
    sim.server.create(b.node("n0", gpus=8), b.pod("z", gpus=8, priority=0), b.pod("a", gpus=8))
    await sim.settle()
    assert (calls, list(sim.placed())) == (POINTS, ["a"])
    sim.server.create(b.pod("a2", gpus=8))
    await sim.settle()
    assert calls[-1] == "post_filter"


@pytest.mark.parametrize(
    ("how", "point"),
    [
        *(("raises", point) for point in POINTS[:-1]),
        *(("hangs", point) for point in ("pre_filter", "permit", "bind")),
    ],
)
def test_a_failing_plugin_fails_one_gang_by_name_and_nothing_leaks(how, point):
    @scenario(probing(**{how: point}))
    async def run(sim):
        sim.server.create(b.node("n0", gpus=8), b.gang("a", 2, gpus=4))
        await sim.settle(5)
        assert f"plugin Probe failed in {point}" in sim.why("a-0")
        assert ("unreserve" in calls) == ("reserve" in calls)
        sim.server.create(b.pod("other", gpus=8))
        await sim.settle(5)
        assert list(sim.placed()) == ["other"]

    run()


@pytest.mark.parametrize(
    ("plugin", "naming"),
    [
        ({"name": "Prob"}, "did you mean Probe"),
        ({"name": "Probe", "args": {"raise": 1}}, "did you mean raises"),
    ],
)
def test_a_wrong_name_is_refused_with_the_nearest(plugin, naming):
    with pytest.raises(ValueError, match=naming):
        Profile(parse_config({"profiles": [{"plugins": [plugin]}]}, "config").profiles[0], [], [])


async def test_the_example_installs_and_runs(cluster, tmp_path):
    subprocess.run(["cp", "-r", EXAMPLE, tmp_path / "source"], check=True)
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-build-isolation", "--no-index", "--target"]
    await asyncio.to_thread(subprocess.run, [*install, tmp_path / "site", tmp_path / "source"], check=True)
    config = yaml.safe_load((EXAMPLE / "config.yaml").read_text())
    config["profiles"].append({"schedulerName": "plain"})
    (tmp_path / "config.yaml").write_text(yaml.dump(config))
    grams = {"clean": 50, "fair": 200, "dirty": 400}
    await cluster.create(
        b.node(name, gpus=8, labels={"example.com/grams-per-kwh": str(n)}) for name, n in grams.items()
    )
    flags = [
        "--kubeconfig",
        cluster.kubeconfig,
        "--listen",
        cluster.address,
        "--config",
        tmp_path / "config.yaml",
    ]
    cluster.spawn("run", *flags, env={"PYTHONPATH": str(tmp_path / "site")})
    await cluster.create(b.pod("a", gpus=8))
    assert await cluster.bound("a") == {"a": "clean"}
    await cluster.gang("g", 2, gpus=8)
    await cluster.waiting("g-", 2, naming="GreenNodes (over 300 g/kWh)")
    await cluster.gang("p", 2, gpus=8, scheduler="plain")
    await cluster.bound("p-", 2)
