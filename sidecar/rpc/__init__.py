"""The ways to reach the sidecar."""
