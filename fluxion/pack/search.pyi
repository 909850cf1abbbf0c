class Plan:
    nodes: list[list[int]]
    """For each slot of the request, depth first, the node of each pod placed. Neighbours are adjacent."""
    at: float
    """When the gang can start; UNKNOWN or NEVER when it waits for seats with such an end."""
    after: list[int]
    """From `earliest`: the seats on the plan's nodes that must end first, soonest first."""
    closeness: float
    """The mean, over the parts with a preferred key, of 1 / the number of its domains that they use."""
