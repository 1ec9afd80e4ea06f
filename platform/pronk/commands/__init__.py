"""The commands. Each takes its arguments and returns an exit status."""
