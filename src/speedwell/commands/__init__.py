"""One module per command, and `api` for Python. Commands import their machinery late, so `--help` is quick."""
