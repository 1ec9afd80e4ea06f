"""The life of a run: its checked job, and what happens between updates."""
