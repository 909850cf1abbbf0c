"""Matches jobspecs on a store's containment tree, and gives the answers that Fluxion gives.

graph      the tree, and who has which vertex when
query      a compiled jobspec, with what earlier walks have learnt about it
traverser  the search
planner    books a match, now or later
validator  why a jobspec can never match
"""
