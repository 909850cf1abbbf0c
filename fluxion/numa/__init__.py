"""Predicts which NUMA zones kubelet gives a pod, and keeps the zones' books."""
