"""What Numba kernels call, and what converts their inputs and results."""
