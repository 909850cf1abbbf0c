"""Matches jobspecs on a store's containment tree, and gives the answers that Fluxion gives.

atlas    the tree as the walk reads it, and who has which vertex when
query    a compiled jobspec, with what earlier walks have learnt about it
walker   the search
"""
