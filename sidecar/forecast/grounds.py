"""What a start rests on: stated run times alone, or else the guess that matters most."""

from collections.abc import Iterable, Iterator

from fluxion.pack import Plan
from sidecar.api.ids import GangId
from sidecar.api.wire import Attempt, Grounds
from sidecar.policy.backfill import Backfill
from sidecar.policy.runtime import Basis, RunTime, RunTimes
from sidecar.state.context import Context

_REMEMBERED = 1024
_LOOKED_AT = 8  # jobs that a gang waits for, from the last to end


def first_guess(run_times: Iterable[RunTime]) -> Grounds | None:
    guesses = (each for each in run_times if each.basis is not Basis.STATED and each.likely)
    return next((Grounds(each.basis.value, each.runs) for each in guesses), None)


class SearchedGrounds:
    """For the starts that a search has found."""

    def __init__(self, context: Context, backfill: Backfill, run_times: RunTimes) -> None:
        self._by_seat, self._backfill, self._run_times = context.by_seat, backfill, run_times
        self._planned: dict[GangId, Attempt] = {}
        self._running: dict[tuple[str, float], RunTime] = {}  # by uid and end, since each sweep asks again

    def of(self, attempt: Attempt, plan: Plan) -> Grounds:
        """Call it for each plan, before that is kept."""
        plans = self._backfill.plans
        if len(self._planned) > 2 * len(plans):
            self._planned = {gang: each for gang, each in self._planned.items() if gang in plans}
        if len(self._running) > _REMEMBERED:
            self._running.clear()
        self._planned[attempt.gang] = attempt
        return first_guess(self._awaited(plan)) or Grounds()

    def _awaited(self, plan: Plan) -> Iterator[RunTime]:
        seen: set[GangId] = set()
        for pod in filter(None, map(self._by_seat.get, reversed(plan.after))):
            if pod.gang not in seen:
                seen.add(pod.gang)
                if (pod.uid, pod.end) not in self._running:
                    self._running[pod.uid, pod.end] = self._run_times.of_pod(pod)
                yield self._running[pod.uid, pod.end]
            if len(seen) == _LOOKED_AT:
                break
        for gang, ahead in self._backfill.plans.items():
            if ahead.start < plan.at and gang in self._planned:
                yield self._run_times.of_attempt(self._planned[gang])
