"""Fuse the statements, lay out their memory, and share them among threads."""
