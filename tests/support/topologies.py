from graphs import GraphBuilder
from sidecar.api.topology import topology_of


def graph(tree):
    """From nested dictionaries such as {"row0": {"rack0": ["n0", "n1"]}}. A name less its digits is the type."""
    builder = GraphBuilder()

    def add(parent, inside):
        for number, name in enumerate(inside):
            if isinstance(inside, dict):
                add(builder.add(parent, name.rstrip("0123456789"), number, name=name), inside[name])
            else:
                builder.add(parent, "node", number, name=name)

    add(builder.add(None, "cluster"), tree)
    return builder.build()


def topology(tree):
    return topology_of(graph(tree), "topology.json")
