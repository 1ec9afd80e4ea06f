"""A run's or a sweep's folder on disk: its config, result, metrics and checkpoints."""
