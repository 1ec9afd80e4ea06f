"""From an env's Python source to LLVM, by following the code with kinds of values in place of values."""
