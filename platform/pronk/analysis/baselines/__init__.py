"""Evaluate a policy beside other controllers on the same episodes."""
