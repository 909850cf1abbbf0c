"""What is true of the cluster now."""
