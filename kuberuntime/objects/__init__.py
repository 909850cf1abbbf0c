"""Kubernetes objects, cut down to the fields that scheduling reads.

They double as the snapshot format, so none may gain a field that can hold a secret, such as env or command.
Since they are partial, never send one back whole: patch it, or update its `Kind.raw` form.
"""
