"""Gangs of several shapes get a verdict where a few pods decide it."""

import pytest

from tests.support.near_limit import fragmented


@pytest.mark.parametrize("seed", range(12))
def test_verdicts_near_the_limit_agree_with_an_integer_program(seed):
    case = fragmented(seed, most_nodes=200)
    limit = case.true_limit()
    counts = range(max(limit - 3, 1), limit + 4)
    assert [case.fits(count) for count in counts] == [count <= limit for count in counts]
