"""A layer for DRA devices and persistent volumes."""
