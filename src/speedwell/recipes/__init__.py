"""Rewrites that are no compiler pass: they rest on knowing a library, and on showing that the user's code is pure."""
