"""Checks and races the user's own rewrites, with the verifier and the race of `fix`."""
