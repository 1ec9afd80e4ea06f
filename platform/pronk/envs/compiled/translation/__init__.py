"""The translation of an env's Python source to LLVM, which follows the code with kinds in place of values."""
