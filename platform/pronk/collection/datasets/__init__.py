"""Datasets as a source of rollouts, and reading and writing them in Minari's format."""
