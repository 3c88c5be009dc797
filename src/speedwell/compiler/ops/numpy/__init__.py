"""NumPy's functions, beyond the arithmetic and the subscripts of `core`."""
