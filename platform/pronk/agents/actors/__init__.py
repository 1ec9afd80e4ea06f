"""The forms in which a worker runs an agent: on torch, or as a tape."""
