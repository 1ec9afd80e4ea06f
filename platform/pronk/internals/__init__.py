"""What pronk needs of a library that its public API does not give: a file for each library, and nowhere else.

`pyproject.toml` bounds each one's version, and `tests/test_internals.py` shows whether a newer one still fits.
"""
