"""Decide whether a function can be compiled, and for how long its tape stays valid."""
