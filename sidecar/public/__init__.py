"""What clients other than the shim may ask: `kubeflux.v1.Matcher`, and Fluence's two services."""
