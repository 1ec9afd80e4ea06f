"""Learner pipelines: stages, each an iterator over the one before, from rollouts to the learner's batches."""
