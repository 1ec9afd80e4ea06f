"""Work out all that can be known about a job before it starts, and refuse one that cannot work."""
