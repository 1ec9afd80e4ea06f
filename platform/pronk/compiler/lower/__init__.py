"""Turn torch's operations into loops and matrix products."""
