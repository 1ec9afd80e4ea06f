"""Python's and NumPy's functions, written again in the part of Python that compiles.

They are translated just as the user's code is. A test of an argument's type costs nothing, since it is settled while
translating, and a failed `assert` hands the step to Python, which raises the real error.
"""
