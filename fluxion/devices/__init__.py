"""Layers for things that pods take one by one: devices, persistent volumes and attachments."""
