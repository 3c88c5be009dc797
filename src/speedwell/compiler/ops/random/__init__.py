"""Random draws, from `random` and from NumPy, with the very stream that the original draws."""
