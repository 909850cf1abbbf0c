"""Starts for the gangs that stand too far back for a search of their own, and what any start rests on."""
