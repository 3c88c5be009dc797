"""Measures a program as it runs: where the time goes, and what the hot lines work on."""
