from fluxion.numa.model import Demand, Layout, Table

def predict(layout: Layout, demand: Demand, free: Table) -> Table | None:
    """What kubelet would give the pod; None if it would refuse it."""
