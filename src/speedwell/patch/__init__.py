"""Puts guards into the user's files and kernels beside them, and takes them out again."""
