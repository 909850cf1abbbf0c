from fluxion.numa.model import NumaDemand, NumaTopology, Share, Table

def predict(topology: NumaTopology, demand: NumaDemand, free: Table) -> tuple[list[Share], bool]:
    """What kubelet may give the pod, the likeliest first, and whether that is all. Nothing if it may refuse."""
