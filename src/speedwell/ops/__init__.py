"""What Python, NumPy and the other libraries do, as rules for the stager. Importing this package fills the table.

A package inside it serves a library that a program may not use, and is imported by whoever needs it.
"""

from importlib import import_module
from pkgutil import iter_modules

for _module in iter_modules(__path__):
    if not _module.ispkg:
        import_module(f"{__name__}.{_module.name}")
