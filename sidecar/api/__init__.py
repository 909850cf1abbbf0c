"""The contract between the shim and the sidecar: all of this package that the shim may import."""
