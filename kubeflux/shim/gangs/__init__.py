"""Every way of declaring a gang, each read into the one model."""
