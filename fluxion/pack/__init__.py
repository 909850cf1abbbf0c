"""Places gangs of pods in the divisible pools of a store's nodes.

tables     who uses what: nodes, seats, sieves, counters, reservations
view       for one shape: each node's room, the best node, and totals by domain
work       one search's state, and the steps that every strategy takes
greedy     the strategy that nearly always succeeds
backtrack  the complete one, under a budget
evidence   why there was no fit
search     runs those three
future     when a gang will fit
book       the Python face of it all
"""

from fluxion.pack.book import PoolBook
from fluxion.pack.search import Plan

__all__ = ["Plan", "PoolBook"]
