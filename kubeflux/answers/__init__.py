"""Who waits, why and until when, and what would change that. The scheduler's own code runs on a snapshot."""
