"""Loops over pandas tables."""
