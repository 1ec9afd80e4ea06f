"""A run: its folder, checkpoints and result, and what watches over it from start to end."""
