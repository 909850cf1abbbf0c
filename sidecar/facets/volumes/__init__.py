"""Persistent volumes: where they are, which to bind, and how many a node can attach."""
