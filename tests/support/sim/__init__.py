"""The real shim and sidecar on a simulated clock, network and API server. A seed fixes every run."""
