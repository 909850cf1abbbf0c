"""The scheduler: decides which gang goes next, asks the sidecar where, and binds it."""
