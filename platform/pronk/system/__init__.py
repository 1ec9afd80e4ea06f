"""The machine and the process that pronk runs in: its platform, heap, limits, random seeds and the user's modules."""
