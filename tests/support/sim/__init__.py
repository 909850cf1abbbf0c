"""What only tests add to `kubeflux.sim`: scenarios, faults, and the oracles that judge them."""
