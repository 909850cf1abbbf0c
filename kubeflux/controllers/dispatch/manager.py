"""Chooses the worker, and mirrors its status. Every write names the original's version, so a dispatcher that
has restarted, or whose cache lags, can never commit a second worker."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import msgspec
import structlog

from kubeflux.controllers.dispatch import marks
from kubeflux.controllers.dispatch.adapters import Adapter
from kubeflux.controllers.dispatch.marks import FINALIZER, HELD, STATE, CopyOf, State
from kubeflux.controllers.dispatch.worker import Key, Worker, is_to_run
from kuberuntime.api import Api
from kuberuntime.cache import Cache
from kuberuntime.controller import Controller
from kuberuntime.errors import Conflict, NotFound
from kuberuntime.events import EventRecorder
from kuberuntime.kinds import Json, metadata_of
from kuberuntime.objects.meta import format_time
from kuberuntime.store import Store
from sidecar.api.annotations import COPY_OF, COULD_PREEMPT

log = structlog.get_logger()


def originals(cache: Cache, adapters: Sequence[Adapter]) -> dict[Adapter, Store[Json]]:
    def ours(adapter: Adapter, job: Json) -> Json | None:
        """One that has lost its label must still lose our finalizer."""
        return job if marks.is_ours(adapter, job) or FINALIZER in metadata_of(job).finalizers else None

    return {adapter: cache.digest(adapter.kind, partial(ours, adapter)) for adapter in adapters}


class Dispatcher:
    def __init__(
        self,
        api: Api,
        jobs: Mapping[Adapter, Store[Json]],
        workers: Sequence[Worker],
        recorder: EventRecorder,
        lost_timeout: float,
    ) -> None:
        self._api, self._jobs, self._recorder, self._lost_timeout = api, jobs, recorder, lost_timeout
        self._workers = {worker.name: worker for worker in workers}
        self._said: dict[Key, str] = {}
        self._started = asyncio.get_running_loop().time()
        self._controller = Controller("dispatch", self._reconcile, workers=8)
        for worker in workers:
            worker.on_change = self._controller.enqueue

    async def run(self) -> None:
        for adapter, store in self._jobs.items():
            for name, _ in store.items():
                self._controller.enqueue((adapter, name))
        async with asyncio.TaskGroup() as tasks:
            for worker in self._workers.values():
                tasks.create_task(worker.run(), name=f"worker {worker.name}")
            await self._controller.run()

    async def _reconcile(self, key: Key) -> float | None:
        adapter, job = key[0], self._jobs[key[0]].get(key[1])
        state = marks.state_of(job) if job else None
        if job is None or (state and state.worker):
            self._said.pop(key, None)
        try:
            if job is None:
                return None
            if not is_to_run(adapter, job):
                return await self._wind_down(key, job, state)
            if state is None or FINALIZER not in metadata_of(job).finalizers:
                finalizers = [*dict.fromkeys((*metadata_of(job).finalizers, FINALIZER))]
                await self._info(adapter, job, state or State(job["metadata"]["uid"]), finalizers=finalizers)
            elif state.worker:
                return await self._follow(key, job, state)
            else:
                await self._choose(key, job, state)
        except (Conflict, NotFound):
            pass  # the watch will show the newer version
        return None

    async def _choose(self, key: Key, job: Json, state: State) -> None:
        answers = {name: self._answer(worker, key, job, state) for name, worker in self._workers.items()}
        if winner := next((name for name, answer in answers.items() if answer == HELD), None):
            await self._info(key[0], job, msgspec.structs.replace(state, worker=winner))
            self._tell(key, job, "Dispatched", f"Runs in the cluster {winner}")
            return
        if all(answers.values()) and (preemptor := self._preemptor(key, state)) != state.preemptor:
            await self._info(key[0], job, msgspec.structs.replace(state, preemptor=preemptor))
            return
        await self._mirror(key[0], job, {}, state)
        why = "No cluster has room. " + "; ".join(f"{name}: {answer}" for name, answer in answers.items())
        if all(answers.values()):
            self._warn_once(key, job, "NoRoom", why)

    def _preemptor(self, key: Key, state: State) -> str:
        """The job runs in one worker, so only one may preempt for it. It keeps that right while it can use it."""
        able = [
            name
            for name, worker in self._workers.items()
            if worker.silent_since is None
            and (copy := self._copy(worker, key, state))
            and marks.says(copy, COULD_PREEMPT)
        ]
        return state.preemptor if state.preemptor in able else next(iter(able), "")

    def _answer(self, worker: Worker, key: Key, job: Json, state: State) -> str:
        """Empty while the worker has not answered."""
        if worker.silent_since is not None:
            return "unreachable"
        copy = self._copy(worker, key, state)
        if copy is None or marks.read_mark(copy, COPY_OF, CopyOf) != CopyOf(
            state.uid, state.attempt, marks.spec_hash(key[0], job)
        ):
            return worker.refusals.get(key, "")
        return marks.answer_of(copy)

    async def _follow(self, key: Key, job: Json, state: State) -> float | None:
        worker, patience = self._workers.get(state.worker), self._patience(state)
        if patience is not None and patience > 0:
            return patience
        if worker is None or patience is not None:
            await self._start_over(
                key, job, state, "WorkerLost", f"The cluster {state.worker} is unreachable"
            )
        elif copy := self._copy(worker, key, state):
            if not key[0].is_suspended(copy):
                await self._mirror(key[0], job, copy.get("status", {}), state)
        elif worker.missing.get(key) == state:
            await self._start_over(
                key, job, state, "CopyReplaced", f"The copy in {state.worker} is gone or outdated"
            )
        return None

    async def _wind_down(self, key: Key, job: Json, state: State | None) -> float | None:
        """The workers remove their copies by themselves. An unreachable one is waited for only if it runs the job."""
        adapter, meta = key[0], metadata_of(job)
        if any(worker.copy(key) and worker.silent_since is None for worker in self._workers.values()):
            return None
        if state and state.worker and (patience := self._patience(state)) and patience > 0:
            return patience
        operator = marks.local_operator(adapter, job)
        if operator and not meta.deletion_timestamp and FINALIZER not in meta.finalizers:
            why = f"It has no managedBy, and {operator} runs it in this cluster. Install only its CRD here"
            self._warn_once(key, job, "NotDispatched", why)
        elif (
            operator or meta.deletion_timestamp or adapter.is_finished(job) or not marks.is_ours(adapter, job)
        ):
            if FINALIZER in meta.finalizers:
                rest = [each for each in meta.finalizers if each != FINALIZER]
                change = {"resourceVersion": meta.resource_version, "finalizers": rest}
                await self._api.patch(adapter.kind, meta.key, {"metadata": change})
        elif state and state.worker:
            await self._start_over(key, job, state, "Suspended", f"Removed from the cluster {state.worker}")
        else:
            await self._mirror(adapter, job, {}, state or State(meta.uid))
        return None

    def _patience(self, state: State) -> float | None:
        """How much longer the committed worker may stay silent. None if it is not."""
        worker = self._workers.get(state.worker)
        since = worker.silent_since if worker else self._started
        return None if since is None else since + self._lost_timeout - asyncio.get_running_loop().time()

    def _copy(self, worker: Worker, key: Key, state: State) -> Json | None:
        copy = worker.copy(key)
        mark = marks.read_mark(copy, COPY_OF, CopyOf) if copy else None
        return copy if mark and (mark.uid, mark.attempt) == (state.uid, state.attempt) else None

    async def _start_over(self, key: Key, job: Json, state: State, reason: str, why: str) -> None:
        failed = job.get("status", {}).get("failed", 0)
        await self._info(key[0], job, State(state.uid, attempt=state.attempt + 1, failed=failed))
        self._tell(key, job, reason, why, warning=reason != "Suspended")

    async def _info(self, adapter: Adapter, job: Json, state: State, **more: Any) -> None:
        meta = metadata_of(job)
        change = {
            "resourceVersion": meta.resource_version,
            "annotations": {STATE: msgspec.json.encode(state).decode()},
        }
        await self._api.patch(adapter.kind, meta.key, {"metadata": change | more})

    async def _mirror(self, adapter: Adapter, job: Json, remote: Json, state: State) -> None:
        meta, shown = metadata_of(job), job.get("status", {})
        status = adapter.workload.mirrored(shown, remote, state.failed)
        if adapter.is_suspended(job):
            status = status | adapter.workload.while_suspended(shown, format_time(time.time()))
        if changes := _merge_patch(shown, status):
            # Some CRDs refuse a status that is there but empty.
            patch = {
                "metadata": {"resourceVersion": meta.resource_version},
                "status": changes if status else None,
            }
            await self._api.patch(adapter.kind, meta.key, patch, subresource="status")

    def _warn_once(self, key: Key, job: Json, reason: str, note: str) -> None:
        if note != self._said.get(key):
            self._said[key] = note
            self._tell(key, job, reason, note, warning=True)

    def _tell(self, key: Key, job: Json, reason: str, note: str, warning: bool = False) -> None:
        log.info(reason, job=f"{key[0].kind.kind} {key[1]}", note=note)
        self._recorder.record(
            key[0].kind, metadata_of(job), reason, note, action="Dispatching", warning=warning
        )


def _merge_patch(old: Json, new: Json) -> Json:
    patch: Json = {key: None for key, value in old.items() if value is not None and key not in new}
    for key, value in new.items():
        before = old.get(key)
        if isinstance(before, dict) and isinstance(value, dict):
            patch |= {key: inner} if (inner := _merge_patch(before, value)) else {}
        elif before != value:
            patch[key] = value
    return patch
