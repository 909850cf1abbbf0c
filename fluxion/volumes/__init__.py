"""Layers for attach limits and ReadWriteOncePod volumes."""
