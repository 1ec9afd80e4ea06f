"""What is compiled once, by Numba, whatever the model. It knows arrays, and nothing of torch."""
