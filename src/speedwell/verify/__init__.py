"""Decides whether two pieces of code, or two runs of a program, did the same."""
