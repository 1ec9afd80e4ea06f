"""Start or join Ray, reserve room on it, and host objects in its actors."""
