"""Play tapes: as machine code on a CPU, and as graphs on a GPU."""
