"""Sweeps: planning their jobs, running them, searching, and comparing the outcomes."""
