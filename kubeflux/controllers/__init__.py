"""Reconcilers that run beside the scheduler, or on their own."""
