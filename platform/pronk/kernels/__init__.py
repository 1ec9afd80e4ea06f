"""The kernels that Numba compiles once, whatever the model. They know arrays, and nothing of torch."""
