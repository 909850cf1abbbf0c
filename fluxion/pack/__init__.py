"""Places gangs of pods in the divisible pools of a store's nodes.

request       what a gang asks for
tables        nodes, seats, node filters, counters
reservations  who has what later
view          for one shape: each node's room, the best node, and totals by domain
layout        a request as a search's parts
work          one search's state, and the strategies' common steps
greedy        the strategy that nearly always succeeds
counting      the strategy for a few shapes on many nodes, by fillings, relaxation and rounding
backtrack     the complete strategy, under a budget
evidence      why there was no fit
search        runs the strategies, and evidence
timeline      when a gang will fit
book          the Python interface
"""

from fluxion.pack.book import PoolBook
from fluxion.pack.search import Plan

__all__ = ["Plan", "PoolBook"]
