from fluxion.numa.model import NumaDemand, NumaTopology, Table

def predict(topology: NumaTopology, demand: NumaDemand, free: Table) -> Table | None:
    """What kubelet would give the pod; None if kubelet would refuse the pod."""
