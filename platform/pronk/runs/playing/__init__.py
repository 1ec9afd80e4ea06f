"""Play a stored policy or a hand-written controller, to evaluate it or to record it."""
