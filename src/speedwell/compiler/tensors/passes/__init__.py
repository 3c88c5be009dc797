"""Finds which loops over tensors can be batched, and rewrites the IR so that more of them can."""
