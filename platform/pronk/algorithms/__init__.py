"""Algorithms turn a batch into losses. They step no optimiser, and know nothing of where data comes from."""
