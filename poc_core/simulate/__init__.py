"""Simulated populations, whose true answers are known."""
