"""The back ends, which turn an algorithm's losses into new weights."""
