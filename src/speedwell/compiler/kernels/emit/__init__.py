"""Prints the IR as Python: Numba kernels, and the guarded function that calls them."""
