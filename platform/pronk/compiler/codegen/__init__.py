"""Write each loop as an LLVM function."""
