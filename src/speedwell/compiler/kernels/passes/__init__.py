"""Rewrites from IR to IR, one to a file. `pipeline` puts them in order."""
