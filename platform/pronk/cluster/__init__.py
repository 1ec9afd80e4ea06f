"""Ray: starting it quietly, reserving room on it, and getting the user's code to its nodes."""
