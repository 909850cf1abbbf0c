"""The concerns of placement, one to a module. `sidecar.facet` is their contract."""
