"""NUMA zones, from NodeResourceTopology objects."""
