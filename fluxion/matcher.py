"""Matches Flux jobspecs on a resource graph."""

import math
import operator
from threading import Lock

from fluxion.ledger import Ledger
from fluxion.policy import parse_policy
from fluxion.results import Allocation, NoFit, Reservation
from fluxion.store import Store
from fluxion.walk.planner import FOREVER, Booking, Planner
from fluxion.walk.validator import Validator
from graphs import Graph
from jobspec import Jobspec

_LATEST = 2**53


class Matcher:
    """The books of one graph, which is never changed, so matchers may share it. Threads may share a matcher.

    Time is in seconds, and is what the caller says it is. A job is gone once `now` has reached its end.
    """

    def __init__(self, graph: Graph, policy: str = "lonode") -> None:
        if not isinstance(graph, Graph):
            raise TypeError(f"a Matcher takes what load_graph returns, not {type(graph).__name__}")
        _check_text("policy", policy)
        self._graph = graph
        self._policy = parse_policy(policy)
        self._store = Store(graph)
        self._ledger: Ledger[Booking] = Ledger(lambda booking: booking.release())
        self._planner = Planner(self._store, self._policy)
        self._validator = Validator(graph)
        self._lock = Lock()  # the search releases the GIL

    def match_allocate(
        self, spec: Jobspec, or_reserve: bool = False, now: float = 0
    ) -> Allocation | Reservation | NoFit:
        """Take the resources now; failing that, with `or_reserve`, at the first time that they are free."""
        _check(spec)
        if not 0 <= now <= _LATEST:
            raise ValueError(f"now must be from 0 to {_LATEST} seconds, not {now}")
        now = math.floor(now)
        with self._lock:
            if now:
                self._ledger.expire(now)
            booking = self._planner.book(spec, now, or_reserve)
            if booking is None:
                return self._no_fit(spec, now)
            hold = self._ledger.open(booking, expires=None if booking.end == FOREVER else booking.end)
            return (Allocation if booking.start == now else Reservation)(hold.jobid, booking)

    def cancel(self, jobid: int) -> bool:
        """Free a job's resources. False if the job has none: it has ended, was cancelled, or never was."""
        with self._lock:
            return self._ledger.cancel(operator.index(jobid)) is not None

    def satisfiable(self, spec: Jobspec) -> bool:
        """Whether the jobspec would fit with nothing taken and nothing down."""
        _check(spec)
        with self._lock:
            return self._planner.satisfiable(spec)

    def why_unsatisfiable(self, spec: Jobspec) -> str | None:
        """The reason that `satisfiable` is false, or None if it is true."""
        _check(spec)
        with self._lock:
            return None if self._planner.satisfiable(spec) else self._no_fit(spec, 0).reason

    def set_status(self, path: str, up: bool) -> None:
        """A vertex that is down hides all beneath it from later matches. Jobs keep what they have."""
        if up not in (True, False):
            raise TypeError(f"up must be True or False, not {up!r}")
        with self._lock:
            vertex = self._find(path)
            self._store.set_up(vertex, up)
            self._planner.changed(vertex)

    def set_property(self, path: str, key: str, value: str) -> None:
        _check_text("key", key)
        with self._lock:
            vertex = self._find(path)
            self._store.set_properties(vertex, {**self._store.properties(vertex), key: str(value)})
            self._planner.changed(vertex)
            if self._policy.variation:
                self._planner.rescore()

    def _find(self, path: str) -> int:
        _check_text("path", path)
        vertex = self._graph.find(path.rstrip("/"))
        if vertex is None:
            raise ValueError(f"the graph has no vertex at {path!r}")
        return vertex

    def _no_fit(self, spec: Jobspec, now: int) -> NoFit:
        satisfiable = self._planner.satisfiable(spec)
        if not satisfiable and (error := self._validator.first_error(spec)):
            return NoFit(error, False)
        clauses = [
            f"{self._store.path(vertex)} has {found} {kind} {'free' if satisfiable else 'in all'} that would do, "
            f"of {wanted} wanted"
            for kind, vertex, wanted, found in self._planner.shortages(spec, now)
        ]
        nothing = "the jobspec would hold nothing: it needs a slot or `exclusive: true`"
        reason = "; for example, ".join(clauses) or nothing
        if clauses and spec.constraint is not None and (barred := self._planner.barred(spec)):
            reason += f"; the constraints rule out {barred} node{'s' * (barred > 1)}"
        return NoFit(reason, satisfiable)


def _check_text(name: str, value: object) -> None:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a string, not {type(value).__name__}")


def _check(spec: object) -> None:
    if not isinstance(spec, Jobspec):
        raise TypeError(f"expected what load_jobspec returns, not {type(spec).__name__}")
