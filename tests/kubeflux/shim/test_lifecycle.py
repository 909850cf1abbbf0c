"""A gang's states, as plain calls."""

import pytest

from kubeflux.shim.lifecycle import LONGEST_BACKOFF, TRANSITIONS, Event, Lifecycle, PartialBind, State


def reachable(start):
    found = {start}
    while more := {moves[state] for moves in TRANSITIONS.values() for state in found & moves.keys()} - found:
        found |= more
    return found


def half_bound():
    life = Lifecycle()
    life.placed("ab")
    life.binding_minimum("ab", PartialBind("attempt", 0, 60))
    life.bound("a")
    assert life.cycle_ended("b") == set()
    return life


@pytest.mark.parametrize("state", State)
def test_no_state_is_a_dead_end_or_out_of_reach(state):
    assert reachable(state) == set(State)


def test_only_the_end_of_its_writes_moves_a_busy_gang():
    def events(state):
        return {event for event, moves in TRANSITIONS.items() if state in moves}

    assert events(State.BINDING) == {Event.COMPLETED, Event.STOPPED_SHORT}
    assert events(State.ROLLING_BACK) == {Event.COMPLETED, Event.STOPPED_SHORT, Event.ROLLED_BACK}
    with pytest.raises(RuntimeError, match="INCOMPLETE cannot happen to a gang that is BINDING"):
        Lifecycle(State.BINDING).incomplete()


def test_a_nominee_gives_back_only_the_room_that_it_no_longer_needs():
    life = Lifecycle()
    assert (life.preempted("abc"), life.ready(0), life.state) == (set(), True, State.NOMINATED)
    assert (life.placed("ab"), life.state) == ({"c"}, State.BINDING)
    assert (life.cycle_ended(()), life.state) == (set(), State.RUNNING)


def test_a_half_bound_gang_keeps_its_room_until_it_is_rolled_back():
    life = half_bound()
    assert life.incomplete() | life.failed("no", 1) | life.nomination_lost() == set()
    assert life.state is State.PARTIALLY_BOUND
    life.overdue()
    assert (life.rolled_back(waited=60, now=100), life.state) == ({"b"}, State.BACKOFF)
    assert (life.ready(129), life.ready(130)) == (False, True)


def test_a_late_bind_completes_a_half_bound_gang():
    life = half_bound()
    life.bound("b")
    assert (life.state, life.partial) == (State.RUNNING, None)


def test_backoff_doubles_up_to_its_limit():
    life, waits = Lifecycle(), []
    for _ in range(7):
        life.failed("no", 0)
        waits.append(life.retry_at)
    assert waits == [0.5, 1, 2, 4, 8, LONGEST_BACKOFF, LONGEST_BACKOFF]
