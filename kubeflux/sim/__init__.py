"""The real shim and sidecar on a simulated clock and API server. Not part of the public API."""
