"""What ought to happen: when pods end, who waits, and who gives way."""
