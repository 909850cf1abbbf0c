"""Packs gangs of pods into the divisible pools of node vertices."""
