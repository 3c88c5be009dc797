"""The SciPy functions that people call inside loops."""
