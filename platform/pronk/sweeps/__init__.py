"""Sweeps: what to run, as a grid or a search, and running it."""
