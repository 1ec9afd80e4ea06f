"""A Python env, run as machine code. `translation/` makes the code, and the files here run it."""
