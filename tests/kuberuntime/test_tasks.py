import asyncio
import signal
from functools import partial

import pytest

from kuberuntime.backlog import Backlog
from kuberuntime.controller import Controller
from kuberuntime.errors import ApiError, NotFound, Unreachable
from kuberuntime.manager import Manager
from kuberuntime.workqueue import WorkQueue


async def test_a_key_is_queued_once_and_never_worked_on_twice():
    queue = WorkQueue()
    for key in "aba":
        queue.add(key)
    assert (await queue.get(), await queue.get()) == ("a", "b")
    queue.add("a")
    assert len(queue) == 0
    queue.done("a")
    queue.done("b")
    assert len(queue) == 1


async def test_the_shortest_delay_counts():
    queue = WorkQueue()
    for delay in (1000, 0.01, 1000):
        queue.add_after("a", delay)
    assert await asyncio.wait_for(queue.get(), 30) == "a"


async def test_a_reconciler_runs_again_after_a_fault_or_a_delay(background, until):
    outcomes = [Unreachable(), KeyError(), 0.01, None]

    async def reconcile(key):
        if isinstance(outcome := outcomes.pop(0), Exception):
            raise outcome
        return outcome

    controller = Controller("test", reconcile)
    controller.enqueue("a")
    background(controller.run())
    await until(lambda: not outcomes)
    assert controller.queue.failures("a") == 0


def manager_of(names, log):
    async def run(name):
        try:
            await asyncio.Future()
        finally:
            await asyncio.sleep(0)
            log.append(f"{name} ended")

    async def stop(name):
        log.append(f"{name} drains")
        await asyncio.Future()

    manager = Manager(grace=0.01)
    for name in names:
        manager.add(name, partial(run, name), partial(stop, name))
    return manager


async def test_a_signal_ends_services_in_reverse_order():
    log = []
    asyncio.get_running_loop().call_soon(signal.raise_signal, signal.SIGTERM)
    await manager_of("ab", log).run()
    assert log == ["b drains", "b ended", "a drains", "a ended"]


async def test_a_failing_service_ends_the_rest_and_its_error_is_raised():
    async def fail():
        raise ExceptionGroup("wrapped", [Unreachable("down")])

    log = []
    manager = manager_of("a", log)
    manager.add("failing", fail)
    with pytest.raises(Unreachable):
        await manager.run(signals=False)
    assert log == ["a drains", "a ended"]


async def test_a_service_that_returns_is_a_fault():
    manager = Manager()
    manager.add("quitter", partial(asyncio.sleep, 0))
    with pytest.raises(RuntimeError, match="quitter stopped on its own"):
        await manager.run(signals=False)


async def test_the_backlog_keeps_the_latest_within_its_limit_and_waits_while_held(background, until):
    written = []

    async def write(value):
        written.append(value)

    backlog = Backlog(limit=3, concurrency=1, trickle=1000)
    backlog.hold()
    background(backlog.run())
    for value in ("a1", "b1", "c1", "d1", "a2"):
        backlog.submit(value[0], partial(write, value))
    backlog.discard("c")
    await asyncio.sleep(0.02)
    assert written == []
    backlog.resume()
    await until(lambda: len(backlog) == 0)
    assert (written, backlog.dropped) == (["a2", "b1"], 1)


async def test_a_hold_cannot_silence_the_backlog(background):
    written = asyncio.Event()

    async def write():
        written.set()

    backlog = Backlog(trickle=0.01)
    backlog.hold()
    backlog.submit("a", write)
    background(backlog.run())
    assert await asyncio.wait_for(written.wait(), 30)


@pytest.mark.parametrize(
    ("error", "attempts", "dropped"),
    [(Unreachable(), 2, 0), (ApiError(503), 2, 0), (NotFound(), 1, 0), (ApiError(422), 1, 1)],
)
async def test_only_passing_failures_are_repeated(background, error, attempts, dropped):
    calls = []

    async def write():
        calls.append(1)
        if len(calls) == 1:
            raise error

    backlog = Backlog(trickle=1000)
    backlog.hold()
    backlog.submit("a", write)
    background(backlog.run())
    assert await backlog.flush(30)
    assert (len(calls), backlog.dropped) == (attempts, dropped)
