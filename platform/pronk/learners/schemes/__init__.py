"""Learner schemes: how one learner or several turn losses into new weights."""
