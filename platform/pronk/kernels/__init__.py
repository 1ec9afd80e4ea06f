"""The compiled back end, in Numba: MLPs that act and learn on a CPU. It knows arrays, and nothing of torch."""
