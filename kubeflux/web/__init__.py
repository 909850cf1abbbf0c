"""What the processes serve over HTTP."""
