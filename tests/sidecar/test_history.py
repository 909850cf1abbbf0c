"""What is kept of finished runs, what is guessed from it, and how it outlives a process."""

import asyncio
from types import SimpleNamespace

import msgspec
import pytest

from kubeflux.answers.dry_run import DryRun
from kubeflux.answers.snapshot import load_snapshot, take_snapshot
from kubeflux.config import parse_config
from kubeflux.lab import builders as b
from kuberuntime import kinds
from kuberuntime.cache import StaticCache
from kuberuntime.errors import ApiError
from sidecar.api.annotations import LONGEST
from sidecar.api.history import FILE, read_history
from sidecar.api.settings import Settings
from sidecar.engine import Engine
from sidecar.policy.history import MOST_KEYS, Guess, History
from sidecar.policy.likeness import Likeness, workload_of
from sidecar.rpc.history_keeper import HistoryKeeper
from tests.support.manifests import running

CONFIG = parse_config({"leaderElection": {"namespace": "default", "name": "learner"}}, "config")


def like(namespace="ml", team="", workload="", size="8"):
    return Likeness(namespace, team, workload, size, None)


@pytest.mark.parametrize(
    ("name", "workload"),
    [
        ("train-x7k2p", "train"),
        ("nightly-29123456-b4xzq", "nightly"),
        ("etl-2026-03-01", "etl"),
        ("ci-3f9a1c0", "ci"),
        ("run-123e4567-e89b-12d3-a456-426614174000", "run"),
        ("llama-70b-tune", "llama-70b-tune"),
        ("llama-7b", "llama-7b"),
        ("0000123", ""),
    ],
)
def test_generated_suffixes_are_no_part_of_a_workloads_name(name, workload):
    assert workload_of(name) == workload


@pytest.mark.parametrize(
    ("asked", "likely"),
    [
        (like(workload="train", size="64"), 10),
        (like(workload="new", size="2"), 20),
        (like("other", "vision"), 30),
        (like(size="99"), 20),
        (like("other"), 30),
    ],
)
def test_the_nearest_key_with_history_answers(asked, likely):
    history = History()
    taught = {like(workload="train"): 10, like(size="2"): 20, like("cv", "vision"): 30, like("busy"): 40}
    for likeness, seconds in taught.items():
        for _ in range(seconds // 5):
            history.learn(likeness, seconds, 0)
    assert history.guess(asked).likely == likely


def test_a_guess_grows_with_age_and_a_few_runs_say_nothing_of_strangers():
    history, train = History(), like(workload="train")
    for seconds in 10, 10, 10, 500, 900:
        history.learn(train, seconds, 0)
    assert history.guess(like()) is None
    guesses = [history.guess(train, age) for age in (0, 20, 1000)]
    assert guesses == [Guess(10, 900, 5), Guess(900, 900, 2), Guess(2000, 2000, 5)]


def test_the_largest_history_fits_in_a_config_map_beside_a_damaged_one():
    history = History()
    for number in range(MOST_KEYS):
        history.learn(Likeness(f"{number:063}", "t" * 63, "w" * 63, "9" * 12, LONGEST), LONGEST, 0)
    runs = {key: [LONGEST] * 32 for key in history.stored(0).runs}
    assert len(runs) == MOST_KEYS and len(msgspec.json.encode(runs)) < 2**20 - 210_000


@pytest.fixture
def logged(monkeypatch):
    errors = []
    log = SimpleNamespace(warning=lambda _, error, **__: errors.append(error))
    monkeypatch.setattr("sidecar.rpc.stored_file.log", log)
    return errors


def sidecar(api, now):
    engine = Engine(StaticCache(), Settings(), lambda: now)
    engine.sessions.history = CONFIG.history
    return engine.history, HistoryKeeper(api, engine, asyncio.Event())


async def test_history_outlives_its_process_and_its_damage(cluster, tmp_path, logged):
    api, train = cluster.client, like("default", workload="train")
    (leading, leader), (standing_by, standby) = sidecar(api, 10), sidecar(api, 30)
    damaged = {
        "metadata": {"namespace": "default", "name": "learner-history"},
        "data": {FILE: '{"version": 1,'},
    }
    await api.create(kinds.CONFIG_MAP, damaged)
    try:
        for history in leading, standing_by:
            history.learn(train, 600, 5)
        await leader.sync()
        assert "ConfigMap default/learner-history" in logged[0]
        standing_by.learn(train, 600, 20)
        await standby.flush()
        found = await api.get(kinds.CONFIG_MAP, CONFIG.history)
        (tmp_path / "now.json").write_bytes((await take_snapshot(api, CONFIG)).dump())
    finally:
        await api.delete(kinds.CONFIG_MAP, CONFIG.history)
    assert found["data"]["damaged.json"] == '{"version": 1,'
    assert read_history(found).runs["everyone"] == [600, 600]

    objects = b.node("n0", gpus=8), running("train-1", "n0"), b.pod("next", gpus=8)
    history = load_snapshot(tmp_path / "now.json", None).history
    (row,) = await DryRun(StaticCache(map(b.typed, objects)), CONFIG, 100, history=history).waiting()
    assert row.start is not None


async def test_without_rights_it_is_said_once_and_learning_goes_on(logged):
    async def forbidden(*_, **__):
        raise ApiError(403, "Forbidden")

    history, keeper = sidecar(SimpleNamespace(get=forbidden), 0)
    for _ in range(2):
        history.learn(like(workload="train"), 60, 0)
        await keeper.flush()
    assert len(logged) == 1 and history.guess(like(workload="train")).likely == 60
