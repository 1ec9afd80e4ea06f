"""From rollouts to the learner's batches: the stages of a pipeline, and replay."""
