"""Record a gradient step of plain torch code once, and replay it as machine code."""
