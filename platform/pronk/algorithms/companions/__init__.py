"""Learners that run beside any algorithm and add to its rewards: curiosity and constraints."""
