"""Finds why a numerical program is slow and hands back a verified, faster patch."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Loaded on first use: this package is imported inside the user's process, and by `speedwell --help`.
_PUBLIC = {"compare": "speedwell.commands.api", "load": "speedwell.tune"}


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module 'speedwell' has no attribute {name!r}")
    return getattr(import_module(_PUBLIC[name]), name)
